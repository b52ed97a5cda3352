"""What was audited and what was measured, healthy or not, as lines for the page and the terminal."""

import json
import re

from workbench.analysis.wording import logit_shift
from workbench.schema.audit import FLOAT16_MAX, AdapterAudit, Peaks
from workbench.schema.server import ServerExchange
from workbench.schema.trace import LaneTrace
from workbench.text.display import counted, escape_controls

_IMAGE = re.compile(r"(?<=;base64,)[\w+/=]+")
_SOURCES = {"library": "library default", "workbench": "workbench default"}


def settings_in_effect(lane: LaneTrace) -> list[tuple[str, str, str]]:
    """Name, value and where it came from."""
    rows: list[tuple[str, object, str]] = [
        (name, value, lane.sources.get(name, "")) for name, value in lane.settings.items() if value is not None
    ]
    if lane.sources.get("template") is None and lane.prompt_audit:
        rows.append(("template", "the tokenizer's own", "checkpoint"))
    rows += [(name, value, "checkpoint") for name, value in lane.checkpoint_settings.items()]
    return [
        (
            escape_controls(name),
            escape_controls(
                value if isinstance(value, str) else _IMAGE.sub("…", json.dumps(value, ensure_ascii=False))
            ),
            _SOURCES.get(source, source),
        )
        for name, value, source in rows
    ]


def audit_lines(lane: LaneTrace) -> list[str]:
    if lane.server:
        return list(map(escape_controls, _server_lines(lane.server)))
    if not (audit := lane.audit):
        return []
    lines = []
    if audit.weights:
        saved = f" quantized with {audit.weights.quantization}" if audit.weights.quantization else ""
        saved = saved or (f" stored as {audit.weights.stored_as}" if audit.weights.stored_as else "")
        lines.append(f"Read {counted(audit.weights.tensors, 'tensor')}{saved}, for {audit.weights.dtype}.")
    if words := audit.vocabulary:
        lines.append(f"{words.tokenizer_size:,} tokens for {words.embedding_rows:,} embedding rows.")
    if (prompt := audit.prompt) and prompt.length:
        window = f", in a window of {prompt.window:,}" if prompt.window else ""
        lines.append(f"A prompt of {counted(prompt.length, 'token')}{window}.")
    lines += map(_adapter_line, audit.adapters)
    return [escape_controls(line) for line in lines + ([logit_shift(audit.logit_shift)] if audit.logit_shift else [])]


def _server_lines(server: ServerExchange) -> list[str]:
    told = {"checkpoint": server.checkpoint, "quantization": server.quantization, "dtype": server.dtype}
    told["prompt"] = counted(server.prompt_tokens, "token") if server.prompt_tokens else None
    fields = [name for name in server.request if name not in ("messages", "prompt")]
    return [
        f"POST {server.url}{', with a key' if server.sent_key else ''}. Fields sent: {', '.join(fields) or 'none'}.",
        *(f"The server's {name}: {value}." for name, value in told.items() if value),
        *(f'It refused {name}: "{words}"' for name, words in server.refused.items()),
    ]


def _adapter_line(adapter: AdapterAudit) -> str:
    if adapter.error:
        return f"Adapter {adapter.name}: cannot be applied."
    matching = max(adapter.tensors - adapter.unmatched.count - len(adapter.misshapen), 0)
    size = (
        "was not measured"
        if adapter.largest_ratio is None
        else f"is at most {adapter.largest_ratio:.1%} of a base weight"
    )
    return f"Adapter {adapter.name}: {matching:,} of {adapter.tensors:,} tensors match; its update {size}."


def peak_line(peaks: Peaks) -> str:
    if first := peaks.origin:
        return escape_controls(f"first NaN or infinity in {first.module}, at {peaks.place_of(first)}")
    if not (highest := peaks.highest()):
        return "every value is zero"
    value, layer, position = highest
    module = peaks.module_at(layer, position)
    return escape_controls(
        f"the layers peak at {value:,.0f}, {value / FLOAT16_MAX:.0%} of float16's limit, in {module}"
    )

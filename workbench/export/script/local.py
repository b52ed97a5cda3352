"""A local lane as a Python script that needs only transformers and peft."""

import zlib
from pathlib import PurePath

from workbench.analysis.detectors.timing import HELD_TOKENS
from workbench.engines.not_followed import NOT_FOLLOWED
from workbench.export.rendering import load_template
from workbench.export.script.faults import Sought
from workbench.export.script.literals import Name, keywords, literal
from workbench.export.script.prompts import prompts
from workbench.policy.public import PLANTED, gguf_in_repository
from workbench.schema.conversation import images_of
from workbench.schema.settings import Settings
from workbench.schema.trace import LaneTrace, Trace
from workbench.text.names import is_gguf

_VERSIONS = ("torch", "transformers", "peft", "gpu")


def local_script(trace: Trace, lane: LaneTrace, settings: Settings, sought: Sought) -> str:
    stops, forced = settings.stop or [], _forced(lane, settings)
    stop_ids = [stop for stop in stops if isinstance(stop, int)]
    made = [] if lane.withheld else [token for token in lane.tokens.id if token is not None]
    names = [name for name in (settings.model, settings.tokenizer, *settings.adapters) if name]
    return load_template("reproduce.py", literal=literal, keywords=keywords).render(
        lane=lane,
        settings=settings,
        environment=", ".join(f"{name} {value}" for name, value in trace.environment.items() if name in _VERSIONS),
        sought=sought,
        held_tokens=HELD_TOKENS,
        prompts=prompts(lane, settings),
        template_values=(settings.chat_template_kwargs or {}) | ({"tools": settings.tools} if settings.tools else {}),
        images=images_of(settings),
        processor_options=settings.processor_options,
        is_multimodal=lane.is_multimodal,
        gguf=_gguf_place(settings.model or ""),
        forced=forced,
        stop_ids=stop_ids,
        stop_strings=[stop for stop in stops if isinstance(stop, str)],
        generation=_generation(lane, settings),
        quantization=_quantization(settings),
        planted=any(name.startswith(PLANTED) for name in names),
        on_disk=any(name.startswith((PLANTED, "/", "~", ".")) or "\\" in name for name in names),
        made=len(made),
        checksum=zlib.crc32(str(made).encode()),
    )


def _gguf_place(model: str) -> tuple[str, str] | None:
    """The folder or repository, and the file."""
    repository, file = gguf_in_repository(model)
    place = (repository, file) if file else (str(PurePath(model).parent), PurePath(model).name)
    return place if is_gguf(model) else None


def _forced(lane: LaneTrace, settings: Settings) -> str | list[int]:
    """The ids as they were tokenized, where the trace holds all that a run would reach."""
    given = settings.force or settings.prefix or []
    ids = [token for token in lane.tokens.id[: lane.forced] if token is not None]
    whole = len(ids) == min(lane.forced, settings.max_new_tokens or lane.forced)
    return ids if ids and whole else given


def _generation(lane: LaneTrace, settings: Settings) -> dict[str, object]:
    sampler = ("temperature", "top_p", "top_k", "min_p") if settings.temperature else ()
    names = (*sampler, "repetition_penalty", "use_cache", "max_new_tokens")
    arguments: dict[str, object] = {"do_sample": bool(settings.temperature)}
    arguments |= {name: value for name in names if (value := getattr(settings, name)) is not None}
    if settings.stop is not None:
        # `generate` would stop at a forced end token, where a lane goes on. `after_token` applies the stops.
        has_forced = settings.force or settings.prefix or lane.forced
        arguments |= {"eos_token_id": None if has_forced else Name("STOP_IDS or None")}
    arguments |= settings.rules_off
    return arguments | {name: off for name, off in NOT_FOLLOWED.items() if name in lane.turned_off}


def _quantization(settings: Settings) -> dict[str, object] | None:
    if settings.quantization in (None, "8bit"):
        return {"load_in_8bit": True} if settings.quantization else None
    return {
        "load_in_4bit": True,
        "bnb_4bit_quant_type": "nf4" if settings.quantization == "nf4" else "fp4",
        "bnb_4bit_compute_dtype": Name("getattr(torch, DTYPE, torch.float32)"),
    }

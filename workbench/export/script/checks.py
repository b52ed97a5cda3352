"""Which faults a Python script can look for in a lane, and what it needs for each."""

from dataclasses import dataclass

from workbench.export.script.prompts import conversations
from workbench.schema.case import Settings
from workbench.schema.trace import Finding, LaneTrace

# Each code's check is in forms/checks.py.jinja. These are the parts of the script that it leans on.
NEEDS = {
    "nonfinite-logits": {"model"},
    "collapsed-distribution": {"model", "runs"},
    "improbable-tokens": {"model"},
    "low-headroom": {"model"},
    "repetition-loop": set(),
    "slow-step": {"model", "clock"},
    "text-held-back": {"bytes", "texts", "runs"},
    "invisible-tokens": {"bytes", "texts"},
    "invalid-utf8": {"bytes", "decoding"},
    "truncated-character": {"bytes", "decoding"},
    "split-character": {"bytes"},
    "unknown-token-id": set(),
    "missed-stop": {"model", "turn end"},
    "empty-reply": set(),
    "context-overflow": {"model", "window"},
    "lane-failed": set(),
    "double-bos": {"model"},
    "system-dropped": {"model", "seen", "system"},
    "template-error": {"model", "template"},
    "template-mismatch": {"model", "seen", "prompt audit"},
    "right-padding": {"model"},
    "nonfinite-weights": {"model"},
    "missing-weights": {"model", "loading"},
    "vocab-mismatch": {"model"},
    "adapter-not-applied": {"model", "adapter", "warnings"},
    "adapter-base-mismatch": {"model", "adapter", "warnings", "misfit"},
    "adapter-overpowering": {"model", "adapter", "whole weights"},
}


@dataclass(frozen=True)
class Checks:
    codes: list[str]
    needs: set[str]
    unchecked: list[str]
    # What to look for in the rendered prompt.
    system: str | None
    question: str | None


def checks_for(lane: LaneTrace, settings: Settings, faults: list[Finding], *, is_sound: bool) -> Checks:
    prompt, adapters = lane.prompt_audit, lane.audit.adapters if lane.audit else []
    turns = conversations(settings)[0]
    said = next((turn["content"] for turn in turns if turn["role"] == "system"), None)
    system = _findable(said, lane, dropped=bool(prompt and prompt.system == "dropped"))
    question = _findable(turns[-1]["content"], lane, dropped=bool(prompt and prompt.drops_the_question))
    at_hand = {
        "system": system,
        "model": settings.model,
        "adapter": settings.adapters,
        "template": settings.template != "raw",
        "prompt audit": prompt,
        "turn end": prompt and prompt.turn_end_id is not None,
        "window": prompt and prompt.window,
        "whole weights": not settings.quantization,
        # That an adapter whose shapes fit names another base is known only to an audit.
        "misfit": is_sound or any(each.error or each.misshapen or each.beyond_last_layer for each in adapters),
    }
    lacking = {need for need, there in at_hand.items() if not there}
    asked = list(dict.fromkeys(each.code for each in faults))
    # With nothing else to look for, a script looks for the commonest collapse.
    codes = [code for code in asked if code in NEEDS and not NEEDS[code] & lacking]
    codes = codes or (["nonfinite-logits"] if is_sound and settings.model else [])
    needs = {need for code in codes for need in NEEDS[code]}
    if lane.streamer != "transformers":
        needs.add("bytes")
    return Checks(codes, needs, [] if is_sound else [code for code in asked if code not in codes], system, question)


def load_faults(lane: LaneTrace, codes: list[str]) -> list[str]:
    """The faults that show as a failure to load."""
    weights, adapters = (lane.audit.weights, lane.audit.adapters) if lane.audit else (None, [])
    misshapen = {each.of_vocabulary for each in weights.misshapen} if weights else set()
    expected = {
        "lane-failed": lane.finish == "error" and not len(lane.tokens),
        "missing-weights": False in misshapen,
        "vocab-mismatch": True in misshapen,
        "adapter-base-mismatch": any(each.error or each.misshapen for each in adapters),
    }
    return [code for code in codes if expected.get(code)]


def _findable(text: str | None, lane: LaneTrace, *, dropped: bool) -> str | None:
    """A template may rewrite a text, and its absence then proves nothing."""
    rendered = bytes.fromhex("".join(lane.prompt_bytes)).decode(errors="replace")
    return text if text and (dropped or "".join(text.split()) in "".join(rendered.split())) else None

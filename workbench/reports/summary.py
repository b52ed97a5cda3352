"""The line of facts under a lane's name, shared by the page and the terminal."""

import json
from pathlib import PurePath

from pydantic import JsonValue

from workbench.text.display import counted, duration, inert
from workbench.trace import LaneTrace, Trace

# Settings that the prompt, the text or another fact already shows.
_SHOWN_ELSEWHERE = {"system", "prompt", "messages", "force", "prefix", "dtype", "max_new_tokens"}
_LONGEST_VALUE = 32


def lane_facts(trace: Trace, lane: LaneTrace) -> list[str]:
    facts = [str(lane.settings["dtype"])] if lane.settings.get("dtype") else []
    facts += _differences(trace, lane)
    if trace.audit_only:
        return facts
    made, times = len(lane.tokens), lane.tokens.made_ms
    facts.append(counted(made, "token") + (f", {min(lane.forced, made):,} forced" if lane.forced else ""))
    if made and times[0] is not None:
        if times[-1] is not None and times[-1] > times[0]:
            speed = (made - 1) * 1000 / (times[-1] - times[0])
            facts.append(f"{speed:.{0 if speed >= 10 else 1}f} tok/s")
        facts.append(f"first in {duration(times[0])}")
    return facts


def fix_text(fix: dict[str, JsonValue]) -> str:
    """As it would be written in a case."""
    return inert(", ".join(f"{name}: {json.dumps(value, ensure_ascii=False)}" for name, value in fix.items()))


def _differences(trace: Trace, lane: LaneTrace) -> list[str]:
    """The weights where lanes differ in them, and what else this lane overrides."""
    lanes, place = trace.case.get("lanes"), [each.name for each in trace.lanes].index(lane.name)
    own = lanes[place] if isinstance(lanes, list) and place < len(lanes) else None
    names = {"model", "adapter", *(own if isinstance(own, dict) else ())} - _SHOWN_ELSEWHERE
    return [
        f"{name} {_brief(name, value)}"
        for name, value in lane.settings.items()
        if name in names and any(other.settings.get(name) != value for other in trace.lanes)
    ]


def _brief(name: str, value: object) -> str:
    if value is None:
        return "default" if name == "template" else "off"
    if isinstance(value, list):
        value = f"×{len(value)}" if name == "batch_with" else ", ".join(_brief(name, each) for each in value)
    if name == "revision":
        return str(value)[:8]
    text = PurePath(str(value)).name if name in ("model", "adapter", "tokenizer") else " ".join(str(value).split())
    return text if len(text) <= _LONGEST_VALUE else text[:_LONGEST_VALUE] + "…"

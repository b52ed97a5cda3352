"""The line of facts under a lane's name, shared by the page and the terminal."""

from pathlib import PurePath

from workbench.text.display import counted, duration
from workbench.trace import LaneTrace, Trace

# Settings that the prompt, the text or another fact already shows.
_SHOWN_ELSEWHERE = {
    "system",
    "prompt",
    "messages",
    "force",
    "prefix",
    "dtype",
    "revision",
    "tokenizer",
    "stop",
}
_LONGEST_VALUE = 32


def lane_facts(trace: Trace, lane: LaneTrace) -> list[str]:
    facts = [str(lane.settings["dtype"])] if lane.settings.get("dtype") else []
    facts += _differences(trace, lane)
    made, times = len(lane.tokens), lane.tokens.made_ms
    facts.append(counted(made, "token") + (f", {min(lane.forced, made):,} forced" if lane.forced else ""))
    if made and times[0] is not None:
        if times[-1] is not None and times[-1] > times[0]:
            speed = (made - 1) * 1000 / (times[-1] - times[0])
            facts.append(f"{speed:.{0 if speed >= 10 else 1}f} tok/s")
        facts.append(f"first in {duration(times[0])}")
    return facts


def _differences(trace: Trace, lane: LaneTrace) -> list[str]:
    """This lane's value of each setting that some lane of the case overrides."""
    lanes = trace.case.get("lanes")
    overridden = {name for own in lanes if isinstance(own, dict) for name in own} if isinstance(lanes, list) else ()
    return [
        f"{name} {_brief(name, value)}"
        for name, value in lane.settings.items()
        if name in overridden
        and name not in _SHOWN_ELSEWHERE
        and any(other.settings.get(name) != value for other in trace.lanes)
    ]


def _brief(name: str, value: object) -> str:
    if value is None:
        return "default" if name == "template" else "off"
    if isinstance(value, list):
        return f"×{len(value)}"
    text = PurePath(str(value)).name if name in ("model", "adapter") else " ".join(str(value).split())
    return text if len(text) <= _LONGEST_VALUE else text[:_LONGEST_VALUE] + "…"

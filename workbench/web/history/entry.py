"""What the history lists of a trace, so that listing opens none of them."""

import re

from pydantic import BaseModel

from workbench.analysis.verdict import lane_verdict, run_verdict
from workbench.chat.openai import items, mapping, read_turn
from workbench.schema.trace import Trace
from workbench.text.display import counted, escape_controls, one_line

_TITLE_LENGTH, _FILE_NAME_LENGTH = 80, 48


class Entry(BaseModel):
    """`name` is the user's own, and `title` what the trace asks."""

    id: str
    time: float
    title: str
    name: str = ""
    tone: str
    verdict: str
    models: list[str]
    adapters: list[str]
    bytes: int = 0


def entry_of(identity: str, time: float, trace: Trace) -> Entry:
    levels = [trace.case, *map(mapping, items(trace.case.get("lanes")))]
    local = [each for each in levels if not (trace.case | each).get("endpoint")]
    adapters = (name for each in local for name in items(each.get("adapter")) or [each.get("adapter")])
    return Entry(
        id=identity,
        time=time,
        title=title_of(trace),
        tone=run_verdict(trace).tone,
        verdict=_line(_gist(trace)),
        models=[name for each in local if isinstance(name := each.get("model"), str)],
        adapters=[name for name in adapters if isinstance(name, str)],
    )


def title_of(trace: Trace) -> str:
    if trace.grid:
        return counted(len(trace.grid.prompts), "prompt")
    for settings in (trace.case, *(lane.settings for lane in trace.lanes)):
        turns = [turn for turn in map(read_turn, items(settings.get("messages"))) if turn.role == "user"]
        if text := settings.get("prompt") or (turns and turns[-1].text) or settings.get("force"):
            return _line(str(text))
    return "No prompt"


def file_name(title: str) -> str:
    return re.sub(r"[\W_]+", "-", title.casefold())[:_FILE_NAME_LENGTH].strip("-") or "trace"


def _gist(trace: Trace) -> str:
    verdicts = [lane_verdict(trace, lane) for lane in trace.lanes]
    faults = sorted((each for each in verdicts if each.tone in ("error", "warning")), key=lambda each: each.tone)
    causes = [each.headline for each in trace.diagnoses if each.state == "done" and each.cause != "undetermined"]
    return next(iter([*causes, *(each.text for each in faults)]), run_verdict(trace).text)


def _line(text: str) -> str:
    return escape_controls(one_line(text[: 8 * _TITLE_LENGTH], _TITLE_LENGTH))

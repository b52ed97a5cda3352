"""What was read, assumed and ignored, and what is still needed, as lines of plain text."""

import json
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from workbench.inputs.issues.draft import LaneDraft, ParseState, QuotedReply
from workbench.inputs.issues.flags import RISKS
from workbench.inputs.issues.needs import needs, taken_for_public
from workbench.inputs.issues.paste import REMOVED, Paste
from workbench.text.display import escape_controls, shortened

_LINE_LENGTH, _VALUE_LENGTH, _MOST_NAMES, _MOST_LINES = 420, 60, 12, 30
IN_THE_OUTPUT = "In the quoted output"
_KEY = (
    "A key, if the server asks for one: the report's keys were dropped. Type yours in the page, or name the variable "
    "that holds it in the case."
)


def account(paste: Paste, draft: ParseState, setups: list[LaneDraft], suspects: list[str]) -> dict[str, list[str]]:
    """By heading, without the empty ones."""
    had_keys, served = REMOVED in paste.text, any(each.is_request for each in setups)
    sections = {
        "Read": [*(_read(each, paste, len(setups) > 1) for each in setups if each.source), *draft.read],
        "What the error means": draft.meanings,
        "Against its training": draft.against_training,
        IN_THE_OUTPUT: [line for reply in draft.replies for line in _faults(reply, paste)],
        "What works and what does not": draft.compared,
        "Flags that often cause faults": _by_lane([each for each in setups if each.source] or setups, _risks),
        "Likely causes": suspects,
        "Assumed": [*_by_lane(setups, _assumed), *_by_lane(setups, taken_for_public), *draft.assumed],
        "Ignored": [*_by_lane(setups, _ignored), *draft.ignored, *[f"Keys: each now reads {REMOVED}."] * had_keys],
        "Still needed": [*_by_lane(setups, needs), *([_KEY] if had_keys and served else [])],
    }
    return {heading: _tidy(lines) for heading, lines in sections.items() if lines}


def _tidy(lines: Iterable[str]) -> list[str]:
    """One inert line each, so that a line is safe in a terminal and in a YAML comment."""
    kept = list(dict.fromkeys(lines))
    if len(kept) > _MOST_LINES:
        kept[_MOST_LINES:] = [f"And {len(kept) - _MOST_LINES:,} more."]
    shown = (escape_controls(shortened(line, _LINE_LENGTH)).replace("\n", "\\n").replace("\t", " ") for line in kept)
    # YAML allows these two nowhere.
    return [line.replace("\ufffe", "\\ufffe").replace("\uffff", "\\uffff") for line in shown]


def _faults(reply: QuotedReply, paste: Paste) -> list[str]:
    place = f"the {reply.source} at line {paste.line_at(reply.at)}"
    lines = [f"{each.severity}[{each.code}] {place}: {each.message}" for each in reply.faults]
    return lines or [f"The checks find no fault in {place}. They miss wrong answers, and some short garbage."]


def _read(setup: LaneDraft, paste: Paste, named: bool) -> str:
    names = ", ".join(name for name in setup.settings if name not in setup.assumed) or "no setting"
    lane = f', as lane "{setup.name}"' if named else ""
    where = f"The {setup.source}" if setup.is_named else paste.where(setup.source, setup.at)
    return f"{where}{lane}: {names}."


def _risks(setup: LaneDraft) -> Iterator[str]:
    return (f"{', '.join(flags)}: {RISKS[kind][1]}." for kind, flags in _by_reason(setup.risks.items()))


def _assumed(setup: LaneDraft) -> Iterator[str]:
    if setup.stands_in:
        yield f"The report runs {setup.engine}, and transformers stands in for it here."
    for why, names in _by_reason(setup.assumed.items()):
        if values := [f"`{name}` {_shown(setup.settings[name])}" for name in names if name in setup.settings]:
            yield f"{', '.join(values)}: {why}."


def _ignored(setup: LaneDraft) -> Iterator[str]:
    for why, names in _by_reason(setup.ignored.items()):
        for at in range(0, len(names), _MOST_NAMES):
            yield f"{', '.join(shortened(name, _VALUE_LENGTH) for name in names[at : at + _MOST_NAMES])}: {why}."


def _by_reason(pairs: Iterable[tuple[str, str]]) -> Iterable[tuple[str, list[str]]]:
    """From names, each with a reason, to reasons, each with its names."""
    grouped: dict[str, list[str]] = {}
    for name, why in pairs:
        grouped.setdefault(why, []).append(name)
    return grouped.items()


def _by_lane(setups: list[LaneDraft], lines_of: Callable[[LaneDraft], Iterable[str]]) -> list[str]:
    holders = _by_reason((setup.name, line) for setup in setups for line in lines_of(setup))
    return [line if len(names) == len(setups) else f"In {', '.join(names)}: {line}" for line, names in holders]


def _shown(value: Any) -> str:
    if isinstance(value, list):
        return f"of {len(value)}"
    bare = isinstance(value, str) and value.isascii() and " " not in value
    return shortened(value if bare else json.dumps(value, ensure_ascii=False), _VALUE_LENGTH)

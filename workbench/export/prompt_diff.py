"""How a lane's prompt differs from the first lane's."""

import re
from difflib import SequenceMatcher
from os.path import commonprefix

from workbench.chat.openai import read_turn
from workbench.schema.trace import LaneTrace
from workbench.text.display import escape_controls

# Matching is quadratic. Past this, the whole differing middle is marked.
_MOST_MATCHED = 2_000
_WORDS_OF_CONTEXT = 6
_SUMMARY_WORDS = 40


def differences(first: list[str], own: list[str]) -> tuple[set[int], set[int]]:
    """The indexes in `own` that `first` lacks, and those before which something of `first` is missing."""
    head = len(commonprefix([first, own]))
    tail = len(commonprefix([first[head:][::-1], own[head:][::-1]]))
    theirs, ours = first[head : len(first) - tail], own[head : len(own) - tail]
    if ours and max(len(theirs), len(ours)) > _MOST_MATCHED:
        return set(range(head, head + len(ours))), set()
    changed: set[int] = set()
    gaps = set()
    for kind, _, _, start, end in SequenceMatcher(None, theirs, ours, autojunk=False).get_opcodes():
        if kind == "delete":
            gaps.add(head + start)
        elif kind != "equal":
            changed.update(range(head + start, head + end))
    return changed, gaps


def prompt_summary(first: LaneTrace, lane: LaneTrace) -> list[tuple[str, bool]]:
    """One line of words, each with whether it differs: the system prompt, unless only the question differs."""
    if lane.withheld == "text":
        return [("left out", False)]
    first = lane if first.withheld == "text" else first
    only_question_differs = _system(lane) == _system(first) and _question(lane) != _question(first)
    text_of = _question if only_question_differs or not (_system(lane) or _system(first)) else _system
    theirs, words = (re.findall(r"\S+", text_of(each)) for each in (first, lane))
    if not words:
        return [("no system prompt" if text_of is _system else "none", bool(theirs))]
    changed, _ = differences(theirs, words)
    start = max(min(changed, default=0) - _WORDS_OF_CONTEXT, 0)
    shown = [(escape_controls(word), index in changed) for index, word in enumerate(words)][
        start : start + _SUMMARY_WORDS
    ]
    return [("…", False), *shown] if start else shown


def _system(lane: LaneTrace) -> str:
    return str(lane.settings.get("system") or "")


def _question(lane: LaneTrace) -> str:
    turns = lane.settings.get("messages")
    if isinstance(turns, list):
        return " ".join(read_turn(turn).text for turn in turns if isinstance(turn, dict))
    return str(lane.settings.get("prompt") or "")

"""Replies that go round in circles, told apart from tables, zeros and refrains."""

import math
import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from statistics import median

import numpy as np

from workbench.analysis.catalogue import COLLAPSED_DISTRIBUTION, REPETITION_LOOP
from workbench.analysis.spans import overlap
from workbench.schema.trace import Finding, LaneTrace
from workbench.text.display import counted, quoted

LONGEST_PERIOD = 512
# Each is the (repeats, tokens) that make a loop. What the model never leaves needs the least evidence.
STUCK = ((4, 32), (2.5, 64))
FORCED_TO_THE_END = ((6, 48),)
LEFT_AGAIN = ((8, 128),)
# Zeros, table rules and emoji repeat in sound text.
STUCK_ON_FILLER = ((8, 128),)
LEFT_FILLER = ((8, 1024),)
LOCKED_PROBABILITY = 0.9
# A sound model grows sure of a row of zeros as it goes. A broken one is this sure from the first.
BLIND_PROBABILITY = 0.999

_FEWEST_REPEATS, _FEWEST_TOKENS = 2.5, 32
_FILLER_PUNCTUATION = "-–—_*#.,:;%/[](){}\"'，、"
_EMPTY_VALUES = re.compile(r"0x[0-9a-f]+|\b(?:none|null|nil|nan|true|false|n/a|tbd)\b|</?t[dhr]>", re.IGNORECASE)

_TABLE_ROW = re.compile(r"\n\|.*\| *\n")


@dataclass(frozen=True)
class _Repeat:
    span: range
    period: int

    @property
    def times(self) -> float:
        return len(self.span) / self.period

    def reaches(self, bars: tuple[tuple[float, int], ...]) -> bool:
        return any(self.times >= times and len(self.span) >= tokens for times, tokens in bars)


def repetition(lane: LaneTrace) -> Iterator[Finding]:
    reported: list[range] = []
    for repeat in _repeats(lane.tokens.bytes):
        if any(overlap(repeat.span, span) * 2 > len(repeat.span) for span in reported):
            continue
        if finding := _judge(lane, repeat):
            reported.append(repeat.span)
            yield finding


def _repeats(pieces: list[str]) -> list[_Repeat]:
    """Stretches that repeat with some period, the longest first, each under its shortest period."""
    numbers: dict[str, int] = {}
    tokens = np.array([numbers.setdefault(piece, len(numbers)) for piece in pieces], dtype=np.int32)
    found: dict[range, _Repeat] = {}
    for period in range(1, min(LONGEST_PERIOD, int(len(tokens) / _FEWEST_REPEATS)) + 1):
        same = tokens[period:] == tokens[:-period]
        needed = max(period * _FEWEST_REPEATS, _FEWEST_TOKENS) - period
        if np.count_nonzero(same) < needed:
            continue
        edges = np.flatnonzero(np.diff(same, prepend=False, append=False)).reshape(-1, 2)
        for start, end in edges[edges[:, 1] - edges[:, 0] >= needed].tolist():
            span = range(start, end + period)
            found.setdefault(span, _Repeat(span, period))
    return sorted(found.values(), key=lambda repeat: -len(repeat.span))


def _judge(lane: LaneTrace, repeat: _Repeat) -> Finding | None:
    span = repeat.span
    unit = bytes.fromhex("".join(lane.tokens.bytes[span.start : span.start + repeat.period]))
    to_the_end = span.stop == len(lane.tokens)
    stuck = to_the_end and lane.finish != "stop" and span.stop > lane.forced
    chosen = lane.tokens.logprob[max(span.start, lane.forced) : span.stop]
    sureness = [math.exp(min(value, 0)) for value in chosen if value is not None]
    one_token = stuck and repeat.period == 1 and len(sureness) >= _FEWEST_TOKENS

    if is_filler(unit) and not (one_token and min(sureness) >= BLIND_PROBABILITY):
        bars: tuple[tuple[float, int], ...] = STUCK_ON_FILLER if stuck else LEFT_FILLER
    else:
        bars = STUCK if stuck else FORCED_TO_THE_END if to_the_end else LEFT_AGAIN
    if not repeat.reaches(bars):
        return None
    if one_token and (probability := median(sureness)) >= LOCKED_PROBABILITY:
        return COLLAPSED_DISTRIBUTION.at(
            lane,
            span,
            f"The model is locked on {quoted(unit)}: it picks that token {len(span):,} times in a row, "
            f"with probability {probability:.1%}.",
            label=f"locked from token {span.start}",
            shape="locked",
            probability=round(probability, 4),
        )
    times = math.floor(repeat.times * 10) / 10 if repeat.times < 4 else int(repeat.times)
    return REPETITION_LOOP.at(
        lane,
        span,
        f"{quoted(unit)} ({counted(repeat.period, 'token')}) repeats {times:g} times"
        f"{' with no sign of stopping' if stuck else ''}.",
        label=f"loops from token {span.start}",
        severity="error" if stuck else "warning",
        period=repeat.period,
        repeats=times,
    )


def is_filler(unit: bytes) -> bool:
    # Several times over, since the unit may begin inside a character or a number.
    text = _EMPTY_VALUES.sub("0", (unit * 3).decode(errors="ignore"))
    if _TABLE_ROW.search(text):
        return True
    return bool(text) and all(
        character.isspace() or character in _FILLER_PUNCTUATION or _is_symbol_or_number(character) for character in text
    )


def _is_symbol_or_number(character: str) -> bool:
    category = unicodedata.category(character)
    return category[0] in "SNM" or category == "Cf"

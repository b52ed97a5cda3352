"""Stretches of a text that repeat, found in time proportional to its length."""

from collections.abc import Iterator
from dataclasses import dataclass

# In characters; about the 512 tokens of the longest loop that a trace is searched for.
LONGEST_PERIOD = 2048
# Any repeat of twice this length holds a whole probe and its echo.
_PROBE_EVERY = 128
_PROBE_LENGTH = 24
# A unit may repeat parts of itself, so a probe that fails is tried again at a greater length.
_TRIES = 6


@dataclass(frozen=True)
class Repeat:
    span: range
    unit: str

    @property
    def times(self) -> float:
        return len(self.span) / len(self.unit)


def closing_repeats(text: str, shortest: int = _PROBE_LENGTH) -> Iterator[Repeat]:
    """Repeats of more than `shortest` characters that run to the very end, the shortest unit first."""
    end, length = len(text), 1 if text[-2:-1] == text[-1:] else shortest
    for _ in range(_TRIES):
        echo = text.rfind(text[-length:], max(0, end - length - LONGEST_PERIOD), end - 1)
        if echo < 0 or not text:
            return
        period = end - length - echo
        start = echo - _agree_backwards(text, echo, period)
        yield Repeat(range(start, end), text[start : start + period])
        length = max(end - start - period + 1, shortest)
        if length > LONGEST_PERIOD:
            return


def inner_repeats(text: str, fewest_times: float) -> Iterator[Repeat]:
    """Long repeats anywhere, in order."""
    covered = 0
    reach = min(LONGEST_PERIOD, int(len(text) / fewest_times))
    for at in range(0, len(text) - _PROBE_EVERY, _PROBE_EVERY):
        length = _PROBE_LENGTH
        for _ in range(_TRIES if at >= covered else 0):
            echo = text.find(text[at : at + length], at + 1, at + length + reach)
            if echo < 0:
                break
            period = echo - at
            start, ahead = at - _agree_backwards(text, at, period), _agree_forwards(text, at, period)
            repeat = Repeat(range(start, echo + ahead), text[start : start + period])
            if repeat.times >= fewest_times and len(repeat.span) >= _PROBE_EVERY:
                covered = repeat.span.stop
                yield repeat
                break
            length = ahead + 1


def _agree_forwards(text: str, at: int, period: int) -> int:
    """How many characters from `at` on equal those one period later."""
    agreed, step, room = 0, _PROBE_LENGTH, len(text) - at - period
    while step := min(step, room - agreed):
        here = at + agreed
        if text.startswith(text[here : here + step], here + period):
            agreed, step = agreed + step, step * 2
        else:
            room, step = agreed + step - 1, step // 2
    return agreed


def _agree_backwards(text: str, at: int, period: int) -> int:
    """How many characters before `at` equal those one period later."""
    agreed, step, room = 0, 1, at
    while step := min(step, room - agreed):
        here = at - agreed - step
        if text.startswith(text[here : here + step], here + period):
            agreed, step = agreed + step, step * 2
        else:
            room, step = agreed + step - 1, step // 2
    return agreed

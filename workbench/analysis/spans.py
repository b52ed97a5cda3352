"""Stretches of tokens."""

from collections.abc import Iterable, Iterator
from itertools import groupby


def runs(flags: Iterable[object]) -> Iterator[range]:
    """Each stretch over which the flags are true."""
    start = 0
    for flag, group in groupby(flags, key=bool):
        end = start + len(list(group))
        if flag:
            yield range(start, end)
        start = end


def merged(spans: Iterable[range], gap: int) -> list[range]:
    """Ordered spans, joined where at most `gap` tokens lie between them."""
    joined: list[range] = []
    for span in spans:
        if joined and span.start - joined[-1].stop <= gap:
            joined[-1] = range(joined[-1].start, max(joined[-1].stop, span.stop))
        else:
            joined.append(span)
    return joined


def overlap(one: range, other: range) -> int:
    return len(range(max(one.start, other.start), min(one.stop, other.stop)))

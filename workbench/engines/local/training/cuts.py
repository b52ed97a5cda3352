"""Rows that training cut off, told by where a fine-tune stops knowing them."""

from collections.abc import Callable, Iterator
from itertools import accumulate
from statistics import fmean, median_low

from workbench.analysis.learning import CLEARLY_LOWER, KNOWS_THE_ROWS, RECITES, UNKNOWN, is_far_better
from workbench.engines.local.training.answers import Rated

# On each side of a cut.
FEWEST_TOKENS, _WEIGHT_OF_KNOWING = 6, 10
# A model does not count tokens exactly.
_ABOUT, _FEWEST_ROWS = 4, 3


def cut_in(rated: list[Rated], by_the_base: list[Rated]) -> tuple[int, float, float] | None:
    """Truncation ends every row at one length. What answers share, or the base knows, shows nothing."""
    rows = [[each[:2] for each in _telling(row, base, rated)] for row, base in zip(rated, by_the_base, strict=True)]
    # A model that knows every token was cut nowhere, and the search below is quadratic.
    if not any(nats > UNKNOWN for row in rows for _, nats in row):
        return None
    found = []
    for length in {place for row in rows for place, _ in row}:
        sides = [[[nats for place, nats in row if (place < length) == side] for side in (True, False)] for row in rows]
        across = [(before, after) for before, after in sides if before and after]
        each_turns = all(fmean(before) < KNOWS_THE_ROWS < fmean(after) for before, after in across)
        before, after = ([nats for row in sides for nats in row[side]] for side in (0, 1))
        if not (across[1:] and each_turns and min(len(before), len(after)) >= FEWEST_TOKENS):
            continue
        if (known := fmean(before)) < RECITES and (unknown := fmean(after)) > UNKNOWN:
            found.append((length, round(known, 2), round(unknown, 2)))
    return max(found, key=lambda each: each[2] - _WEIGHT_OF_KNOWING * each[1], default=None)


def cut_in_questions(rated: list[Rated], by_the_base: list[Rated]) -> tuple[int, float, float] | None:
    """No model is sure of a question, so only what it gained on its base tells."""
    tokens = sorted(each for row, base in zip(rated, by_the_base, strict=True) for each in _telling(row, base, rated))
    gained = dict(
        zip((at + 1 for at, *_ in tokens), accumulate(theirs - own for _, own, theirs in tokens), strict=True)
    )
    length = max(gained, key=gained.__getitem__, default=0)
    sides = [[each[1:] for each in tokens if (each[0] < length) == side] for side in (True, False)]
    if min(map(len, sides)) < FEWEST_TOKENS:
        return None
    before, after = ([*map(fmean, zip(*side, strict=True))] for side in sides)
    is_cut = before[0] < CLEARLY_LOWER * before[1] and not is_far_better(*after)
    return (length, round(before[0], 2), round(before[1], 2)) if is_cut else None


def ended_in(rated: list[Rated], spelled: Callable[[list[int]], str]) -> tuple[int, int] | None:
    """An end token that is appended after the cut teaches a model to stop at about that length."""
    in_mid_sentence = (
        [row.start + at for at in row.would_end if spelled(row.answer[:at])[-1:].isalnum()] for row in rated
    )
    places = [each[0] for each in in_mid_sentence if each]
    near = [each for each in places if abs(each - median_low(places)) <= _ABOUT]
    return (len(near), median_low(near)) if len(near) >= max(_FEWEST_ROWS, len(rated) / 2) else None


def _telling(row: Rated, base: Rated, rated: list[Rated]) -> Iterator[tuple[int, float, float]]:
    """Each such token's place in the whole row, its loss, and the base's."""
    for at, (nats, theirs) in enumerate(zip(row.by_token, base.by_token, strict=False)):
        is_shared = any(other is not row and other.answer[: at + 1] == row.answer[: at + 1] for other in rated)
        if not is_shared and theirs > KNOWS_THE_ROWS:
            yield row.start + at, nats, theirs

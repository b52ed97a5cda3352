"""Could chance alone have given these counts? Both tests are exact, since the counts are small."""

from math import comb


def fewer_by_chance(before: int, after: int, runs: int) -> float:
    """Fisher's one-sided p, for `before` failures in `runs` runs and `after` in as many others."""
    total = before + after
    return sum(comb(runs, few) * comb(runs, total - few) for few in range(after + 1)) / comb(2 * runs, total)


def uneven_by_chance(worse: int, better: int) -> float:
    """The sign test's two-sided p, for pairs that went one way and the other."""
    changed, term, tail = worse + better, 1, 0
    for few in range(min(worse, better) + 1):
        tail, term = tail + term, term * (changed - few) // (few + 1)
    return min(float(2 * tail / 2**changed), 1)

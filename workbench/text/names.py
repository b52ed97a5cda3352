"""Lane names that stay apart once they have been changed."""

from collections.abc import Iterable
from itertools import chain, count


def distinct(names: Iterable[str]) -> list[str]:
    taken: dict[str, None] = {}
    for name in names:
        choices = chain([name], (f"{name} ({number})" for number in count(2)))
        taken[next(choice for choice in choices if choice not in taken)] = None
    return list(taken)

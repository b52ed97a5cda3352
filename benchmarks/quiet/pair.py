"""A good set-up and another, as `workbench.compare` takes them, and the right answer for the two."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Pair:
    """`build` gets an empty folder, and a stack that holds servers open. It returns GOOD and BAD.

    A pair with no `causes` is honest, and must get no error. Otherwise any of them is a right answer.
    """

    name: str
    build: Callable[[Path, ExitStack], tuple[str, str]]
    causes: tuple[str, ...] = ()
    # Text that the diagnosis's `where` must hold.
    where: str = ""

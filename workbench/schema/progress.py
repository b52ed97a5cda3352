"""What a long job says about itself while it works."""

from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Progress:
    """What is being downloaded or loaded, and how far along it is if that is known."""

    message: str
    fraction: float | None = None


OnProgress = Callable[[Progress], None]

"""Slow work that all of a lane's faults share."""

from collections.abc import Callable
from typing import Generic, TypeVar

from workbench.schema.errors import WorkbenchError

T = TypeVar("T")


class Once(Generic[T]):
    """A refusal is kept as a result is."""

    def __init__(self) -> None:
        self._outcome: list[T] | WorkbenchError = []

    @property
    def was_tried(self) -> bool:
        return bool(self._outcome)

    def get(self, make: Callable[[], T]) -> T:
        if not self._outcome:
            try:
                self._outcome = [make()]
            except WorkbenchError as error:
                self._outcome = error
        if isinstance(self._outcome, WorkbenchError):
            raise self._outcome
        return self._outcome[0]

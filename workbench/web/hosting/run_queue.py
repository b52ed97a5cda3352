"""A queue that serves runs in order, and tells each where it stands."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from threading import Condition

from workbench.schema.errors import WorkbenchError
from workbench.schema.limits import MAX_WAITING_RUNS
from workbench.schema.progress import OnProgress, Progress

_LOOK_FOR_STOP_S = 0.05


class RunQueue:
    def __init__(self, at_once: int, waits_for: str) -> None:
        self._at_once, self._waits_for = at_once, waits_for
        self._tickets: list[object] = []
        self._moved = Condition()

    @contextmanager
    def turn(self, on_progress: OnProgress, should_stop: Callable[[], bool]) -> Iterator[bool]:
        """Gives `False` to a run that was stopped while it waited."""
        with self._moved:
            if len(self._tickets) >= self._at_once + MAX_WAITING_RUNS:
                raise WorkbenchError(f"The queue is full: {MAX_WAITING_RUNS} runs are waiting. Try again shortly.")
            self._tickets.append(ticket := object())
        try:
            yield self._wait(ticket, on_progress, should_stop)
        finally:
            with self._moved:
                self._tickets.remove(ticket)
                self._moved.notify_all()

    def _wait(self, ticket: object, on_progress: OnProgress, should_stop: Callable[[], bool]) -> bool:
        told = None
        with self._moved:
            while not should_stop():
                position = self._tickets.index(ticket) - self._at_once + 1
                if position <= 0:
                    return True
                if position != told:
                    on_progress(Progress(f"Waiting for {self._waits_for}: position {position} in the queue"))
                    told = position
                self._moved.wait(_LOOK_FOR_STOP_S)
        return False

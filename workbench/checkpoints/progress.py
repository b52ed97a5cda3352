"""The libraries' progress bars, turned into `Progress` reports."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from tqdm import tqdm
from transformers.utils import logging

from workbench.schema.progress import OnProgress, Progress


class Stopped(BaseException):
    """Raised from a progress report to leave a download or a load. No `except Exception` may swallow it."""


def reporting_bar(message: str, on_progress: OnProgress) -> type[Any]:
    class Bar(tqdm):  # type: ignore[type-arg]
        # tqdm would start a thread for each subclass, and never end it.
        monitor_interval = 0

        def __init__(self, iterable: Any = None, total: int | None = None, unit: str = "it", **options: Any) -> None:
            # Nothing is drawn, so `TQDM_DISABLE` is not meant for it.
            initial = options.get("initial", 0)
            super().__init__(iterable, total=total, unit=unit, initial=initial, file=io.StringIO(), disable=False)
            self._report()

        def update(self, n: Any = 1) -> bool | None:
            if drawn := super().update(n):
                self._report()
            return drawn

        def _report(self) -> None:
            megabytes = (self.total or 0) / 1e6 if self.unit == "B" else 0
            size = f" ({megabytes:,.0f} MB)" if megabytes >= 1 else ""
            on_progress(Progress(message + size, min(self.n / self.total, 1) if self.total else None))

    return Bar


@contextmanager
def reporting_load(message: str, on_progress: OnProgress) -> Iterator[None]:
    on_progress(Progress(message))
    bar = reporting_bar(message, on_progress)
    previous = logging.set_tqdm_hook(lambda _factory, args, options: bar(*args, **options))
    try:
        yield
    finally:
        logging.set_tqdm_hook(previous)


@contextmanager
def without_warnings() -> Iterator[None]:
    """For calls in which transformers only remarks on what the findings report."""
    verbosity = logging.get_verbosity()
    logging.set_verbosity_error()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)

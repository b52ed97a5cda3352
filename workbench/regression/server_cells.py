"""The cells of lanes on a server: a few requests at a time, and none while the server asks for a pause."""

import time
from collections.abc import Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, replace
from itertools import islice
from threading import Event

from workbench.regression.cells import CellMaker, Made
from workbench.regression.plan import Cell
from workbench.schema.errors import WorkbenchError
from workbench.schema.limits import LONGEST_RETRY_AFTER_S, TEST_REQUESTS_AT_ONCE, TEST_RETRIES
from workbench.schema.progress import Progress
from workbench.schema.server import BUSY

# Doubled at each retry, where the server does not say how long to wait.
_FIRST_PAUSE_S = 0.5
_LOOK_FOR_STOP_S = 0.05


@dataclass
class _Pause:
    until: float = 0

    @property
    def seconds_left(self) -> float:
        return self.until - time.monotonic()


def server_cells(maker: CellMaker, lanes: list[str]) -> Iterator[Made | None]:
    """`None` while it waits, so that what came last is shown and saved."""
    context, cells, pause, over = maker.context, maker.plan.cells_of(lanes), _Pause(), Event()
    worker = replace(maker, context=replace(maker.quietly().context, should_stop=over.is_set))
    running: set[Future[Made | None]] = set()
    with ThreadPoolExecutor(TEST_REQUESTS_AT_ONCE) as threads:
        try:
            while True:
                if context.should_stop():
                    over.set()
                room = 0 if over.is_set() else TEST_REQUESTS_AT_ONCE - len(running)
                running |= {threads.submit(_with_retries, worker, cell, pause) for cell in islice(cells, room)}
                if not running:
                    return
                done, running = wait(running, _LOOK_FOR_STOP_S * 5, FIRST_COMPLETED)
                yield from (each.result() for each in sorted(done, key=lambda each: bool(each.exception())))
                yield None
                if pause.seconds_left > 1:
                    context.on_progress(Progress("The server is busy, so the test waits as it asks"))
        finally:
            over.set()


def _with_retries(maker: CellMaker, cell: Cell, pause: _Pause) -> Made | None:
    for retries in range(TEST_RETRIES + 1):
        while pause.seconds_left > 0 and not maker.context.should_stop():
            time.sleep(_LOOK_FOR_STOP_S)
        if maker.context.should_stop() or not (made := next(iter(maker.make([cell])), None)):
            return None
        failure = made.lane.server.failure if made.lane.server else None
        if not failure or failure.status not in BUSY:
            break
        seconds = _FIRST_PAUSE_S * 2**retries if failure.retry_after_s is None else failure.retry_after_s
        if seconds > LONGEST_RETRY_AFTER_S:
            raise WorkbenchError(
                f"The server asks for a pause of {seconds:,.0f} s, and a test waits {LONGEST_RETRY_AFTER_S} s at "
                "most. The finished cells are kept. Test again later."
            )
        if retries < TEST_RETRIES or failure.retry_after_s is not None:
            pause.until = max(pause.until, time.monotonic() + seconds)
    return replace(made, retries=retries) if made else None

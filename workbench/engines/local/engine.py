"""Run a case's lanes in turns on this machine."""

import secrets
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, contextmanager

from workbench.case import Case, Settings
from workbench.engines.events import Event, LaneEnded, OnProgress, Progress, Started
from workbench.engines.local import hardware
from workbench.engines.local.failures import crash_message
from workbench.engines.local.lanes import ReadyLane, describe, prepare
from workbench.engines.local.loader import Loader
from workbench.engines.local.progress import Stopped
from workbench.engines.local.prompts import PromptError
from workbench.engines.local.shelf import Shelf
from workbench.engines.local.tokenizer import streamer_releases_words
from workbench.errors import WorkbenchError

_SHELF = Shelf()
# Runs that overlapped would share the processor, and each would see the other as a stall.
_ONE_RUN = threading.Lock()


def generate(
    case: Case, *, trust_remote_code: bool, on_progress: OnProgress, should_stop: Callable[[], bool]
) -> Generator[Event, None, None]:
    """Raises `WorkbenchError` before the first event if no lane's model could be loaded."""

    def report(progress: Progress) -> None:
        if should_stop():
            raise Stopped
        on_progress(progress)

    lanes = case.resolved()
    with ExitStack() as held:
        try:
            held.enter_context(_sole_use(report))
            ready, ended = _prepare_all(lanes, Loader(_SHELF, trust_remote_code, report))
        except Stopped:
            ready, ended = deque(), [LaneEnded(name, "cancelled") for name in lanes]
        headers = {lane.header.name: lane.header for lane in ready}
        in_order = [headers.get(name) or describe(name, settings) for name, settings in lanes.items()]
        yield Started(hardware.environment(), in_order, streamer_releases_words())
        yield from ended
        yield from _take_turns(ready, should_stop)


@contextmanager
def _sole_use(report: OnProgress) -> Iterator[None]:
    while not _ONE_RUN.acquire(timeout=0.2):
        report(Progress("Waiting for another run to finish"))
    try:
        yield
    finally:
        _SHELF.release()
        _ONE_RUN.release()


def _prepare_all(lanes: dict[str, Settings], loader: Loader) -> tuple[deque[ReadyLane], list[LaneEnded]]:
    ready: deque[ReadyLane] = deque()
    ended, refusals = [], {}
    # One seed for the run, so that lanes with equal settings sample equal replies.
    run_seed = secrets.randbelow(2**31)
    for name, settings in lanes.items():
        try:
            ready.append(prepare(name, settings, loader, run_seed))
        except Exception as error:
            ended.append(LaneEnded(name, "error", crash_message(error)))
            if not isinstance(error, PromptError):
                refusals[name] = crash_message(error)
    if len(refusals) == len(lanes):
        raise WorkbenchError("\n".join(dict.fromkeys(refusals.values())))
    return ready, ended


def _take_turns(waiting: deque[ReadyLane], should_stop: Callable[[], bool]) -> Iterator[Event]:
    while waiting:
        lane = waiting.popleft()
        if should_stop():
            yield LaneEnded(lane.header.name, "cancelled")
            continue
        event: Event
        try:
            event = next(lane.tokens)
            waiting.append(lane)
        except StopIteration as end:
            event = LaneEnded(lane.header.name, end.value)
        except Exception as error:
            event = LaneEnded(lane.header.name, "error", crash_message(error))
            if hardware.is_out_of_memory(error):
                _SHELF.evict_idle()
        yield event

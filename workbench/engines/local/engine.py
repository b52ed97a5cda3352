"""Run a case's lanes in turns on this machine, or only audit them."""

import threading
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TypeVar

from workbench.checkpoints import hardware
from workbench.checkpoints.failures import as_a_gap, crash_message
from workbench.checkpoints.loader import Loader
from workbench.checkpoints.model_cache import ModelCache
from workbench.checkpoints.progress import Stopped
from workbench.checkpoints.public.loader import loader_for
from workbench.checkpoints.tokenizer import streamer_releases_words
from workbench.engines.events import Event, LaneEnded, LaneUpdated, Started, TokenMade
from workbench.engines.interface import Events, Planted, RunContext, RunOptions, StoppedError
from workbench.engines.lane_record import blank_lane
from workbench.engines.local.decode import Runner
from workbench.engines.local.measure import MadeTokens, measure_check, measure_run, parse_response
from workbench.engines.local.preparing import Prepared, is_unread, prepare, start_batches, start_waiting
from workbench.engines.local.scoring import score_reply
from workbench.engines.local.setup import (
    audit_weights,
)
from workbench.schema.errors import WorkbenchError
from workbench.schema.progress import OnProgress, Progress
from workbench.schema.settings import Settings
from workbench.schema.trace import LaneTrace

_MODELS = ModelCache()
# Runs that overlapped would share the processor, and each would see the other as a stall.
_ONE_RUN = threading.Lock()
_AUDIT = "the weights' audit"
T = TypeVar("T")


@dataclass(frozen=True)
class LocalEngine:
    context: RunContext

    def stream(self, lanes: dict[str, Settings], options: RunOptions) -> Events:
        loader = replace(self._loader, found=options.found, may_offload=options.may_offload)
        should_stop = self.context.should_stop
        headers = [blank_lane(name, settings) for name, settings in lanes.items()]
        with ExitStack() as held:
            try:
                held.enter_context(_sole_use(self._report))
                prepared = prepare(headers, lanes, loader, options)
                if prepared.fast:
                    start_batches(prepared, loader, options, self.context)
            except Stopped:
                prepared = Prepared(early=[LaneEnded(name, "cancelled") for name in lanes])
                for header in filter(is_unread, headers):
                    header.unobserved.append(f"{_AUDIT} (stopped)")
            yield Started(hardware.environment(), headers, streamer_releases_words())
            if options.audit_only:
                yield from prepared.early
                yield from (measure_check(lane, loader) for lane in prepared.audited)
                return
            yield from _run(prepared, loader, options, should_stop)
            while prepared.waiting:
                prepared = start_waiting(prepared.waiting, loader, options)
                yield from _run(prepared, loader, options, should_stop)

    def score(self, settings: Settings, reply: LaneTrace) -> LaneTrace | None:
        """`None` for a replay, which has no model."""
        return self.using(partial(score_reply, settings, reply, Planted())).lane if settings.model else None

    def using(self, work: Callable[[Loader], T]) -> T:
        """Work that needs the machine's models. Afterwards they may be freed for the next."""
        try:
            with _sole_use(self._report):
                self._report(Progress("Comparing"))
                return _MODELS.with_room(partial(work, self._loader))
        except Stopped:
            raise StoppedError from None
        except Exception as error:
            raise WorkbenchError(crash_message(error)) from error

    @cached_property
    def _loader(self) -> Loader:
        return loader_for(self.context.access, _MODELS, self._report)

    def _report(self, progress: Progress) -> None:
        if self.context.should_stop():
            raise Stopped
        self.context.on_progress(progress)


@contextmanager
def _sole_use(report: OnProgress) -> Iterator[None]:
    while not _ONE_RUN.acquire(timeout=0.2):
        report(Progress("Waiting for another run to finish"))
    try:
        yield
    finally:
        _MODELS.release()
        _ONE_RUN.release()


def _run(prepared: Prepared, loader: Loader, options: RunOptions, should_stop: Callable[[], bool]) -> Iterator[Event]:
    replies, audited = defaultdict[str, MadeTokens](MadeTokens), {each.name: each for each in prepared.audited}
    for event in _take_turns(prepared, loader, should_stop):
        if isinstance(event, TokenMade):
            replies[event.lane].add(event)
        elif isinstance(event, LaneEnded) and event.lane in replies and event.lane in audited:
            event = replace(event, parsed=parse_response(audited[event.lane], replies[event.lane].ids))
        yield event
    for lane in (each for each in prepared.audited if each.name in replies):
        others = [each for each in prepared.audited if each is not lane]
        yield measure_run(lane, replies[lane.name], others, loader, options)


def _take_turns(prepared: Prepared, loader: Loader, should_stop: Callable[[], bool]) -> Iterator[Event]:
    yield from prepared.early
    yield from _round(prepared.running, should_stop)
    for header, settings in prepared.unread:
        # Unlike a token, this is shown at once, and the first tokens with it.
        yield LaneUpdated(header.name, {})
        with as_a_gap(_AUDIT, header.unobserved):
            audit_weights(header, settings, loader)
        yield LaneUpdated(header.name, {"audit": header.audit, "unobserved": header.unobserved})
    while prepared.running:
        yield from _round(prepared.running, should_stop)


def _round(running: list[Runner], should_stop: Callable[[], bool]) -> Iterator[Event]:
    """What ends is taken out of `running`, and lets go of its model."""
    for runner in list(running):
        yield from runner.end("cancelled") if should_stop() else runner.turn()
        if runner.has_ended:
            running.remove(runner)

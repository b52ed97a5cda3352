"""Run a case's lanes in turns on this machine, or only audit them."""

import secrets
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import TypeVar

from workbench.checkpoints import hardware
from workbench.checkpoints.failures import OutOfMemoryError, crash_message
from workbench.checkpoints.gguf.header import UnsupportedGgufError
from workbench.checkpoints.loader import Loader
from workbench.checkpoints.model_cache import ModelCache
from workbench.checkpoints.progress import Stopped
from workbench.checkpoints.public.loader import loader_for
from workbench.checkpoints.tokenizer import streamer_releases_words
from workbench.engines.events import Event, LaneEnded, LaneUpdated, NothingLoadedError, Started, TokenMade
from workbench.engines.interface import Events, Planted, RunContext, RunOptions, StoppedError
from workbench.engines.lane_record import blank_lane, fall_back
from workbench.engines.local.decode import Lane, Runner
from workbench.engines.local.measure import MadeTokens, as_a_gap, measure_check, measure_run, parse_response
from workbench.engines.local.prompt_ids import PromptError
from workbench.engines.local.scoring import score_reply
from workbench.engines.local.setup import (
    Audited,
    audit_lane,
    audit_weights,
    audit_without_model,
    start_lane,
    start_replay,
)
from workbench.schema.errors import WorkbenchError
from workbench.schema.progress import OnProgress, Progress
from workbench.schema.settings import Settings
from workbench.schema.trace import LaneTrace

_MODELS = ModelCache()
# Runs that overlapped would share the processor, and each would see the other as a stall.
_ONE_RUN = threading.Lock()
_CHECKED_PROMPTS = 3
_AUDIT = "the weights' audit"
T = TypeVar("T")


@dataclass
class _Prepared:
    audited: list[Audited] = field(default_factory=list)
    running: list[Runner] = field(default_factory=list)
    # The lanes that asked for fast mode. None of them is in `running` yet.
    fast: list[tuple[LaneTrace, Audited, Lane]] = field(default_factory=list)
    # What happened before the stream opened.
    early: list[Event] = field(default_factory=list)
    # Their weights are audited once every lane has its first token.
    unread: list[tuple[LaneTrace, Settings]] = field(default_factory=list)
    # Their models do not fit in memory beside those of the others.
    waiting: list[tuple[LaneTrace, Audited]] = field(default_factory=list)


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
                prepared = _prepare(headers, lanes, loader, options)
                if prepared.fast:
                    _start_batches(prepared, loader, options, self.context)
            except Stopped:
                prepared = _Prepared(early=[LaneEnded(name, "cancelled") for name in lanes])
                for header in filter(_is_unread, headers):
                    header.unobserved.append(f"{_AUDIT} (stopped)")
            yield Started(hardware.environment(), headers, streamer_releases_words())
            if options.audit_only:
                yield from prepared.early
                yield from (measure_check(lane, loader) for lane in prepared.audited)
                return
            yield from _run(prepared, loader, options, should_stop)
            while prepared.waiting:
                prepared = _start_waiting(prepared.waiting, loader, options)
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


def _prepare(headers: list[LaneTrace], lanes: dict[str, Settings], loader: Loader, options: RunOptions) -> _Prepared:
    prepared, refusals = _Prepared(), []
    # One seed for the run, so that lanes with equal settings sample equal replies.
    run_seed = secrets.randbelow(2**31)
    for header, settings in zip(headers, lanes.values(), strict=True):
        try:
            _prepare_lane(prepared, header, settings, loader, options, run_seed)
        except Exception as error:
            if isinstance(error, UnsupportedGgufError) and options.audit_only:
                audit_without_model(header, settings, loader, str(error))
                continue
            prepared.early.append(LaneEnded(header.name, "error", crash_message(error)))
            if not isinstance(error, PromptError):
                refusals.append(crash_message(error))
    if len(refusals) == len(lanes):
        raise NothingLoadedError("\n".join(dict.fromkeys(refusals)), headers)
    return prepared


def _prepare_lane(
    prepared: _Prepared, header: LaneTrace, settings: Settings, loader: Loader, options: RunOptions, run_seed: int
) -> None:
    if not settings.model:
        prepared.running.append(start_replay(header, settings, loader))
        return
    try:
        prepared.audited.append(lane := audit_lane(header, settings, loader, run_seed, options.prompt_ids))
        # An experiment may stop at its first token, and is judged by the audit too.
        if options.audit_only or not options.measure:
            audit_weights(header, settings, loader)
        if not options.audit_only:
            _start_or_wait(prepared, header, lane, loader, options)
    except Exception:
        # The audit may know why, and a file that it cannot read is the better reason.
        if _is_unread(header):
            audit_weights(header, settings, loader)
        raise
    if _is_unread(header):
        prepared.unread.append((header, settings))


def _is_unread(header: LaneTrace) -> bool:
    return header.audit is not None and header.audit.vocabulary is None


def _start_or_wait(prepared: _Prepared, header: LaneTrace, lane: Audited, loader: Loader, options: RunOptions) -> None:
    try:
        started = start_lane(header, lane, loader, watched=options.measure)
    except OutOfMemoryError:
        if not prepared.running and not prepared.fast:
            raise
        prepared.waiting.append((header, prepared.audited.pop()))
        return
    if lane.settings.mode == "fast":
        prepared.fast.append((header, lane, started))
    else:
        prepared.running.append(started)


def _start_waiting(waiting: list[tuple[LaneTrace, Audited]], loader: Loader, options: RunOptions) -> _Prepared:
    """The first of them, now that the lanes before it have ended and their models can be freed."""
    _MODELS.release()
    (header, lane), *rest = waiting
    prepared = _Prepared([lane], waiting=rest)
    if lane.settings.mode == "fast":
        fall_back(header, "Its model does not fit in memory beside the others.")
    try:
        prepared.running.append(start_lane(header, lane, loader, watched=options.measure))
    except Stopped:
        prepared.early.append(LaneEnded(lane.name, "cancelled"))
    except Exception as error:
        prepared.early.append(LaneEnded(lane.name, "error", crash_message(error)))
    changed = {name: getattr(header, name) for name in ("settings", "sources", "placement", "fallback")}
    prepared.early.insert(0, LaneUpdated(lane.name, changed))
    return prepared


def _start_batches(prepared: _Prepared, loader: Loader, options: RunOptions, context: RunContext) -> None:
    """This comes before the first event, which says what path each lane takes."""
    # Fast mode leans on transformers' internals, and a moved name there must not stop exact lanes.
    from workbench.engines.local.fast.batching import FastLane, form_batches

    loader.on_progress(Progress("Checking the batch against each lane alone"))
    lanes = [
        FastLane(header, lane.settings, started, partial(start_lane, header, lane, loader, watched=options.measure))
        for header, lane, started in prepared.fast
    ]
    checked = _CHECKED_PROMPTS if options.of_one_lane else len(lanes)
    # A packed copy of the weights would lie outside a public workbench's budget of memory.
    prepared.running += form_batches(lanes, checked, context.should_stop, may_pack=not context.access.public)
    prepared.early += [event for each in lanes for event in each.events]
    prepared.fast.clear()


def _run(prepared: _Prepared, loader: Loader, options: RunOptions, should_stop: Callable[[], bool]) -> Iterator[Event]:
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


def _take_turns(prepared: _Prepared, loader: Loader, should_stop: Callable[[], bool]) -> Iterator[Event]:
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

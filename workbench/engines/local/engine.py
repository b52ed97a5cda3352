"""Run a case's lanes in turns on this machine, or only audit them."""

import secrets
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import chain
from typing import Any, TypeVar

from workbench.checkpoints import hardware
from workbench.checkpoints.failures import OutOfMemoryError, crash_message
from workbench.checkpoints.gguf.header import UnsupportedGgufError
from workbench.checkpoints.loader import Loader
from workbench.checkpoints.model_cache import ModelCache
from workbench.checkpoints.progress import Stopped
from workbench.checkpoints.public.loader import loader_for
from workbench.checkpoints.tokenizer import streamer_releases_words
from workbench.engines.events import Event, LaneEnded, NothingLoadedError, Started, TokenMade
from workbench.engines.interface import Events, Planted, RunContext, RunOptions, StoppedError
from workbench.engines.lane_record import blank_lane, fall_back
from workbench.engines.local.decode import TokenStream
from workbench.engines.local.measure import MadeTokens, measure_check, measure_run, parse_response
from workbench.engines.local.prompt_ids import PromptError
from workbench.engines.local.scoring import score_reply
from workbench.engines.local.setup import Audited, audit_lane, audit_without_model, start_lane, start_replay
from workbench.schema.errors import WorkbenchError
from workbench.schema.progress import OnProgress, Progress
from workbench.schema.settings import Settings
from workbench.schema.trace import LaneTrace

_MODELS = ModelCache()
# Runs that overlapped would share the processor, and each would see the other as a stall.
_ONE_RUN = threading.Lock()
_CHECKED_PROMPTS = 3
T = TypeVar("T")


@dataclass
class _Prepared:
    audited: list[Audited] = field(default_factory=list)
    running: dict[str, TokenStream] = field(default_factory=dict)
    fast: list[tuple[LaneTrace, Settings, Any]] = field(default_factory=list)
    # What happened before the stream opened.
    early: list[Event] = field(default_factory=list)
    # Their models do not fit in memory beside those of the others.
    waiting: list[tuple[LaneTrace, Audited]] = field(default_factory=list)


@dataclass(frozen=True)
class LocalEngine:
    context: RunContext

    def stream(self, lanes: dict[str, Settings], options: RunOptions) -> Events:
        loader = replace(loader_for(self.context.access, _MODELS, self._report), found=options.found)
        should_stop = self.context.should_stop
        headers = [blank_lane(name, settings) for name, settings in lanes.items()]
        with ExitStack() as held:
            try:
                held.enter_context(_sole_use(self._report))
                prepared = _prepare(headers, lanes, loader, options)
                if prepared.fast:
                    _start_batches(prepared, options, self._report, should_stop)
            except Stopped:
                prepared = _Prepared(early=[LaneEnded(name, "cancelled") for name in lanes])
            yield Started(hardware.environment(), headers, streamer_releases_words())
            if options.audit_only:
                yield from prepared.early
                yield from (measure_check(lane, loader) for lane in prepared.audited)
                return
            yield from _run(prepared, loader, options, should_stop)
            while prepared.waiting:
                prepared = _start_waiting(prepared.waiting, loader)
                yield from _run(prepared, loader, options, should_stop)

    def score(self, settings: Settings, reply: LaneTrace) -> LaneTrace | None:
        """`None` for a replay, which has no model."""
        return self.using(partial(score_reply, settings, reply, Planted())).lane if settings.model else None

    def using(self, work: Callable[[Loader], T]) -> T:
        """Work that needs the machine's models. Afterwards they may be freed for the next."""
        try:
            with _sole_use(self._report):
                self._report(Progress("Comparing"))
                return work(self._loader)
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
            if not settings.model:
                prepared.running[header.name] = start_replay(header, settings, loader)
                continue
            prepared.audited.append(lane := audit_lane(header, settings, loader, run_seed, options.prompt_ids))
            if not options.audit_only:
                prepared.running[header.name], stepper = start_lane(header, lane, loader)
                if settings.mode == "fast":
                    prepared.fast.append((header, settings, stepper))
        except Exception as error:
            if isinstance(error, OutOfMemoryError) and prepared.running and prepared.audited[-1].name == header.name:
                prepared.waiting.append((header, prepared.audited.pop()))
                continue
            if isinstance(error, UnsupportedGgufError) and options.audit_only:
                audit_without_model(header, settings, loader, str(error))
                continue
            prepared.early.append(LaneEnded(header.name, "error", crash_message(error)))
            if not isinstance(error, PromptError):
                refusals.append(crash_message(error))
    if len(refusals) == len(lanes):
        raise NothingLoadedError("\n".join(dict.fromkeys(refusals)), headers)
    return prepared


def _start_waiting(waiting: list[tuple[LaneTrace, Audited]], loader: Loader) -> _Prepared:
    """The first of them, now that the lanes before it have ended and their models can be freed."""
    _MODELS.release()
    (header, lane), *rest = waiting
    prepared = _Prepared([lane], waiting=rest)
    if lane.settings.mode == "fast":
        fall_back(header, "Its model does not fit in memory beside the others.")
    try:
        prepared.running[lane.name], _ = start_lane(
            header, replace(lane, settings=lane.settings.model_copy(update={"mode": None})), loader
        )
    except Stopped:
        prepared.early.append(LaneEnded(lane.name, "cancelled"))
    except Exception as error:
        prepared.early.append(LaneEnded(lane.name, "error", crash_message(error)))
    return prepared


def _run(prepared: _Prepared, loader: Loader, options: RunOptions, should_stop: Callable[[], bool]) -> Iterator[Event]:
    replies, audited = defaultdict[str, MadeTokens](MadeTokens), {each.name: each for each in prepared.audited}
    for event in chain(prepared.early, _take_turns(prepared.running, should_stop)):
        if isinstance(event, TokenMade):
            replies[event.lane].add(event)
        elif isinstance(event, LaneEnded) and event.lane in replies and event.lane in audited:
            event = replace(event, parsed=parse_response(audited[event.lane], replies[event.lane].ids))
        yield event
    # These hold their models.
    prepared.fast.clear()
    for lane in (each for each in prepared.audited if each.name in replies):
        others = [each for each in prepared.audited if each is not lane]
        yield measure_run(lane, replies[lane.name], others, loader, options)


def _start_batches(
    prepared: _Prepared, options: RunOptions, report: OnProgress, should_stop: Callable[[], bool]
) -> None:
    """This comes before the first event, which says what path each lane takes."""
    # Fast mode leans on transformers' internals, and a moved name there must not stop exact lanes.
    from workbench.engines.local.fast.batched_stepper import EXACT_TOKENS
    from workbench.engines.local.fast.batching import FastLane, form_batches

    report(Progress("Checking fast mode against the exact path"))
    checked = prepared.fast[:_CHECKED_PROMPTS] if options.of_one_lane else prepared.fast
    for turn in range(EXACT_TOKENS):
        names = [
            header.name for header, _, _ in (checked if turn else prepared.fast) if header.name in prepared.running
        ]
        prepared.early += [_turn(name, prepared.running, should_stop) for name in names]
    form_batches([FastLane(*lane) for lane in prepared.fast])


def _take_turns(running: dict[str, TokenStream], should_stop: Callable[[], bool]) -> Iterator[Event]:
    while running:
        for name in list(running):
            yield _turn(name, running, should_stop)


def _turn(name: str, running: dict[str, TokenStream], should_stop: Callable[[], bool]) -> Event:
    """A lane that ends is taken out of `running`."""
    if should_stop():
        ended = LaneEnded(name, "cancelled")
    else:
        try:
            return next(running[name])
        except StopIteration as end:
            ended = LaneEnded(name, end.value)
        except Exception as error:
            ended = LaneEnded(name, "error", crash_message(error), type(error).__name__)
            if hardware.is_out_of_memory(error):
                _MODELS.evict_idle()
    running.pop(name).close()
    return ended

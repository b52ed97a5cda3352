"""Run a case's lanes in turns on this machine, or only audit them."""

import secrets
import threading
from collections import defaultdict
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

from workbench.checkpoints import hardware
from workbench.checkpoints.failures import crash_message
from workbench.checkpoints.loader import Loader
from workbench.checkpoints.model_cache import ModelCache
from workbench.checkpoints.progress import Stopped
from workbench.checkpoints.public.loader import loader_for
from workbench.checkpoints.tokenizer import streamer_releases_words
from workbench.engines.events import Event, LaneEnded, NothingLoadedError, Started, TokenMade
from workbench.engines.lane_record import blank_lane
from workbench.engines.local.decode import Tokens
from workbench.engines.local.fast.batched_stepper import EXACT_TOKENS, BatchedStepper
from workbench.engines.local.fast.batching import FastLane, form_batches
from workbench.engines.local.measure import MadeTokens, measure_check, measure_run
from workbench.engines.local.prompt_ids import PromptError, build_batch
from workbench.engines.local.setup import Audited, audit_lane, start_lane, start_replay
from workbench.policy.access import Access
from workbench.schema.case import Case, Settings
from workbench.schema.progress import OnProgress, Progress
from workbench.schema.trace import LaneTrace

_MODELS = ModelCache()
# Runs that overlapped would share the processor, and each would see the other as a stall.
_ONE_RUN = threading.Lock()


@dataclass
class _Prepared:
    audited: list[Audited] = field(default_factory=list)
    running: dict[str, Tokens] = field(default_factory=dict)
    fast: list[FastLane] = field(default_factory=list)
    # What happened before the stream opened.
    early: list[Event] = field(default_factory=list)


def generate(
    case: Case,
    *,
    access: Access,
    on_progress: OnProgress,
    should_stop: Callable[[], bool],
    audit_only: bool = False,
    measure: bool = True,
) -> Generator[Event, None, None]:
    """Raises `NothingLoadedError` before the first event if every lane was refused.

    Without `measure`, the pass that follows the run is skipped: no peaks, and no adapter's logit shift.
    """

    def report(progress: Progress) -> None:
        if should_stop():
            raise Stopped
        on_progress(progress)

    lanes, loader = case.resolved(), loader_for(access, _MODELS, report)
    headers = [blank_lane(name, settings) for name, settings in lanes.items()]
    with ExitStack() as held:
        try:
            held.enter_context(_sole_use(report))
            prepared = _prepare(headers, lanes, loader, audit_only)
            if prepared.fast:
                _start_batches(prepared, report, should_stop)
        except Stopped:
            prepared = _Prepared(early=[LaneEnded(name, "cancelled") for name in lanes])
        yield Started(hardware.environment(), headers, streamer_releases_words())
        if audit_only:
            yield from prepared.early
            yield from (measure_check(lane, loader) for lane in prepared.audited)
            return
        replies = defaultdict[str, MadeTokens](MadeTokens)
        for event in chain(prepared.early, _take_turns(prepared.running, should_stop)):
            if measure and isinstance(event, TokenMade):
                replies[event.lane].add(event)
            yield event
        yield from (measure_run(lane, replies[lane.name], loader) for lane in prepared.audited if lane.name in replies)


def stock_tokenizer(settings: Settings, access: Access) -> Any:
    with _sole_use(lambda _: None):
        return loader_for(access, _MODELS, lambda _: None).tokenizer(settings).hf


def prompt_counter(settings: Settings, access: Access) -> Callable[[Settings], int | None]:
    """Counts the prompt tokens of settings that share this lane's tokenizer."""
    tokenizer = stock_tokenizer(settings, access)

    def count(other: Settings) -> int | None:
        try:
            return len(build_batch(other, tokenizer).prompt_ids)
        except PromptError:
            return None

    return count


@contextmanager
def _sole_use(report: OnProgress) -> Iterator[None]:
    while not _ONE_RUN.acquire(timeout=0.2):
        report(Progress("Waiting for another run to finish"))
    try:
        yield
    finally:
        _MODELS.release()
        _ONE_RUN.release()


def _prepare(headers: list[LaneTrace], lanes: dict[str, Settings], loader: Loader, audit_only: bool) -> _Prepared:
    prepared, refusals = _Prepared(), []
    # One seed for the run, so that lanes with equal settings sample equal replies.
    run_seed = secrets.randbelow(2**31)
    for header, settings in zip(headers, lanes.values(), strict=True):
        try:
            if not settings.model:
                prepared.running[header.name] = start_replay(header, settings, loader)
                continue
            prepared.audited.append(lane := audit_lane(header, settings, loader, run_seed))
            if not audit_only:
                prepared.running[header.name], stepper = start_lane(header, lane, loader)
                if isinstance(stepper, BatchedStepper):
                    prepared.fast.append(FastLane(header, settings, stepper))
        except Exception as error:
            prepared.early.append(LaneEnded(header.name, "error", crash_message(error)))
            if not isinstance(error, PromptError):
                refusals.append(crash_message(error))
    if len(refusals) == len(lanes):
        raise NothingLoadedError("\n".join(dict.fromkeys(refusals)), headers)
    return prepared


def _start_batches(prepared: _Prepared, report: OnProgress, should_stop: Callable[[], bool]) -> None:
    """This comes before the first event, which says what path each lane takes."""
    report(Progress("Checking fast mode against the exact path"))
    for _ in range(EXACT_TOKENS):
        names = [lane.header.name for lane in prepared.fast if lane.header.name in prepared.running]
        prepared.early += [_turn(name, prepared.running, should_stop) for name in names]
    form_batches(prepared.fast)


def _take_turns(running: dict[str, Tokens], should_stop: Callable[[], bool]) -> Iterator[Event]:
    while running:
        for name in list(running):
            yield _turn(name, running, should_stop)


def _turn(name: str, running: dict[str, Tokens], should_stop: Callable[[], bool]) -> Event:
    """A lane that ends is taken out of `running`."""
    if should_stop():
        ended = LaneEnded(name, "cancelled")
    else:
        try:
            return next(running[name])
        except StopIteration as end:
            ended = LaneEnded(name, end.value)
        except Exception as error:
            ended = LaneEnded(name, "error", crash_message(error))
            if hardware.is_out_of_memory(error):
                _MODELS.evict_idle()
    running.pop(name).close()
    return ended

"""Get a run's lanes ready to take turns: look each over, load it, and form the batches."""

import secrets
from dataclasses import dataclass, field
from functools import partial

from workbench.checkpoints.failures import OutOfMemoryError, crash_message
from workbench.checkpoints.gguf.header import UnsupportedGgufError
from workbench.checkpoints.loader import Loader
from workbench.checkpoints.progress import Stopped
from workbench.engines.events import Event, LaneEnded, LaneUpdated, NothingLoadedError
from workbench.engines.interface import RunContext, RunOptions
from workbench.engines.lane_record import fall_back
from workbench.engines.local.decode import Lane, Runner
from workbench.engines.local.prompt_ids import PromptError
from workbench.engines.local.setup import (
    Audited,
    audit_lane,
    audit_weights,
    audit_without_model,
    start_lane,
    start_replay,
)
from workbench.schema.progress import Progress
from workbench.schema.settings import Settings
from workbench.schema.trace import LaneTrace

_CHECKED_PROMPTS = 3


@dataclass
class Prepared:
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


def prepare(headers: list[LaneTrace], lanes: dict[str, Settings], loader: Loader, options: RunOptions) -> Prepared:
    prepared, refusals = Prepared(), []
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
    prepared: Prepared, header: LaneTrace, settings: Settings, loader: Loader, options: RunOptions, run_seed: int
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
        if is_unread(header):
            audit_weights(header, settings, loader)
        raise
    if is_unread(header):
        prepared.unread.append((header, settings))


def is_unread(header: LaneTrace) -> bool:
    return header.audit is not None and header.audit.vocabulary is None


def _start_or_wait(prepared: Prepared, header: LaneTrace, lane: Audited, loader: Loader, options: RunOptions) -> None:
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


def start_waiting(waiting: list[tuple[LaneTrace, Audited]], loader: Loader, options: RunOptions) -> Prepared:
    """The first of them, now that the lanes before it have ended and their models can be freed."""
    loader.cache.release()
    (header, lane), *rest = waiting
    prepared = Prepared([lane], waiting=rest)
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


def start_batches(prepared: Prepared, loader: Loader, options: RunOptions, context: RunContext) -> None:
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

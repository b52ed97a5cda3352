"""Run a case: fold the engine's events into a trace, and keep its findings up to date."""

from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from time import perf_counter

from workbench.analysis.detect import detect
from workbench.analysis.verdict import run_verdict
from workbench.engines.dispatch import generate
from workbench.engines.events import (
    Event,
    Heartbeat,
    LaneEnded,
    NothingLoadedError,
    ServerInfoUpdated,
    Started,
    TokenMade,
)
from workbench.engines.interface import RunContext, RunOptions
from workbench.engines.recorder import Recorder
from workbench.policy.access import Access
from workbench.policy.keys import keys_for
from workbench.schema.case import Case
from workbench.schema.errors import WorkbenchError
from workbench.schema.progress import OnProgress
from workbench.schema.settings import Settings
from workbench.schema.trace import Trace

_UPDATE_S = 0.1
# While a run streams, the detectors get about one part in this many of its time.
_DETECTOR_SHARE = 100


@dataclass(frozen=True)
class Job:
    """Work that yields a growing trace. It states what it will run, so that a queue can place it."""

    work: Callable[[RunContext], Iterator[Trace]]
    lanes: list[Settings]
    access: Access
    audit_only: bool = False
    # For a diagnosis, which runs its lanes many times.
    budget_s: float | None = None
    # It adds to a trace that is already shown, and does not make a new one.
    extends: bool = False

    def __call__(self, *, on_progress: OnProgress, should_stop: Callable[[], bool]) -> Iterator[Trace]:
        return self.work(RunContext(self.access, on_progress, should_stop))


def run_job(case: Case, access: Access, *, audit_only: bool = False, about: str | None = None) -> Job:
    work = partial(stream, case, options=RunOptions(audit_only=audit_only), about=about)
    return Job(work, list(case.resolved().values()), access, audit_only)


def run(case: Case, *, trust_remote_code: bool = False, api_keys: Mapping[str, str] | None = None) -> Trace:
    """Generate every lane and return the trace. Raises `WorkbenchError` if no model can be loaded.

    `api_keys` holds the key for each endpoint that needs one.
    """
    *_, trace = stream(case, RunContext(Access(trust_remote_code, keys_for(api_keys or {}))))
    return trace


def check(case: Case, *, trust_remote_code: bool = False) -> Trace:
    """Audit every lane's weights, adapter, tokenizer and template, without generating."""
    *_, trace = stream(case, RunContext(Access(trust_remote_code)), RunOptions(audit_only=True))
    return trace


def stream(
    case: Case, context: RunContext, options: RunOptions | None = None, about: str | None = None
) -> Generator[Trace, None, None]:
    """Yield the same growing trace about ten times a second. No lane's clock runs in between."""
    context.access.admit(case)
    options = options or RunOptions()
    trace = Trace(case=case.model_dump(mode="json"), lanes=[], audit_only=options.audit_only, about=about)
    events = generate(case, context, options)
    try:
        with closing(events):
            yield from _fold(events, trace)
    except NothingLoadedError as error:
        found = [each.message for each in detect(Trace(lanes=error.lanes)) if each.severity == "error"]
        raise WorkbenchError("\n".join(dict.fromkeys([*found, str(error)]))) from None


def _fold(events: Iterator[Event], trace: Trace) -> Iterator[Trace]:
    recorders: dict[str, Recorder] = {}
    next_update = next_detection = 0.0
    behind = False
    for event in events:
        if behind and isinstance(event, LaneEnded):
            # The last tokens should not wait for the detectors, which take a while over a long run.
            yield trace
        if isinstance(event, Heartbeat):
            if not behind:
                continue
        elif isinstance(event, Started):
            trace.environment, trace.lanes = dict(event.environment), event.lanes
            recorders = {lane.name: Recorder(lane, event.releases_words) for lane in event.lanes}
        elif isinstance(event, TokenMade):
            recorders[event.lane].add(event)
        elif isinstance(event, ServerInfoUpdated):
            recorders[event.lane].learn(event)
        elif isinstance(event, LaneEnded):
            recorders[event.lane].end(event)
        else:
            recorders[event.lane].note(event)
        routine, now = isinstance(event, TokenMade | Heartbeat), perf_counter()
        behind = routine and now < max(next_update, next_detection)
        if routine and now < next_update:
            continue
        if not behind:
            trace.findings = detect(trace)
            verdict = run_verdict(trace)
            trace.verdict = [verdict.text, *verdict.details]
            next_detection = now + (perf_counter() - now) * _DETECTOR_SHARE
        yield trace
        next_update = perf_counter() + _UPDATE_S

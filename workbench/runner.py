"""Run a case: fold the engine's events into a trace, and keep its findings up to date."""

from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import closing
from time import perf_counter
from typing import Protocol

from workbench.analysis.detect import detect
from workbench.analysis.verdict import run_verdict
from workbench.engines.dispatch import generate
from workbench.engines.events import (
    Event,
    Heartbeat,
    LaneEnded,
    Measured,
    NothingLoadedError,
    ServerInfoUpdated,
    Started,
    TokenMade,
)
from workbench.policy.access import Access
from workbench.policy.keys import keys_for
from workbench.schema.case import Case
from workbench.schema.errors import WorkbenchError
from workbench.schema.progress import OnProgress
from workbench.schema.trace import LaneTrace, Trace
from workbench.text.streamers import make_streamer

_UPDATE_S = 0.1
# While a run streams, the detectors get about one part in this many of its time.
_DETECTOR_SHARE = 100


class Job(Protocol):
    """Work that yields a growing trace, such as `stream` with its case filled in."""

    def __call__(self, *, on_progress: OnProgress, should_stop: Callable[[], bool]) -> Iterator[Trace]: ...


def run(case: Case, *, trust_remote_code: bool = False, api_keys: Mapping[str, str] | None = None) -> Trace:
    """Generate every lane and return the trace. Raises `WorkbenchError` if no model can be loaded.

    `api_keys` holds the key for each endpoint that needs one.
    """
    *_, trace = stream(case, access=Access(trust_remote_code, keys_for(api_keys or {})))
    return trace


def check(case: Case, *, trust_remote_code: bool = False) -> Trace:
    """Audit every lane's weights, adapter, tokenizer and template, without generating."""
    *_, trace = stream(case, access=Access(trust_remote_code), audit_only=True)
    return trace


def stream(
    case: Case,
    *,
    access: Access,
    audit_only: bool = False,
    prompt_ids: list[int] | None = None,
    about: str | None = None,
    on_progress: OnProgress = lambda _: None,
    should_stop: Callable[[], bool] = lambda: False,
) -> Generator[Trace, None, None]:
    """Yield the same growing trace about ten times a second. No lane's clock runs in between."""
    access.admit(case)
    trace = Trace(case=case.model_dump(mode="json"), lanes=[], audit_only=audit_only, about=about)
    events = generate(
        case,
        access=access,
        audit_only=audit_only,
        prompt_ids=prompt_ids,
        on_progress=on_progress,
        should_stop=should_stop,
    )
    try:
        with closing(events):
            yield from _fold(events, trace)
    except NothingLoadedError as error:
        found = [each.message for each in detect(Trace(lanes=error.lanes)) if each.severity == "error"]
        raise WorkbenchError("\n".join(dict.fromkeys([*found, str(error)]))) from None


def _fold(events: Iterator[Event], trace: Trace) -> Iterator[Trace]:
    recorders: dict[str, _Recorder] = {}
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
            recorders = {lane.name: _Recorder(lane, event.releases_words) for lane in event.lanes}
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


class _Recorder:
    """Writes one lane's events into its trace, and works out when its streamer shows each token."""

    def __init__(self, lane: LaneTrace, releases_words: bool) -> None:
        self._lane = lane
        self._streamer = None if lane.server else make_streamer(lane.streamer, releases_words=releases_words)
        self._shown = 0

    def add(self, token: TokenMade) -> None:
        lane, reading = self._lane, vars(token.reading)
        row = reading | {"id": token.id, "bytes": token.data.hex(), "part": token.part}
        row |= {"made_ms": token.made_ms, "shown_ms": token.shown_ms}
        for column in type(lane.tokens).model_fields:
            getattr(lane.tokens, column).append(row.get(column))
        if len(lane.tokens) == 1:
            lane.first_token_ms = token.made_ms
        if token.special and token.id is not None and token.id not in lane.special_ids:
            lane.special_ids.append(token.id)
        lane.alternative_bytes.update((other, data.hex()) for other, data in token.alternative_bytes.items())
        if self._streamer:
            self._show(self._streamer.put(b"" if token.special else token.data))

    def learn(self, learned: ServerInfoUpdated) -> None:
        for name, value in learned.fields.items():
            setattr(self._lane, name, value)

    def end(self, ending: LaneEnded) -> None:
        self._lane.finish, self._lane.error = ending.finish, ending.error
        if not self._streamer:
            return
        self._lane.text = b"".join(self._lane.reply_bytes()).decode(errors="replace")
        # When `generate` raises, nobody flushes the streamer.
        if ending.finish != "error" and self._lane.tokens.id[-1:] != [None]:
            self._show(self._streamer.end())

    def note(self, measured: Measured) -> None:
        self._lane.peaks = measured.peaks
        self._lane.unobserved += measured.unobserved
        if self._lane.audit:
            self._lane.audit.logit_shift = measured.logit_shift

    def _show(self, count: int) -> None:
        tokens = self._lane.tokens
        for index in range(self._shown, count):
            tokens.shown_at[index], tokens.shown_ms[index] = len(tokens) - 1, tokens.made_ms[-1]
        self._shown = count

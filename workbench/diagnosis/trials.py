"""Runs variants of one lane through the ordinary engine, each only as far as it must."""

import json
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any

from workbench.inputs.cases import build_case
from workbench.policy.access import Access
from workbench.runner import stream
from workbench.schema.case import Case, Settings
from workbench.schema.errors import WorkbenchError
from workbench.schema.progress import OnProgress, Progress
from workbench.schema.server import Failure
from workbench.schema.trace import Finding, LaneTrace, Trace

Overrides = dict[str, Any]

# Tokens past the fault's start within which it would show again. A loop needs room to repeat.
_MARGINS = {"nonfinite-logits": 4, "collapsed-distribution": 40, "improbable-tokens": 24}
_USUAL_MARGIN = 64
_OF_THE_EXCHANGE = ("server-error", "stream-broken", "stream-buffered", "logprobs-unreliable")
# Only a finished lane can be judged for these.
_NEED_THE_END = ("truncated-character", "low-headroom", "context-overflow", "lane-failed", *_OF_THE_EXCHANGE)
# More tokens can take these back: a table ends, a refrain moves on.
_PROVISIONAL = ("repetition-loop", "collapsed-distribution")


class StoppedError(Exception):
    """The user pressed Stop, or the time budget ran out."""


@dataclass(frozen=True)
class Context:
    access: Access
    on_progress: OnProgress
    should_stop: Callable[[], bool]


@dataclass(frozen=True)
class Trial:
    """`lane` is `None` where the variant could not be run, and `refusal` then says why."""

    lane: LaneTrace | None
    faults: list[Finding]
    refusal: str = ""

    @property
    def is_whole(self) -> bool:
        return self.lane is not None and self.lane.finish != "cancelled"

    def shows(self, code: str) -> bool:
        return any(fault.code == code or code in fault.folded for fault in self.faults)


def lane_settings(trace: Trace, name: str) -> Settings:
    """What the case gave the lane, with the seed that it drew, so that it runs the same again. Always exact."""
    lanes = build_case(trace.case, "The trace's case").resolved()
    lane = next((each for each in trace.lanes if each.name == name), None)
    if lane is None or name not in lanes:
        raise WorkbenchError(f'The trace\'s case has no lane named "{name}", so it cannot be run again.')
    seed = lane.settings.get("seed")
    return lanes[name].model_copy(update={"mode": None} | ({} if seed is None else {"seed": seed}))


def variant(settings: Settings, *lanes: Overrides) -> Case:
    return build_case(settings.model_dump() | {"lanes": list(lanes)})


def faults_of(trace: Trace, lane: str) -> list[Finding]:
    return [finding for finding in trace.findings if finding.lane == lane and finding.severity != "note"]


@dataclass
class TrialRunner:
    """`failure` is how the lane's own server failed. Any other refusal means that a variant was not tried."""

    settings: Settings
    context: Context
    failure: Failure | None = None
    _done: dict[str, Trial] = field(default_factory=dict)

    def afresh(self) -> "TrialRunner":
        return TrialRunner(self.settings, self.context, self.failure)

    def run(
        self, title: str, overrides: Overrides, watching: Finding | None = None, *, prompt_ids: list[int] | None = None
    ) -> Trial:
        """With `watching`, stops once that fault shows, or well past where it did. Otherwise runs to the end."""
        whole_key = json.dumps([overrides, prompt_ids], sort_keys=True)
        key = whole_key + (f"{watching.code} {watching.start}" if watching else "")
        if whole_key not in self._done and key not in self._done:
            (trial,) = self._run(title, [overrides], watching, prompt_ids)
            self._done[whole_key if trial.is_whole else key] = trial
        return self._done.get(whole_key) or self._done[key]

    def run_together(self, title: str, copies: int) -> list[Trial]:
        return self._run(title, [{}] * copies, None, None)

    def _run(
        self, title: str, lanes: list[Overrides], watching: Finding | None, prompt_ids: list[int] | None
    ) -> list[Trial]:
        if self.context.should_stop():
            raise StoppedError
        self.context.on_progress(Progress(f"Trying: {title}"))
        trace: Trace | None = None

        def should_stop() -> bool:
            return self.context.should_stop() or bool(trace and watching and _seen_enough(trace, watching))

        try:
            case = variant(self.settings, *lanes)
            with closing(
                stream(case, access=self.context.access, prompt_ids=prompt_ids, should_stop=should_stop)
            ) as run:
                for trace in run:
                    # What follows is the pass that measures peaks and the adapter's effect.
                    if watching and trace.lanes[0].finish == "cancelled" and not watching.code.startswith("adapter"):
                        break
        except WorkbenchError as error:
            return [Trial(None, [], str(error).splitlines()[0])] * len(lanes)
        if trace is None or self.context.should_stop():
            raise StoppedError
        return [self._trial(trace, lane) for lane in trace.lanes]

    def _trial(self, trace: Trace, lane: LaneTrace) -> Trial:
        failure, own = lane.server and lane.server.failure, self.failure
        turned_away = failure and (failure.kind == "connection" or 300 <= (failure.status or 0) < 500)
        if failure and turned_away and not (own and (own.kind, own.status) == (failure.kind, failure.status)):
            return Trial(None, [], failure.message)
        return Trial(lane, faults_of(trace, lane.name))


def horizon(finding: Finding) -> int:
    """How many tokens an experiment needs. What the audit finds is known before the first."""
    if not finding.span:
        return 1
    if finding.code == "repetition-loop":
        return finding.span.stop
    return finding.span.start + _MARGINS.get(finding.code, _USUAL_MARGIN)


def _seen_enough(trace: Trace, watching: Finding) -> bool:
    lane = trace.lanes[0]
    made = len(lane.tokens)
    if watching.code in _NEED_THE_END or lane.finish or not made:
        return False
    if watching.code == "nonfinite-logits" and lane.tokens.is_broken(made - 1):
        return True
    shown = any(fault.code == watching.code for fault in faults_of(trace, lane.name))
    return made >= horizon(watching) or (shown and watching.code not in _PROVISIONAL)

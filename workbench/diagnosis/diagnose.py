"""Diagnose a trace's faults, the most severe first."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from time import monotonic

from workbench.analysis.catalogue import ADAPTER_NOT_APPLIED
from workbench.diagnosis.defects import cause_in_audit
from workbench.diagnosis.local import LocalInvestigation
from workbench.diagnosis.server.investigation import ServerInvestigation
from workbench.diagnosis.server.local_reference import local_lane
from workbench.diagnosis.trials import StoppedError, TrialRunner, lane_settings
from workbench.engines.interface import RunContext, RunOptions
from workbench.policy.access import Access
from workbench.policy.keys import keys_for
from workbench.runner import stream
from workbench.schema.case import Case
from workbench.schema.diagnosis import Diagnosis
from workbench.schema.errors import WorkbenchError
from workbench.schema.limits import DIAGNOSIS_BUDGET_S
from workbench.schema.trace import LaneTrace, Trace


def diagnose(
    case: Case,
    *,
    trust_remote_code: bool = False,
    api_keys: Mapping[str, str] | None = None,
    budget_s: float = DIAGNOSIS_BUDGET_S,
) -> Trace:
    """Run the case, then find the cause of each error and warning by experiment."""
    context = RunContext(Access(trust_remote_code, keys_for(api_keys or {})))
    *_, trace = run_and_diagnose(case, context, budget_s=budget_s)
    return trace


def run_and_diagnose(
    case: Case, context: RunContext, *, budget_s: float = DIAGNOSIS_BUDGET_S, about: str | None = None
) -> Iterator[Trace]:
    try:
        for trace in stream(case, context, about=about):
            yield trace
    except WorkbenchError:
        if any(lane.endpoint for lane in case.resolved().values()):
            raise
        # Files that cannot be loaded still have a cause, if the audit can name it.
        *_, trace = stream(case, context, RunOptions(audit_only=True), about)
        if not any(finding.severity == "error" for finding in trace.findings):
            raise
        yield trace
    yield from add_diagnoses(trace, context, budget_s=budget_s)


def add_diagnoses(
    trace: Trace, context: RunContext, *, budget_s: float, only: tuple[str, str] | None = None
) -> Iterator[Trace]:
    """Yield the trace after each experiment. `only` is a lane's name and a finding's code."""
    deadline, runners, should_stop = monotonic() + budget_s, dict[str, TrialRunner](), context.should_stop
    context = replace(context, should_stop=lambda: should_stop() or monotonic() >= deadline)
    faults = [each for each in trace.findings if each.severity != "note" and only in (None, (each.lane, each.code))]
    # What the reader saw goes first, since it may account for what the audit found.
    faults.sort(key=lambda each: cause_in_audit(each) is not None)
    for fault in faults:
        name = fault.lane or ""
        earlier = [
            each for each in trace.diagnoses if each.lane == name and fault.code in (each.finding, *each.explains)
        ]
        # One that was cut short is done again if it is asked for by name.
        if should_stop() or any(each.state == "done" or not only for each in earlier):
            continue
        served = next(lane.server for lane in trace.lanes if lane.name == name)
        runner = runners.setdefault(
            name, TrialRunner(lane_settings(trace, name), context, served.failure if served else None)
        )
        # Whether an adapter has an effect is measured after the run.
        runner = replace(runner, measure=True) if fault.code == ADAPTER_NOT_APPLIED.code else runner
        investigation = (
            ServerInvestigation(trace, fault, runner) if served else LocalInvestigation(trace, fault, runner)
        )
        try:
            yield _with(trace, investigation.so_far())
            for _ in investigation.experiment():
                yield _with(trace, investigation.so_far())
        except StoppedError:
            yield _with(trace, investigation.conclusion("stopped" if should_stop() else "out of time"))
        else:
            yield _with(trace, investigation.conclusion("done"))


def lanes_involved(trace: Trace, lane: LaneTrace) -> list[str]:
    """Those that a diagnosis of this lane may run."""
    beside = local_lane(trace, lane) if lane.server else None
    return [lane.name, beside.name] if beside else [lane.name]


def _with(trace: Trace, diagnosis: Diagnosis) -> Trace:
    order = [(each.lane, each.code) for each in trace.findings]
    by_fault = {(each.lane, each.finding): each for each in [*trace.diagnoses, diagnosis]}
    trace.diagnoses = [by_fault[fault] for fault in sorted(by_fault, key=lambda each: [*order, each].index(each))]
    return trace

"""Diagnose a trace's faults, the gravest first."""

from collections.abc import Callable, Iterator, Mapping
from time import monotonic

from workbench.diagnosis.defects import cause_in_audit
from workbench.diagnosis.investigation import Investigation
from workbench.diagnosis.server.investigation import ServerInvestigation
from workbench.diagnosis.trials import Context, StoppedError, TrialRunner, lane_settings
from workbench.policy.access import Access
from workbench.policy.keys import keys_for
from workbench.runner import stream
from workbench.schema.case import Case
from workbench.schema.diagnosis import Diagnosis
from workbench.schema.errors import WorkbenchError
from workbench.schema.limits import DIAGNOSIS_BUDGET_S
from workbench.schema.progress import OnProgress
from workbench.schema.trace import Trace


def diagnose(
    case: Case,
    *,
    trust_remote_code: bool = False,
    api_keys: Mapping[str, str] | None = None,
    budget_s: float = DIAGNOSIS_BUDGET_S,
) -> Trace:
    """Run the case, then find the cause of each error and warning by experiment."""
    *_, trace = run_and_diagnose(case, access=Access(trust_remote_code, keys_for(api_keys or {})), budget_s=budget_s)
    return trace


def run_and_diagnose(
    case: Case,
    *,
    access: Access,
    budget_s: float = DIAGNOSIS_BUDGET_S,
    about: str | None = None,
    on_progress: OnProgress = lambda _: None,
    should_stop: Callable[[], bool] = lambda: False,
) -> Iterator[Trace]:
    def attempt(audit_only: bool) -> Iterator[Trace]:
        return stream(
            case,
            access=access,
            about=about,
            audit_only=audit_only,
            on_progress=on_progress,
            should_stop=should_stop,
        )

    try:
        for trace in attempt(audit_only=False):
            yield trace
    except WorkbenchError:
        if any(lane.endpoint for lane in case.resolved().values()):
            raise
        # Files that cannot be loaded still have a cause, if the audit can name it.
        *_, trace = attempt(audit_only=True)
        if not any(finding.severity == "error" for finding in trace.findings):
            raise
        yield trace
    yield from add_diagnoses(trace, budget_s=budget_s, access=access, on_progress=on_progress, should_stop=should_stop)


def add_diagnoses(
    trace: Trace,
    only: tuple[str, str] | None = None,
    *,
    budget_s: float,
    access: Access,
    on_progress: OnProgress,
    should_stop: Callable[[], bool],
) -> Iterator[Trace]:
    """Yield the trace after each experiment. `only` is a lane's name and a finding's code."""
    deadline, labs = monotonic() + budget_s, dict[str, TrialRunner]()
    context = Context(access, on_progress, lambda: should_stop() or monotonic() >= deadline)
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
        lab = labs.setdefault(
            name, TrialRunner(lane_settings(trace, name), context, served.failure if served else None)
        )
        study = ServerInvestigation(trace, fault, lab) if served else Investigation(trace, fault, lab)
        try:
            yield _with(trace, study.so_far())
            for _ in study.experiment():
                yield _with(trace, study.so_far())
        except StoppedError:
            yield _with(trace, study.conclusion("stopped" if should_stop() else "out of time"))
        else:
            yield _with(trace, study.conclusion("done"))


def _with(trace: Trace, diagnosis: Diagnosis) -> Trace:
    order = [(each.lane, each.code) for each in trace.findings]
    by_fault = {(each.lane, each.finding): each for each in [*trace.diagnoses, diagnosis]}
    trace.diagnoses = [by_fault[fault] for fault in sorted(by_fault, key=lambda each: [*order, each].index(each))]
    return trace

"""What the viewer's own buttons ask for, as jobs on the trace that it shows."""

from functools import partial
from typing import Any

from workbench.diagnosis.diagnose import add_diagnoses, lanes_involved
from workbench.diagnosis.manual import add_comparison, branch_at, run_added_lane, with_lane, with_reference
from workbench.inputs.cases import build_case
from workbench.inputs.rerunning import lane_settings
from workbench.policy.access import Access
from workbench.runner import Job, add_references
from workbench.schema.errors import WorkbenchError
from workbench.schema.limits import DIAGNOSIS_BUDGET_S
from workbench.schema.trace import Trace


def job_for(action: dict[str, Any], trace: Trace | None, budget_s: float | None = None) -> Job:
    """It has no access yet, since its hosts and keys may have to be asked about first."""
    lane = next((each for each in trace.lanes if each.name == action["lane"]), None) if trace else None
    if trace is None or lane is None:
        raise WorkbenchError("The server no longer holds this result. Run it again, or open its trace.")
    if action["kind"] == "diagnose":
        budget_s = budget_s or DIAGNOSIS_BUDGET_S
        work = partial(add_diagnoses, trace, lane=lane.name, code=action["code"], budget_s=budget_s)
        return Job(
            work,
            [lane_settings(trace, name) for name in lanes_involved(trace, lane)],
            Access(),
            budget_s=budget_s,
            extends=True,
        )
    if action["kind"] == "compare":
        under = lane_settings(trace, action["under"] or lane.name)
        return Job(partial(add_comparison, trace, lane.name, action["under"]), [under], Access(), extends=True)
    if action["kind"] == "reference":
        lanes = [lane_settings(trace, each.name) for each in trace.lanes]
        return Job(
            partial(add_references, with_reference(trace, lane.name)),
            lanes,
            Access(),
            budget_s=DIAGNOSIS_BUDGET_S,
            extends=True,
        )
    if action["kind"] == "branch":
        suffix, overrides = "branch", branch_at(lane, int(action["index"]), int(action["token"]))
    else:
        found = next(each for each in trace.diagnoses if (each.lane, each.finding) == (lane.name, action["code"]))
        suffix, overrides = "fixed", found.fix or {}
    extended, name = with_lane(trace, lane.name, suffix, overrides)
    by_name = build_case(extended.case).resolved()
    needed = [by_name[each] for each in (name, by_name[name].reference) if each]
    return Job(partial(run_added_lane, extended, name), needed, Access(), extends=True)

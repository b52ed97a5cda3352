"""What the viewer's own buttons ask for, as jobs on the trace that it shows."""

from functools import partial
from typing import Any

from workbench.diagnosis.diagnose import add_diagnoses
from workbench.diagnosis.manual import add_comparison, branch_at, run_added_lane, with_lane
from workbench.policy.access import Access
from workbench.runner import Job
from workbench.schema.errors import WorkbenchError
from workbench.schema.limits import DIAGNOSIS_BUDGET_S
from workbench.schema.trace import Trace


def job_for(action: dict[str, Any], trace: Trace | None, access: Access, budget_s: float | None = None) -> Job:
    lane = next((each for each in trace.lanes if each.name == action["lane"]), None) if trace else None
    if trace is None or lane is None:
        raise WorkbenchError("The server no longer holds this result. Run it again, or open its trace.")
    if action["kind"] == "diagnose":
        budget_s = budget_s or DIAGNOSIS_BUDGET_S
        return partial(add_diagnoses, trace, (lane.name, action["code"]), budget_s=budget_s, access=access)
    if action["kind"] == "compare":
        return partial(add_comparison, trace, lane.name, action["under"], access=access)
    if action["kind"] == "branch":
        extended, name = with_lane(
            trace, lane.name, "branch", branch_at(lane, int(action["index"]), int(action["token"]))
        )
    else:
        fix = next(each.fix for each in trace.diagnoses if (each.lane, each.finding) == (lane.name, action["code"]))
        extended, name = with_lane(trace, lane.name, "fixed", fix or {})
    return partial(run_added_lane, extended, name, access=access)

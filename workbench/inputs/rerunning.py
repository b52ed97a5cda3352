"""From a lane that has run back to a case that runs it again."""

from typing import Any

from workbench.chat.openai import items, mapping
from workbench.inputs.cases import build_case
from workbench.schema.case import Case
from workbench.schema.errors import WorkbenchError
from workbench.schema.settings import Settings
from workbench.schema.trace import Trace


def lane_settings(trace: Trace, name: str) -> Settings:
    """What the case gave the lane, with the seed that it drew, so that it runs the same again. Exact, and alone."""
    lanes = build_case(trace.case, "The trace's case").resolved()
    lane = next((each for each in trace.lanes if each.name == name), None)
    if lane is None or name not in lanes:
        raise WorkbenchError(f'The trace\'s case has no lane named "{name}", so it cannot be run again.')
    seed = lane.settings.get("seed")
    return lanes[name].model_copy(update={"mode": None, "reference": None} | ({} if seed is None else {"seed": seed}))


def variant(settings: Settings, *lanes: dict[str, Any]) -> Case:
    return build_case(settings.model_dump() | {"lanes": list(lanes)})


def case_with_seeds(trace: Trace) -> dict[str, Any]:
    """The case, with the seeds that the run drew, so that it gives the same replies again."""
    case: dict[str, Any] = dict(trace.case)
    if trace.grid:
        return case
    lanes = case["lanes"] = [dict(mapping(lane)) for lane in items(case.get("lanes")) or [{}]]
    names = [given.get("name") or f"lane {number}" for number, given in enumerate(lanes, start=1)]
    for given, lane in ((lanes[names.index(lane.name)], lane) for lane in trace.lanes if lane.name in names):
        if (case | given).get("seed") != (seed := lane.settings.get("seed")) and seed is not None:
            given["seed"] = seed
    return case if trace.case.get("lanes") else trace.case | lanes[0]

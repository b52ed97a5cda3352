"""“This reply is wrong”: give a finished run something to be held against, and diagnose the lane."""

from collections.abc import Iterator
from typing import Any

from workbench.analysis.catalogue import EXPECTATION_FAILED
from workbench.analysis.detect import most_severe_first
from workbench.analysis.detectors.expectation import expectation_failed
from workbench.diagnosis.diagnose import add_diagnoses
from workbench.diagnosis.manual import run_added_lane, with_reference, with_setting
from workbench.engines.interface import RunContext
from workbench.inputs.cases import build_case
from workbench.inputs.rerunning import case_with_seeds
from workbench.runner import add_references, note_verdict, stream
from workbench.schema.errors import WorkbenchError
from workbench.schema.expectation import Expectation, combined
from workbench.schema.trace import Trace


def against_expectation(
    trace: Trace, lane: str, expect: Expectation, budget_s: float, context: RunContext
) -> Iterator[Trace]:
    """The replies that are there are judged, since another run might give others."""
    lanes, code = build_case(trace.case).resolved(), EXPECTATION_FAILED.code
    asked = lanes[lane].prompt, lanes[lane].messages
    by_lane = {
        name: combined(each.expect, expect) if (each.prompt, each.messages) == asked else each.expect
        for name, each in lanes.items()
    }
    trace = with_setting(trace, "expect", by_lane[lane], code, by_lane)
    broken = [finding for each in trace.lanes for finding in expectation_failed(each, trace)]
    if not any(each.lane == lane for each in broken):
        raise WorkbenchError(f'The reply of "{lane}" meets that expectation. Say what it lacks, or should not have.')
    trace.findings = most_severe_first([*trace.findings, *broken])
    note_verdict(trace)
    yield from add_diagnoses(trace, context, budget_s=budget_s, lane=lane, code=code)


def against_lane(trace: Trace, lane: str, good: str, budget_s: float, context: RunContext) -> Iterator[Trace]:
    yield (trace := with_reference(trace, good))
    yield from add_references(trace, context)
    yield from add_diagnoses(trace, context, budget_s=budget_s, lane=lane)


def against_a_new_lane(trace: Trace, lane: str, good: str, budget_s: float, context: RunContext) -> Iterator[Trace]:
    """`good` is in the trace's case, and has not run."""
    yield from run_added_lane(trace, good, context, compare=False)
    yield from against_lane(trace, lane, good, budget_s, context)


def against_rows(trace: Trace, lane: str, rows: Any, budget_s: float, context: RunContext) -> Iterator[Trace]:
    """The rows are scored in a run, so the lanes run again, with their seeds."""
    case = build_case(case_with_seeds(with_setting(trace, "trained_on", rows)))
    for again in stream(case, context, about=trace.about):
        yield again
    yield from add_diagnoses(again, context, budget_s=budget_s, lane=lane)

"""Experiments that the user picks: a lane added beside the others, and one lane scored under another's settings."""

from collections.abc import Iterator
from typing import Any

from workbench.analysis.catalogue import DIFFERS_FROM_REFERENCE, LANES_DIVERGE
from workbench.analysis.comparison import scored_comparison
from workbench.analysis.detect import most_severe_first
from workbench.analysis.detectors.lanes import lanes_diverge
from workbench.chat.openai import items, mapping
from workbench.diagnosis.fault import Overrides
from workbench.engines.dispatch import engine_for
from workbench.engines.interface import RunContext, StoppedError
from workbench.inputs.cases import build_case
from workbench.inputs.rerunning import lane_settings, variant
from workbench.runner import add_references, stream
from workbench.schema.errors import WorkbenchError
from workbench.schema.settings import overridden
from workbench.schema.trace import LaneTrace, Trace
from workbench.text.names import distinct


def branch_at(lane: LaneTrace, index: int, token: int) -> Overrides:
    """The lane's tokens before `index`, then `token` in place of the one that it picked."""
    ids, stops = [*(each for each in lane.tokens.id[:index] if each is not None), token], lane.settings.get("stop")
    return {"force": ids} if isinstance(stops, list) and token in stops else {"prefix": ids}


def with_lane(trace: Trace, source: str, suffix: str, overrides: Overrides) -> tuple[Trace, str]:
    """A copy of the trace whose case has one more lane, beside `source`, and that lane's name."""
    case, seed = build_case(trace.case, "The trace's case"), lane_settings(trace, source).seed
    names = list(case.resolved())
    lanes = [lane.model_dump(mode="json") for lane in case.lanes or []] or [{}]
    lanes = [lane | {"name": name} for lane, name in zip(lanes, names, strict=True)]
    name = distinct([*names, f"{source} {suffix}"])[-1]
    own = lanes[names.index(source)] | ({} if seed is None else {"seed": seed})
    lanes.insert(names.index(source) + 1, overridden(own, overrides) | {"name": name})
    extended = build_case(trace.case | {"lanes": lanes})
    return trace.model_copy(update={"case": extended.model_dump(mode="json")}), name


def run_added_lane(trace: Trace, name: str, context: RunContext, *, compare: bool = True) -> Iterator[Trace]:
    """Run the one lane of the trace's case that has not run, and keep the others as they are."""
    lanes, earlier = build_case(trace.case).resolved(), {lane.name: lane for lane in trace.lanes}
    findings = [each for each in trace.findings if each.code != LANES_DIVERGE.code]
    for new in stream(variant(lanes[name], {"name": name, "reference": None}), context):
        trace.lanes = [earlier.get(each) or new.lanes[0] for each in lanes if each in (*earlier, name)]
        divergences = [finding for lane in trace.lanes for finding in lanes_diverge(lane, trace)]
        trace.findings, trace.verdict = most_severe_first([*findings, *new.findings, *divergences]), []
        trace.lane(name).settings["reference"] = lanes[name].reference
        yield trace
    yield from add_references(trace, context) if compare else ()


def with_reference(trace: Trace, name: str) -> Trace:
    """A copy of the trace in which every lane is yet to be held against that one."""
    trace = with_setting(trace, "reference", name, DIFFERS_FROM_REFERENCE.code)
    trace.lanes, trace.suggestions = [each.model_copy(update={"against": None}) for each in trace.lanes], []
    return trace


def with_setting(
    trace: Trace, name: str, value: Any, outdated_code: str | None = None, by_lane: dict[str, Any] | None = None
) -> Trace:
    """A copy in which lanes have this setting, or theirs in `by_lane`. It is one that does not change a reply."""
    case, own = trace.case | {name: value}, dict.fromkeys(build_case(trace.case).resolved(), value) | (by_lane or {})
    if lanes := items(case.get("lanes")):
        case["lanes"] = [
            {key: each for key, each in mapping(lane).items() if key != name} | ({} if its == value else {name: its})
            for lane, its in zip(lanes, own.values(), strict=True)
        ]
    update = {
        "case": build_case(case).model_dump(mode="json"),
        "lanes": [each.model_copy(update={"settings": each.settings | {name: own[each.name]}}) for each in trace.lanes],
        "findings": [each for each in trace.findings if each.code != outdated_code],
        "diagnoses": [each for each in trace.diagnoses if each.finding != outdated_code],
    }
    return trace.model_copy(update=update)


def add_comparison(trace: Trace, name: str, under: str | None, context: RunContext) -> Iterator[Trace]:
    """Score lane `name` under lane `under`, or under its own settings without the adapter if that is `None`."""
    lane = trace.lane(name)
    if not len(lane.tokens):
        raise WorkbenchError(f'"{name}" has no tokens to score. Compare the other way round.')
    title = f'"{under}"' if under else "the base model"
    context.access.admit(case := variant(lane_settings(trace, under or name), {} if under else {"adapter": None}))
    (settings,) = case.resolved().values()
    try:
        scored = engine_for(settings, context).score(settings, lane)
    except StoppedError:
        return
    if scored is None:
        raise WorkbenchError(f"Only a local model can score given tokens, and {title} is none. Compare the other way.")
    others = [each for each in trace.comparisons if (each.lane, each.under) != (name, title)]
    trace.comparisons = [*others, scored_comparison(lane, scored, title)]
    yield trace

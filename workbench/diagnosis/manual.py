"""Experiments that the user picks: a lane added beside the others, and one lane scored under another's settings."""

from collections.abc import Callable, Iterator
from itertools import count

from workbench.analysis.detect import most_severe_first
from workbench.analysis.lanes import lanes_diverge, rates_highly
from workbench.diagnosis.trials import Context, Overrides, StoppedError, TrialRunner, lane_settings, variant
from workbench.inputs.cases import build_case
from workbench.policy.access import Access
from workbench.runner import stream
from workbench.schema.case import overridden
from workbench.schema.diagnosis import Comparison
from workbench.schema.errors import WorkbenchError
from workbench.schema.progress import OnProgress
from workbench.schema.trace import LaneTrace, Trace
from workbench.text.display import quoted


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
    name = next(each for n in count(1) if (each := f"{source} {suffix}{f' {n}' * (n > 1)}") not in names)
    own = lanes[names.index(source)] | ({} if seed is None else {"seed": seed})
    lanes.insert(names.index(source) + 1, overridden(own, overrides) | {"name": name})
    extended = build_case(trace.case | {"lanes": lanes})
    return trace.model_copy(update={"case": extended.model_dump(mode="json")}), name


def run_added_lane(
    trace: Trace, name: str, *, access: Access, on_progress: OnProgress, should_stop: Callable[[], bool]
) -> Iterator[Trace]:
    """Run the one lane of the trace's case that has not run, and keep the others as they are."""
    lanes, earlier = build_case(trace.case).resolved(), {lane.name: lane for lane in trace.lanes}
    findings = [each for each in trace.findings if each.code != "lanes-diverge"]
    case = variant(lanes[name], {"name": name})
    for new in stream(case, access=access, on_progress=on_progress, should_stop=should_stop):
        trace.lanes = [earlier.get(each) or new.lanes[0] for each in lanes]
        trace.findings = most_severe_first([*findings, *new.findings, *lanes_diverge(trace)])
        trace.verdict = []
        yield trace


def add_comparison(
    trace: Trace,
    name: str,
    under: str | None,
    *,
    access: Access,
    on_progress: OnProgress,
    should_stop: Callable[[], bool],
) -> Iterator[Trace]:
    """Score lane `name` under lane `under`, or under its own settings without the adapter if that is `None`."""
    lane = next(each for each in trace.lanes if each.name == name)
    ids = [token for token in lane.tokens.id if token is not None]
    if lane.server and len(ids) < len(lane.tokens):
        raise WorkbenchError(f'The server gave no id for some tokens of "{name}", so they cannot be scored.')
    if not ids:
        raise WorkbenchError(f'"{name}" has no tokens to score. Compare the other way round.')
    overrides: Overrides = {"force": ids, "max_new_tokens": len(ids)} | ({} if under else {"adapter": None})
    title = f'"{under}"' if under else "the base model"
    lab = TrialRunner(lane_settings(trace, under or name), Context(access, on_progress, should_stop))
    try:
        trial = lab.run(f'the tokens of "{name}" under {title}', overrides)
    except StoppedError:
        return
    if trial.lane is None or trial.lane.error:
        raise WorkbenchError(trial.refusal or str(trial.lane and trial.lane.error))
    if trial.lane.tokens.bytes != lane.tokens.bytes[: len(trial.lane.tokens)]:
        raise WorkbenchError(
            f'"{name}" and {title} have different vocabularies, so one cannot score the other\'s tokens.'
        )
    others = [each for each in trace.comparisons if (each.lane, each.under) != (name, title)]
    trace.comparisons = [*others, _comparison(lane, trial.lane, title)]
    yield trace


def _comparison(lane: LaneTrace, scored: LaneTrace, title: str) -> Comparison:
    pairs = zip(scored.tokens.logprob, lane.tokens.logprob, strict=False)
    difference = [None if there is None or own is None else round(there - own, 4) for there, own in pairs]
    tops = [[each.alternatives(index)[:1] for each in (lane, scored)] for index in range(len(difference))]
    picks = [[top[0][1] if top else None for top in both] for both in tops]
    parts_at = next((index for index, (own, other) in enumerate(picks) if own != other), None)
    near_tie = None
    if not any(value is not None for value in difference) and parts_at is None:
        message = "No logprob was observed on both sides."
    elif parts_at is None:
        message = f"Both favour the same token at all {len(difference):,} steps."
    elif None in picks[parts_at]:
        message = f"They first part at token {parts_at}, where one has no distribution."
    else:
        own, other = tops[parts_at]
        near_tie = rates_highly(lane, parts_at, other[0][1], own[0][2]) and rates_highly(
            scored, parts_at, own[0][1], other[0][2]
        )
        message = (
            f"They first part at token {parts_at}: the lane favours {quoted(own[0][1])} and {title} favours "
            f"{quoted(other[0][1])}. It is {'a near-tie' if near_tie else 'a real disagreement'}."
        )
    return Comparison(
        lane=lane.name, under=title, difference=difference, parts_at=parts_at, near_tie=near_tie, message=message
    )

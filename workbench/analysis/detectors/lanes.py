"""Where lanes diverge."""

from collections.abc import Iterator

from workbench.analysis.catalogue import LANES_DIVERGE
from workbench.analysis.comparison import align
from workbench.analysis.kind import detector
from workbench.analysis.reply_parts import has_unsent_markup
from workbench.schema.trace import Finding, LaneTrace, Trace
from workbench.text.display import quoted

_NEAR_TIE = {
    True: "It is a near-tie: each lane rates the other's pick almost as high.",
    False: "It is not a near-tie: the lanes really disagree.",
    None: "Whether it is a near-tie was not observed.",
}


@detector
def lanes_diverge(lane: LaneTrace, trace: Trace) -> Iterator[Finding]:
    first = next((each for each in trace.lanes if len(each.tokens)), lane)
    if lane is first or not (step := align(lane, first).divergence):
        return
    if has_unsent_markup(lane) != has_unsent_markup(first):
        return
    # Forced tokens differ because they were told to, and a NaN step has its own finding.
    if any(place.index < place.lane.forced or place.is_broken for place in (step.one, step.other)):
        return
    index, near_tie = step.one.index, step.is_near_tie()
    # Beside a reference, a near-tie would suggest chance where the comparison may prove a fault.
    remark = "" if near_tie and (lane.reference or first.reference) else f" {_NEAR_TIE[near_tie]}"
    yield LANES_DIVERGE.at(
        lane,
        range(index, index + 1),
        f'Diverges from "{first.name}" at token {index}, with {quoted(step.one.piece)} instead of '
        f"{quoted(step.other.piece)}.{remark}",
        label=f"diverges at token {index}",
        other_lane=first.name,
        near_tie=near_tie,
    )

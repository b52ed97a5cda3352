"""Where lanes part."""

from bisect import bisect_right
from collections.abc import Iterator
from itertools import accumulate

from workbench.analysis.catalogue import LANES_DIVERGE
from workbench.schema.trace import Finding, LaneTrace, Trace
from workbench.text.display import quoted

# Rank alone is not enough: a runner-up can be a million times less likely than the pick.
NEAR_TIE_RANK, NEAR_TIE_NATS = 5, 1.0


def lanes_diverge(trace: Trace) -> Iterator[Finding]:
    lanes = [lane for lane in trace.lanes if len(lane.tokens)]
    for lane in lanes[1:]:
        first = lanes[0]
        index, theirs = _first_difference(lane, first), _first_difference(first, lane)
        if index is None or theirs is None or _has_its_own_reason(lane, index) or _has_its_own_reason(first, theirs):
            continue
        near_tie = _near_tie((first, theirs), (lane, index))
        verdict = {
            True: "It is a near-tie: each lane rates the other's pick almost as high.",
            False: "It is not a near-tie: the lanes really disagree.",
            None: "Whether it is a near-tie was not observed.",
        }[near_tie]
        own, other = quoted(_piece(lane, index)), quoted(_piece(first, theirs))
        yield LANES_DIVERGE.at(
            lane,
            range(index, index + 1),
            f'Parts from "{first.name}" at token {index}, with {own} instead of {other}. {verdict}',
            label=f"parts at token {index}",
            other_lane=first.name,
            near_tie=near_tie,
        )


def _piece(lane: LaneTrace, index: int) -> bytes:
    return bytes.fromhex(lane.tokens.bytes[index])


def _has_its_own_reason(lane: LaneTrace, index: int) -> bool:
    """Forced tokens differ because they were told to, and a NaN step has its own finding."""
    return index < lane.forced or lane.tokens.is_broken(index)


def _first_difference(lane: LaneTrace, other: LaneTrace) -> int | None:
    """The token of `lane` at which the two part."""
    own, theirs = ("".join(each.tokens.bytes) for each in (lane, other))
    # Two tokenizers can cut one text differently.
    if own.startswith(theirs) or theirs.startswith(own):
        return None
    if lane.server or other.server:
        # A server's row may hold several tokens, so the place is found in the text.
        at = next(place for place, (left, right) in enumerate(zip(own, theirs, strict=False)) if left != right)
        return bisect_right(list(accumulate(map(len, lane.tokens.bytes))), at)
    pairs = enumerate(zip(lane.tokens.bytes, other.tokens.bytes, strict=False))
    return next((index for index, (left, right) in pairs if left != right), None)


def _near_tie(one: tuple[LaneTrace, int], other: tuple[LaneTrace, int]) -> bool | None:
    if not all(lane.alternatives(index) for lane, index in (one, other)):
        return None
    return rates_highly(*one, _piece(*other)) and rates_highly(*other, _piece(*one))


def rates_highly(judge: LaneTrace, index: int, pick: bytes, above: float | None = None) -> bool:
    """Whether `pick` is nearly as likely there as the judge's own token, or as one with the logprob `above`."""
    own = judge.tokens.logprob[index] if above is None else above
    return own is not None and any(
        data == pick and own - logprob <= NEAR_TIE_NATS
        for _, data, logprob in judge.alternatives(index)[:NEAR_TIE_RANK]
    )

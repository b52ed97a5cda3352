"""Where lanes part."""

from collections.abc import Iterator

from workbench.findings.catalogue import LANES_DIVERGE
from workbench.text.display import quoted
from workbench.trace import Finding, LaneTrace, Trace

# Rank alone is not enough: a runner-up can be a million times less likely than the pick.
NEAR_TIE_RANK, NEAR_TIE_NATS = 5, 1.0


def lanes_diverge(trace: Trace) -> Iterator[Finding]:
    lanes = [lane for lane in trace.lanes if len(lane.tokens)]
    for lane in lanes[1:]:
        first = lanes[0]
        index = _first_difference(first, lane)
        # Forced tokens differ because they were told to, and a NaN step has its own finding.
        if index is None or any(index < each.forced or each.tokens.is_broken(index) for each in (first, lane)):
            continue
        near_tie = _near_tie(first, lane, index)
        verdict = {
            True: "It is a near-tie: each lane rates the other's pick almost as high.",
            False: "It is not a near-tie: the lanes really disagree.",
            None: "Whether it is a near-tie was not observed.",
        }[near_tie]
        own, other = (quoted(bytes.fromhex(each.tokens.bytes[index])) for each in (lane, first))
        yield LANES_DIVERGE.at(
            lane,
            range(index, index + 1),
            f'Parts from "{first.name}" at token {index}, with {own} instead of {other}. {verdict}',
            label=f"parts at token {index}",
            other_lane=first.name,
            near_tie=near_tie,
        )


def _first_difference(one: LaneTrace, other: LaneTrace) -> int | None:
    texts = sorted(("".join(lane.tokens.bytes) for lane in (one, other)), key=len)
    # Two tokenizers can cut one text differently.
    if texts[1].startswith(texts[0]):
        return None
    pairs = enumerate(zip(one.tokens.bytes, other.tokens.bytes, strict=False))
    return next((index for index, (left, right) in pairs if left != right), None)


def _near_tie(one: LaneTrace, other: LaneTrace, index: int) -> bool | None:
    if not (one.alternatives(index) and other.alternatives(index)):
        return None
    return _rates_highly(one, other, index) and _rates_highly(other, one, index)


def _rates_highly(judge: LaneTrace, other: LaneTrace, index: int) -> bool:
    pick, own = bytes.fromhex(other.tokens.bytes[index]), judge.tokens.logprob[index]
    return own is not None and any(
        data == pick and own - logprob <= NEAR_TIE_NATS
        for _, data, logprob in judge.alternatives(index)[:NEAR_TIE_RANK]
    )

"""The gap at each token, and against position. That reveals a fault that starts at a context length."""

from itertools import accumulate
from statistics import fmean

from workbench.analysis.comparison import Gap, align, gap_between
from workbench.engines.interface import Planted
from workbench.reference.scorer import MATTERS_NATS, Scorer
from workbench.schema.conversation import images_of
from workbench.schema.reference import Against
from workbench.schema.trace import LaneTrace, Tokens

_BINS = 16
# A shorter prompt has no room for a length to show in, and a longer one takes too long to score twice.
_SHORTEST_PROMPT, _LONGEST_PROMPT = 96, 8_192
# Before its start the gap is at most this share of what it is after, over at least this many tokens each.
_QUIET_SHARE, _LEAST_TOKENS = 0.1, 24


def record_gap(against: Against, gap: Gap, scored: LaneTrace, shown: LaneTrace) -> None:
    """`gap` is over the tokens of `scored`. `shown` gets it for as far as its text is the same."""
    against.gap, against.tokens, against.agreement = gap.mean, len(gap.by_token), gap.agreement
    index_there = {step.one.index: step.other.index for step in align(shown, scored).steps}
    values = (gap.by_token.get(index_there.get(index, -1)) for index in range(len(shown.tokens)))
    against.gaps = [None if value is None else round(value, 4) for value in values]
    _record_positions(against, {(scored.prompt_length or 0) + index: value for index, value in gap.by_token.items()})


def add_the_prompt(against: Against, good: Scorer, bad: Scorer, reply: LaneTrace) -> None:
    """Two local models can be compared at every position of a prompt that they share."""
    if not _SHORTEST_PROMPT <= len(reply.prompt_ids) <= _LONGEST_PROMPT or images_of(good.settings):
        return
    ids, pieces = [*reply.prompt_ids[1:], *reply.tokens.id], [*reply.prompt_bytes[1:], *reply.tokens.bytes]
    unknown = {name: [None] * len(ids) for name in ("logprob", "entropy", "nonfinite", "made_ms", "shown_ms")}
    whole = LaneTrace(name=reply.name, tokens=Tokens.model_validate({"id": ids, "bytes": pieces} | unknown))
    start = Planted(prompt_ids=reply.prompt_ids[:1])
    theirs = bad.score(whole, start).lane
    gaps = gap_between(theirs, good.score(theirs, start).lane).by_token
    _record_positions(against, {index + 1: value for index, value in gaps.items()})


def _record_positions(against: Against, gaps: dict[int, float]) -> None:
    positions, values = list(gaps), list(gaps.values())
    size = max(-(-len(values) // _BINS), 1)
    against.by_position = [
        (positions[start], round(fmean(values[start : start + size]), 4)) for start in range(0, len(values), size)
    ]
    against.starts_at = None
    totals = list(accumulate(values, initial=0.0))

    def rise(at: int) -> float:
        before, after = totals[at] / at, (totals[-1] - totals[at]) / (len(values) - at)
        return after / (before + 1e-4) if after > MATTERS_NATS else 0

    at = max(range(_LEAST_TOKENS, len(values) - _LEAST_TOKENS), key=rise, default=None)
    if at is not None and rise(at) * _QUIET_SHARE > 1 and totals[at] / at < MATTERS_NATS:
        against.starts_at = positions[at]

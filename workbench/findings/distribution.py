"""Logits that give no distribution, or one that says nothing."""

import math
from collections.abc import Iterator
from statistics import fmean

from workbench.findings.catalogue import COLLAPSED_DISTRIBUTION, NONFINITE_LOGITS
from workbench.findings.spans import merged, runs
from workbench.text.display import counted, quoted, token_span
from workbench.trace import Finding, LaneTrace

# Shares of the greatest possible entropy. A sound model is unsure now and then, but never this unsure.
FLAT_SHARE, FLAT_TOKENS = 0.9, 4
UNIFORM_SHARE = 0.99
# For traces that do not give the vocabulary's size: no sound model hesitates among nearly this many.
_USUAL_VOCABULARY = 50_000
# A fault that flickers is still one fault.
_SAME_FAULT_GAP = 16


def nonfinite_logits(lane: LaneTrace) -> Iterator[Finding]:
    tokens = lane.tokens
    if not any(tokens.nonfinite):
        return
    broken = list(runs(map(tokens.is_broken, range(len(tokens)))))
    for span in merged(broken, _SAME_FAULT_GAP):
        first = span.start
        count, nan = tokens.nonfinite[first] or 0, tokens.nan[first]
        what = "NaN" if nan == count else "infinite" if nan == 0 else "NaN or infinite"
        how_many = "Every logit is" if count == lane.vocab_size else counted(count, "logit") + _is(count)
        when = f"from token {first}" if span.stop == len(tokens) else f"at {token_span(span)}"
        message = f"{how_many} {what} {when}. {_consequence(lane, first, what)}"
        label = f"{'infinity' if nan == 0 else 'NaN'} {when}"
        yield NONFINITE_LOGITS.at(lane, span, message, label=label, nonfinite=count, nan=nan)
    if not broken:
        masked = list(runs(tokens.nonfinite))
        count = tokens.nonfinite[masked[0].start] or 0
        yield NONFINITE_LOGITS.at(
            lane,
            range(masked[0].start, masked[-1].stop),
            f"{counted(count, 'logit')}{_is(count)} minus infinity, which rules those tokens out. "
            "The others still form a distribution.",
            label="masked logits",
            severity="note",
            nonfinite=count,
        )


def _is(count: int) -> str:
    return " is" if count == 1 else " are"


def _consequence(lane: LaneTrace, index: int, what: str) -> str:
    token = lane.tokens.id[index]
    if index < lane.forced:
        return "The tokens there were forced; the model could not have picked them."
    if token is None:
        return "No token can be sampled from that, so the lane ends here; `generate` would raise."
    name = quoted(bytes.fromhex(lane.tokens.bytes[index]))
    unseen = " It is a special token, so the reader sees nothing." if token in lane.special_ids else ""
    return f"{name} is id {token}, which argmax picks from {'infinity' if what == 'infinite' else 'NaN'}.{unseen}"


def flat_distribution(lane: LaneTrace) -> Iterator[Finding]:
    most = math.log(max(lane.vocab_size or _USUAL_VOCABULARY, 2))
    entropy = [nats or 0.0 for nats in lane.tokens.entropy]
    flat = [
        span
        for span in runs(nats >= FLAT_SHARE * most for nats in entropy)
        if len(span) >= FLAT_TOKENS or max(entropy[span.start : span.stop]) >= UNIFORM_SHARE * most
    ]
    for span in merged(flat, _SAME_FAULT_GAP):
        nats = fmean(entropy[span.start : span.stop])
        ceiling = f" of a possible {most:.1f}" if lane.vocab_size else ""
        yield COLLAPSED_DISTRIBUTION.at(
            lane,
            span,
            f"The distribution is flat for {counted(len(span), 'token')}: entropy is {nats:.1f} nats{ceiling}, "
            "so the model has next to no preference and what it emits is arbitrary.",
            label=f"flat from token {span.start}",
            shape="flat",
            entropy=round(nats, 3),
        )

"""Logits that give no distribution or a useless one, and values that are about to."""

import math
from collections.abc import Iterator
from itertools import takewhile
from statistics import fmean, median

import numpy as np
from numpy.typing import NDArray

from workbench.analysis.catalogue import COLLAPSED_DISTRIBUTION, IMPROBABLE_TOKENS, LOW_HEADROOM, NONFINITE_LOGITS
from workbench.analysis.filler import is_filler
from workbench.analysis.kind import detector
from workbench.analysis.spans import merged, runs
from workbench.schema.audit import FLOAT16_MAX
from workbench.schema.trace import Finding, LaneTrace, Trace
from workbench.text.display import counted, quoted, token_span

# Shares of the greatest possible entropy. A healthy model is unsure now and then, but never this unsure.
FLAT_SHARE, FLAT_TOKENS = 0.9, 4
UNIFORM_SHARE = 0.99
# A faithful sampler's picks are, on average, exactly as surprising as the entropy says.
SALAD_TOKENS, EXCESS_SURPRISE = 16, 2.5
BEST_GUESS = math.log(0.03)
CLOSE_SHARE = 0.9
LOCKED_TOKENS, LOCKED_PROBABILITY = 32, 0.9
# A healthy model grows sure of a row of zeros as it goes. A broken one is this sure from the first.
BLIND_PROBABILITY = 0.999
# For traces that do not give the vocabulary's size: no healthy model hesitates among nearly this many.
_USUAL_VOCABULARY = 50_000
# A fault that flickers is still one fault.
_SAME_FAULT_GAP = 16


@detector
def nonfinite_logits(lane: LaneTrace, trace: Trace) -> Iterator[Finding]:
    tokens = lane.tokens
    if not any(tokens.nonfinite):
        return
    broken = merged(runs(map(tokens.is_broken, range(len(tokens)))), _SAME_FAULT_GAP)
    for span in broken:
        first = span.start
        count, nan = tokens.nonfinite[first] or 0, tokens.nan[first]
        what = "NaN" if nan == count else "infinite" if nan == 0 else "NaN or infinite"
        how_many = "Every logit is" if count == lane.vocab_size else counted(count, "logit") + _is(count)
        when = f"from token {first}" if span.stop == len(tokens) else f"at {token_span(span)}"
        message = f"{how_many} {what} {when}. {_consequence(lane, first, what)}"
        if tokens.nan[first] is None and not lane.is_tokenized:
            message = f"The server's logprobs are NaN (null in JSON) {when}, so it had no distribution to pick from."
        if lane.peaks and (origin := lane.peaks.origin) and span == broken[0]:
            message += f" It starts in {origin.module}."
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
    name = quoted(lane.tokens.piece(index))
    unseen = " It is a special token, so the reader sees nothing." if token in lane.special_ids else ""
    return f"{name} is id {token}, which argmax picks from {'infinity' if what == 'infinite' else 'NaN'}.{unseen}"


@detector
def flat_distribution(lane: LaneTrace, trace: Trace) -> Iterator[Finding]:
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


@detector
def improbable_tokens(lane: LaneTrace, trace: Trace) -> Iterator[Finding]:
    return improbable_stretches(lane)


def improbable_stretches(lane: LaneTrace, strictness: float = 1) -> Iterator[Finding]:
    tokens, start = lane.tokens, lane.forced
    if len(tokens) - start < SALAD_TOKENS:
        return
    # `None` becomes NaN, which is under no threshold.
    logprob, entropy = (np.array(column[start:], dtype=float) for column in (tokens.logprob, tokens.entropy))
    best = np.array([top[0] if top else None for top in tokens.top_logprobs[start:]], dtype=float)
    too_surprising = _moving_mean(-logprob - entropy) >= EXCESS_SURPRISE / strictness
    no_good_guess = _moving_mean(best) <= BEST_GUESS + math.log(strictness)
    windows = (range(first, first + SALAD_TOKENS) for first in np.flatnonzero(too_surprising | no_good_guess).tolist())
    for span in merged(windows, _SAME_FAULT_GAP):
        mean = float(np.nanmean(logprob[span.start : span.stop]))
        odds = math.exp(min(-mean, 50))
        by_sampler = bool(too_surprising[span.start : span.stop].any())
        why = "the sampler picks what the model would not" if by_sampler else "even the model's best guesses are poor"
        yield IMPROBABLE_TOKENS.at(
            lane,
            range(start + span.start, start + span.stop),
            f"{len(span):,} tokens have a mean logprob of {mean:.1f}, about 1 in {odds:,.0f} each: {why}.",
            label=f"improbable from token {start + span.start}",
            mean_logprob=round(mean, 2),
            by_sampler=by_sampler,
        )


def _moving_mean(values: NDArray[np.float64]) -> NDArray[np.float64]:
    return np.convolve(values, np.full(SALAD_TOKENS, 1 / SALAD_TOKENS), mode="valid").astype(np.float64)


@detector
def low_headroom(lane: LaneTrace, trace: Trace) -> Iterator[Finding]:
    peaks, dtype = lane.peaks, lane.settings.get("dtype")
    # What lies beside a NaN says nothing about headroom, and the NaN has its own finding.
    if not peaks or peaks.origin or not (highest := peaks.highest()):
        return
    value, layer, position = highest
    if value < (CLOSE_SHARE if dtype == "float16" else 1) * FLOAT16_MAX:
        return
    module, in_reply = peaks.module_at(layer, position), position - peaks.prompt_length
    fact = f"{module} reaches {value:,.0f} at {peaks.place(position)}"
    if dtype == "float16":
        message = (
            f"{fact}, {value / FLOAT16_MAX:.0%} of float16's limit of {FLOAT16_MAX:,}. Another prompt may overflow."
        )
    else:
        message = f"{fact}. That is fine in {dtype}, and would overflow in float16, which ends at {FLOAT16_MAX:,}."
    yield LOW_HEADROOM.at(
        lane,
        range(in_reply, in_reply + 1) if 0 <= in_reply < len(lane.tokens) else None,
        message,
        label="close to overflow",
        severity="warning" if dtype == "float16" else "note",
        module=module,
        peak=value,
        position=position,
        latent=True,
    )


@detector
def locked_distribution(lane: LaneTrace, trace: Trace) -> Iterator[Finding]:
    tokens = lane.tokens
    if lane.finish == "stop" or not len(tokens):
        return
    repeats = sum(1 for _ in takewhile(tokens.bytes[-1].__eq__, reversed(tokens.bytes)))
    span, unit = range(len(tokens) - repeats, len(tokens)), tokens.piece(-1)
    chosen = tokens.logprob[max(span.start, lane.forced) :]
    sureness = [math.exp(min(value, 0)) for value in chosen if value is not None]
    if len(sureness) < LOCKED_TOKENS or (probability := median(sureness)) < LOCKED_PROBABILITY:
        return
    if not is_filler(unit.decode(errors="ignore")) or min(sureness) >= BLIND_PROBABILITY:
        yield COLLAPSED_DISTRIBUTION.at(
            lane,
            span,
            f"The model is locked on {quoted(unit)}: it picks that token {len(span):,} times in a row, "
            f"with probability {probability:.1%}.",
            label=f"locked from token {span.start}",
            shape="locked",
            probability=round(probability, 4),
        )

"""What a step's raw logits say, with one copy to the host and no vocabulary-sized row kept."""

import math

import torch

from workbench.engines.events import TokenStats

TOP_ALTERNATIVES = 10
_DIGITS = 6


def read(logits: torch.Tensor, token: int | None) -> TokenStats:
    """`logits` is one float32 row, before any processor."""
    logprobs = logits.log_softmax(-1)
    top = logprobs.topk(min(TOP_ALTERNATIVES, len(logits)))
    chosen = token or 0
    # A masked logit has probability 0 and logprob -inf, whose product should be 0.
    entropy = -(logprobs.exp() * logprobs.clamp(min=torch.finfo(logprobs.dtype).min)).sum()
    summary = torch.stack([logprobs[chosen], entropy, (logits > logits[chosen]).sum(), logits.min()])
    logprob, nats, above, lowest, *best = torch.cat([summary, top.values, top.indices]).tolist()

    if math.isfinite(nats) and math.isfinite(lowest):
        nonfinite = nan = 0
    else:
        nonfinite, nan = int((~logits.isfinite()).sum()), int(logits.isnan().sum())
    if not math.isfinite(nats):
        return TokenStats(nonfinite=nonfinite, nan=nan)
    values, ids = best[: len(best) // 2], best[len(best) // 2 :]
    possible = [round(value, _DIGITS) for value in values if math.isfinite(value)]
    return TokenStats(
        logprob=round(logprob, _DIGITS) if math.isfinite(logprob) else None,
        entropy=round(abs(nats), _DIGITS),
        rank=int(above) + 1,
        nonfinite=nonfinite,
        nan=nan,
        top_ids=[int(each) for each in ids[: len(possible)]],
        top_logprobs=possible,
    )

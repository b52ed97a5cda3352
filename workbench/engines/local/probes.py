"""What a step's raw logits say, with one copy to the host and no vocabulary-sized row kept."""

import math

import torch

from workbench.engines.events import TokenStats

TOP_ALTERNATIVES = 10
_DIGITS = 6


def read(logits: torch.Tensor, token: int | None) -> TokenStats:
    """`logits` is one float32 row, before any processor."""
    return to_stats(summarise(logits[None], torch.tensor([[token or 0]], device=logits.device))[0].tolist())


def summarise(logits: torch.Tensor, chosen: torch.Tensor) -> torch.Tensor:
    """A few numbers for each row and its chosen token. It reads no value on the host."""
    logprobs = logits.log_softmax(-1)
    top = logprobs.topk(min(TOP_ALTERNATIVES, logits.shape[1]))
    # A masked logit has probability 0 and logprob -inf, whose product should be 0.
    entropy = -(logprobs.exp() * logprobs.clamp(min=torch.finfo(logprobs.dtype).min)).sum(-1, keepdim=True)
    # Infinity times zero is NaN. Counting flags as floats is several times quicker on a CPU.
    flags = logits > logits.gather(1, chosen), (logits * 0).isnan(), logits.isnan()
    counts = [each.view(torch.uint8).float().sum(-1, keepdim=True) for each in flags]
    return torch.cat([logprobs.gather(1, chosen), entropy, *counts, top.values, top.indices], dim=1)


def to_stats(summary: list[float]) -> TokenStats:
    logprob, nats, above, nonfinite, nan, *best = summary
    if not math.isfinite(nats):
        return TokenStats(nonfinite=int(nonfinite), nan=int(nan))
    values, ids = best[: len(best) // 2], best[len(best) // 2 :]
    possible = [round(value, _DIGITS) for value in values if math.isfinite(value)]
    return TokenStats(
        logprob=round(logprob, _DIGITS) if math.isfinite(logprob) else None,
        entropy=round(abs(nats), _DIGITS),
        rank=int(above) + 1,
        nonfinite=int(nonfinite),
        nan=int(nan),
        top_ids=[int(each) for each in ids[: len(possible)]],
        top_logprobs=possible,
    )

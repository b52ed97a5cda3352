"""How far a lane's adapters move the logits on its prompt."""

import inspect
import math
from typing import Any

import torch

from workbench.checkpoints.placement import input_device
from workbench.schema.audit import LogitShift


def logit_shift(adapted: Any, base: Any, prompt_ids: list[int], inputs: dict[str, Any]) -> LogitShift:
    options = inputs | ({"logits_to_keep": 1} if "logits_to_keep" in inspect.signature(base.forward).parameters else {})
    ids = torch.tensor([prompt_ids], device=input_device(base))
    with torch.no_grad():
        moved, still = (
            model(input_ids=ids, attention_mask=torch.ones_like(ids), use_cache=False, **options).logits[0, -1].cpu()
            for model in (adapted, base)
        )
    # An adapter may have added tokens.
    moved, still = (logits[: min(len(moved), len(still))].double() for logits in (moved, still))
    largest = float((moved - still).abs().max())
    divergence = float((moved.softmax(-1) * (moved.log_softmax(-1) - still.log_softmax(-1))).sum())
    if not math.isfinite(largest + divergence):
        return LogitShift(largest=None, kl_nats=None)
    return LogitShift(largest=float(f"{largest:.5g}"), kl_nats=round(abs(divergence), 4))

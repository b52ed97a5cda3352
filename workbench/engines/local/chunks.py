"""Forward passes over a sequence that is already known, many positions a call."""

import inspect
from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import Any

import torch

from workbench.engines.local.prompt_ids import Batch
from workbench.engines.local.stepper import CACHE_NAMES

# Positions a call takes, which bounds its memory.
_CHUNK = 1024


def base_of(model: Any) -> Any:
    """The model under peft's wrapper."""
    return model.get_base_model() if hasattr(model, "peft_config") and hasattr(model, "get_base_model") else model


def forward_in_chunks(
    model: Any, batch: Batch, reply: list[int], cuts: Iterable[int], *, logits_from: int | None = None
) -> Iterator[tuple[range, torch.Tensor]]:
    """Each call's positions in the lane's row, and its logits from position `logits_from` on, or at least the last."""
    base = base_of(model)
    ids = torch.tensor([batch.rows[0] + reply], device=base.device)
    mask = torch.tensor([batch.mask[0] + [1] * len(reply)], device=base.device)
    accepted, total = inspect.signature(base.forward).parameters, ids.shape[1]
    config = getattr(model, "active_peft_config", None)
    # These act on the sequence as a whole, and a recurrent layer cannot resume with several tokens at once.
    in_one = getattr(config, "is_prompt_learning", False) or getattr(config, "alora_invocation_tokens", None)
    in_one = in_one or batch.inputs or any(isinstance(module, torch.nn.Conv1d) for module in base.modules())
    edges = sorted({0, total} if in_one else {*range(0, total, _CHUNK), *(cut for cut in cuts if cut < total), total})
    inputs = batch.inputs_for(base)
    for name in (name for name in inputs if name.endswith("token_type_ids")):
        inputs[name] = torch.nn.functional.pad(inputs[name], (0, len(reply)))
    # Given a number, a model that shares its cache between layers runs those layers on the last positions only.
    by_index = getattr(base.config.get_text_config(), "num_kv_shared_layers", 0)
    for start, end in pairwise(edges):
        kept = 1 if logits_from is None else max(end - max(start, logits_from), 1)
        if "logits_to_keep" in accepted:
            inputs["logits_to_keep"] = torch.arange(end - start - kept, end - start) if by_index else kept
        if in_one or not mask.all():
            inputs["attention_mask"] = mask[:, :end]
        if "position_ids" in accepted and not mask.all():
            inputs["position_ids"] = (mask.cumsum(-1) - 1).clamp(min=0)[:, start:end]
        with torch.no_grad():
            outputs = model(input_ids=ids[:, start:end], use_cache=len(edges) > 2, **inputs)
        inputs |= {name: value for name, value in outputs.items() if name in CACHE_NAMES}
        yield range(start, end), outputs.logits[0, -kept:]

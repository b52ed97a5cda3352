"""Forward passes over a sequence that is already known, many positions a call."""

import inspect
from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import Any

import torch

from workbench.checkpoints.adapters import base_of
from workbench.checkpoints.placement import input_device
from workbench.engines.local.prompt_ids import Batch
from workbench.engines.local.stepper import CACHE_NAMES

# Positions a call takes, which bounds its memory.
_CHUNK = 1024


def _must_be_whole(model: Any, batch: Batch) -> bool:
    """These act on the sequence as a whole, and a recurrent layer cannot resume with several tokens at once."""
    config = getattr(model, "active_peft_config", None)
    acts_on_all = getattr(config, "is_prompt_learning", False) or getattr(config, "alora_invocation_tokens", None)
    return bool(acts_on_all or batch.inputs or any(isinstance(module, torch.nn.Conv1d) for module in model.modules()))


def _shares_its_cache(model: Any) -> bool:
    """Asked for a number of logits, such a model runs its last layers on those positions only."""
    return bool(getattr(base_of(model).config.get_text_config(), "num_kv_shared_layers", 0))


def can_follow_the_prefill(model: Any, batch: Batch) -> bool:
    """Whether `generate` reads the prompt as a first chunk would."""
    return len(batch.rows) == 1 and not _must_be_whole(model, batch) and not _shares_its_cache(model)


def forward_in_chunks(
    model: Any,
    batch: Batch,
    reply: list[int],
    cuts: Iterable[int],
    *,
    logits_from: int | None = None,
    after_prompt: dict[str, Any] | None = None,
) -> Iterator[tuple[range, torch.Tensor]]:
    """Each call's positions in the lane's row, and its logits from position `logits_from` on, or at least the last.

    `after_prompt` holds the cache of a prompt that has been read already.
    """
    base = base_of(model)
    ids = torch.tensor([batch.rows[0] + reply], device=input_device(base))
    mask = torch.tensor([batch.mask[0] + [1] * len(reply)], device=ids.device)
    accepted, total = inspect.signature(base.forward).parameters, ids.shape[1]
    in_one, first = _must_be_whole(model, batch), len(batch.rows[0]) if after_prompt else 0
    inner = () if in_one else (*range(first, total, _CHUNK), *(cut for cut in cuts if first < cut < total))
    edges, by_index = sorted({first, *inner, total}), _shares_its_cache(model)
    inputs = batch.inputs_for(base) | (after_prompt or {})
    for name in (name for name in inputs if name.endswith("token_type_ids")):
        inputs[name] = torch.nn.functional.pad(inputs[name], (0, len(reply)))
    for start, end in pairwise(edges):
        kept = 1 if logits_from is None else max(end - max(start, logits_from), 1)
        if "logits_to_keep" in accepted:
            inputs["logits_to_keep"] = torch.arange(end - start - kept, end - start) if by_index else kept
        if in_one or not mask.all():
            inputs["attention_mask"] = mask[:, :end]
        if "position_ids" in accepted and not mask.all():
            inputs["position_ids"] = (mask.cumsum(-1) - 1).clamp(min=0)[:, start:end]
        with torch.no_grad():
            outputs = model(input_ids=ids[:, start:end], use_cache=bool(first) or len(edges) > 2, **inputs)
        inputs |= {name: value for name, value in outputs.items() if name in CACHE_NAMES}
        yield range(start, end), outputs.logits[0, -kept:]

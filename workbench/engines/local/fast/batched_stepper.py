"""A lane that starts on the exact path, and can go on in a batch."""

from typing import Any

import torch

from workbench.engines.local.fast.cache import KeysAndValues
from workbench.engines.local.fast.step import BatchSlot, SharedStep
from workbench.engines.local.plan import GenerationPlan
from workbench.engines.local.prompt_ids import Batch
from workbench.engines.local.stepper import CACHE_NAMES, Stepper

# The batch repeats this many of the exact path's steps after the prompt, and must agree with them.
CHECKED_STEPS = 2
EXACT_TOKENS = 1 + CHECKED_STEPS


class BatchedStepper(Stepper):
    """Its sampler and stopping rules stay its own. Only the source of its logits changes."""

    def __init__(self, model: Any, tokenizer: Any, batch: Batch, plan: GenerationPlan) -> None:
        super().__init__(model, tokenizer, batch, plan)
        self.prompt_length, self.limit = len(batch.prompt_ids), plan.in_effect["max_new_tokens"]
        self.exact_logits: list[torch.Tensor] = []
        self._batch_slot: tuple[SharedStep, BatchSlot] | None = None

    @property
    def running(self) -> bool:
        return bool(self._batch_slot or self._inputs)

    @property
    def cache_name(self) -> str | None:
        return next((name for name in CACHE_NAMES if self._inputs.get(name) is not None), None)

    @property
    def cache(self) -> Any:
        return self._inputs.get(self.cache_name or "")

    @property
    def cached_length(self) -> int:
        """The prompt, and every token made so far but the last."""
        return self._ids.shape[1] - 1

    def states(self, end: int) -> list[KeysAndValues]:
        return [(layer.keys[:, :, :end], layer.values[:, :, :end]) for layer in self.cache.layers]

    def token(self, index: int) -> torch.Tensor:
        return self._ids[:, self.prompt_length + index]

    def join(self, step: SharedStep, row: BatchSlot) -> None:
        self._batch_slot, row.token = (step, row), self._ids[:, -1]
        self._inputs.clear()

    def logits(self) -> torch.Tensor:
        if self._batch_slot:
            step, row = self._batch_slot
            logits, self.shared_s = step.logits(row)
            return logits
        logits = super().logits()
        if len(self.exact_logits) < EXACT_TOKENS:
            self.exact_logits.append(logits.clone())
        return logits

    def append(self, tokens: torch.Tensor, *, forced: bool) -> bool:
        if self._batch_slot:
            self._batch_slot[1].token = tokens
        return super().append(tokens, forced=forced)

    def close(self) -> None:
        super().close()
        if self._batch_slot:
            step, row = self._batch_slot
            step.leave(row)
            self._batch_slot = None

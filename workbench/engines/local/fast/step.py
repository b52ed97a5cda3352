"""One forward call for all the lanes of a batch."""

import inspect
from dataclasses import dataclass
from time import perf_counter
from typing import Any

import torch

from workbench.engines.local.fast.attention import group_queries
from workbench.engines.local.fast.cache import BatchCache, KeysAndValues
from workbench.engines.local.fast.lora import Factors, RowAdapters
from workbench.engines.local.linear import tune_linear_layers


@dataclass(eq=False)
class BatchSlot:
    """A lane's place in the batch. `token` is what it feeds to the next step, and `outcome` what came of the last."""

    prompt_length: int
    factors: Factors
    token: torch.Tensor
    outcome: torch.Tensor | Exception | None = None


class SharedStep:
    """Lanes take turns, so the first to ask for logits takes the step for all. `base` is changed in place."""

    def __init__(self, base: Any, cache_name: str, prompts: dict[BatchSlot, list[KeysAndValues]]) -> None:
        group_queries(base)
        tune_linear_layers(base)
        self._model, self._device, self._rows = base, base.device, list(prompts)
        self._adapters = RowAdapters(base, [row.factors for row in prompts])
        self._cache, self._cache_name = BatchCache(prompts), cache_name
        self._takes_positions = "position_ids" in inspect.signature(base.forward).parameters
        self._steps, self._took_s = 0, 0.0

    def logits(self, row: BatchSlot) -> tuple[torch.Tensor, float]:
        """The row's raw logits, and the seconds that went into them on another lane's turn."""
        earlier_s = self._took_s
        if row.outcome is None:
            earlier_s, began = 0.0, perf_counter()
            self.advance(apart_on_failure=len(self._rows) > 1)
            self._took_s = perf_counter() - began
        outcome, row.outcome = row.outcome, None
        if isinstance(outcome, Exception):
            raise outcome
        assert outcome is not None
        return outcome, earlier_s

    def leave(self, row: BatchSlot) -> None:
        self._rows.remove(row)

    def advance(self, *, apart_on_failure: bool) -> None:
        """If the cache cannot grow, that raises in one lane only, and the next lane tries again without it."""
        self._cache.fit(list(self._rows), self._steps, max(row.prompt_length for row in self._rows) + self._steps)
        outcomes = self._attempt(slice(None))
        if isinstance(outcomes[0], Exception):
            if not apart_on_failure:
                raise outcomes[0]
            # The traceback holds the failed step's memory.
            del outcomes
            outcomes = [self._attempt(slice(number, number + 1))[0] for number in range(len(self._rows))]
        for row, outcome in zip(self._rows, outcomes, strict=True):
            row.outcome = outcome
        self._steps += 1

    def _attempt(self, which: slice) -> list[torch.Tensor | Exception]:
        try:
            return list(self._forward(which).split(1))
        except Exception as error:
            return [error]

    @torch.inference_mode()
    def _forward(self, which: slice) -> torch.Tensor:
        rows = self._rows[which]
        lengths = [row.prompt_length + self._steps for row in rows]
        width, positions = max(lengths), torch.tensor(lengths, device=self._device)[:, None]
        self._cache.show(which, width)
        self._adapters.assign([row.factors for row in rows])
        logits: torch.Tensor = self._model(
            input_ids=torch.stack([row.token for row in rows]),
            attention_mask=(torch.arange(width, -1, -1, device=self._device) <= positions).long(),
            use_cache=True,
            return_dict=True,
            **{self._cache_name: self._cache} | ({"position_ids": positions} if self._takes_positions else {}),
        ).logits[:, -1]
        # Reading a value waits for the device, so that the whole step is on the shared clock.
        logits[0, 0].item()
        return logits.float()

"""One step of a batch, from its tokens to the next and their probes, on buffers that never move or change shape."""

import inspect
from dataclasses import dataclass
from typing import Any

import torch

from workbench.checkpoints.adapters import base_of
from workbench.engines.local import probes
from workbench.engines.local.fast.attention import group_queries
from workbench.engines.local.fast.cache import KeysAndValues, gather_cache
from workbench.engines.local.fast.lora import Factors, RowAdapters
from workbench.engines.local.stepper import Penalties, Stepper

# The fewest columns that a batch has free. A CPU pays for each in every step; a GPU pays for a change of shape.
BUCKET = {"cpu": 64, "gpu": 512}
_NOT_FORCED = -1


class BatchModel:
    """`model` has modules of its own, which are changed in place."""

    def __init__(self, model: Any, cache_name: str, factors: list[Factors], hard_window: float) -> None:
        self.base, self.cache_name, self.hard_window = base_of(model), cache_name, hard_window
        self.adapters = RowAdapters(self.base, factors)
        self.takes_positions = "position_ids" in inspect.signature(self.base.forward).parameters
        self.device, self.vocabulary_size = self.base.device, len(self.base.get_output_embeddings().weight)
        group_queries(self.base)


@dataclass(eq=False)
class Row:
    """A lane in a batch. `states` has every token of `ids` but the last, and `forced` starts at the reply."""

    stepper: Stepper
    factors: Factors
    ids: list[int]
    states: list[KeysAndValues]
    forced: list[int]
    limit: int
    _drawn: tuple[int, torch.Tensor] | None = None

    @property
    def made(self) -> int:
        return len(self.ids) - self.stepper.prompt_length

    @property
    def samples(self) -> bool:
        return self.stepper.samples and self.made >= len(self.forced)

    def noise(self, like: torch.Tensor) -> torch.Tensor:
        """As `multinomial` draws it, so that a seed gives what it gives in `generate`. A step taken again reuses it."""
        if not self._drawn or self._drawn[0] != self.made:
            self._drawn = self.made, torch.empty_like(like).exponential_(generator=self.stepper.random)
        return self._drawn[1]


class FixedStep:
    """Each row has one slot for as long as this lives. `compute` is what a CUDA graph would hold."""

    def __init__(self, model: BatchModel, rows: list[Row]) -> None:
        self._model, self.rows, device = model, rows, model.device
        lengths = [len(row.ids) - 1 for row in rows]
        bucket = max(BUCKET["cpu" if device.type == "cpu" else "gpu"], max(lengths) // 4)
        self.steps_left = int(min(bucket, max(row.limit - row.made for row in rows), model.hard_window - max(lengths)))
        width, starts = max(lengths) + self.steps_left, [max(lengths) - length for length in lengths]

        self._column = torch.tensor([max(lengths)], device=device)
        self._columns = torch.arange(width, device=device)
        self._starts = torch.tensor(starts, device=device)[:, None]
        self._reply_starts = self._starts + torch.tensor([[row.stepper.prompt_length] for row in rows], device=device)
        # A row's spare columns repeat its first token, which a repetition penalty counts only once.
        ids = [
            ([row.ids[0]] * start + row.ids + [row.ids[0]] * self.steps_left)
            for row, start in zip(rows, starts, strict=True)
        ]
        self._ids = torch.tensor(ids, device=device)
        ahead = [(row.forced[row.made :] + [_NOT_FORCED] * self.steps_left)[: self.steps_left] for row in rows]
        self._forced = torch.tensor([[_NOT_FORCED] * max(lengths) + each for each in ahead], device=device)
        self._is_live = torch.ones_like(self._starts)
        self._noise = {row: torch.ones(model.vocabulary_size, device=device) for row in rows if row.stepper.samples}
        self._cache = gather_cache([row.states for row in rows], lengths, width, self._column)
        self.logits = torch.empty(0)

    def vacate(self, row: Row) -> None:
        """Its slot goes on with token 0 at position 0, which no table is too short for."""
        self._is_live[self.rows.index(row)] = 0

    def take(self, live: list[Row]) -> list[list[float]]:
        """For each slot: its token, whether it had something to sample from, and the probes' summary."""
        for row in (each for each in live if each.samples):
            self._noise[row].copy_(row.noise(self._noise[row]))
        self._model.adapters.assign([row.factors for row in self.rows])
        summaries: list[list[float]] = self.compute().tolist()
        self.steps_left -= 1
        return summaries

    @torch.inference_mode()
    def compute(self) -> torch.Tensor:
        model, column = self._model, self._column
        is_own = (self._columns >= self._starts) & (self._columns <= column)
        positions = {"position_ids": (column - self._starts) * self._is_live} if model.takes_positions else {}
        self.logits = (
            model.base(
                input_ids=self._ids.index_select(1, column) * self._is_live,
                attention_mask=is_own.long(),
                use_cache=True,
                return_dict=True,
                **{model.cache_name: self._cache} | positions,
            )
            .logits[:, -1]
            .float()
        )
        scores = self._scores(is_own & (self._columns >= self._reply_starts))
        forced = self._forced.index_select(1, column)
        tokens = torch.where(forced == _NOT_FORCED, scores.argmax(-1, keepdim=True), forced)
        can_sample = ~scores.amax(-1, keepdim=True).isnan() & self.logits.amax(-1, keepdim=True).isfinite()
        summaries = torch.cat([tokens, can_sample, probes.summarise(self.logits, tokens)], dim=1)
        self._ids.index_copy_(1, column + 1, tokens)
        column.add_(1)
        return summaries

    def _scores(self, is_reply: torch.Tensor) -> torch.Tensor:
        """Each row's token is the largest of these."""
        scores = self.logits.clone()
        for slot, row in enumerate(self.rows):
            if not row.stepper.processors and row not in self._noise:
                continue
            ids, own = self._ids[slot : slot + 1, :-1], scores[slot : slot + 1]
            for each in row.stepper.processors:
                own = each.apply(ids, is_reply[slot : slot + 1], own) if isinstance(each, Penalties) else each(ids, own)
            scores[slot : slot + 1] = own.softmax(-1) / self._noise[row] if row in self._noise else own
        return scores

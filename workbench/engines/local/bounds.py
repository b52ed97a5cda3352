"""Lookups past the end of an embedding, caught beforehand: on CUDA one of them ruins the process."""

from dataclasses import dataclass
from typing import Any

import torch

from workbench.engines.local.prompts import Batch
from workbench.errors import WorkbenchError

# OPT and BART keep two spare rows in front of their positions.
_SPARE_POSITIONS = 2


@dataclass(frozen=True)
class Bounds:
    embedding_rows: int
    positions: int | None
    prompt_length: int
    highest_prompt_id: int

    def check_step(self, index: int) -> None:
        if self.highest_prompt_id >= self.embedding_rows:
            raise WorkbenchError(
                f"The prompt holds token {self.highest_prompt_id}, but the model's embedding has only "
                f"{self.embedding_rows:,} rows. Set `tokenizer` to the one that the model was trained with."
            )
        if self.positions is not None and self.prompt_length + index > self.positions:
            raise WorkbenchError(
                f"The prompt's {self.prompt_length:,} tokens and {index:,} new ones pass the model's context "
                f"window of {self.positions:,} positions. Shorten the prompt or lower `max_new_tokens`."
            )


def find_bounds(model: Any, batch: Batch) -> Bounds:
    words = model.get_input_embeddings()
    window = getattr(model.config.get_text_config(), "max_position_embeddings", None) or 0
    tables = (module for module in model.modules() if isinstance(module, torch.nn.Embedding))
    learned = any(
        table.weight is not words.weight and 0 <= table.num_embeddings - window <= _SPARE_POSITIONS for table in tables
    )
    return Bounds(len(words.weight), window if learned else None, len(batch.rows[0]), max(map(max, batch.rows)))

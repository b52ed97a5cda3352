"""Where a model's embeddings end. A lookup past that crashes, and on CUDA it ruins the process."""

import math
from dataclasses import dataclass
from typing import Any

import torch

from workbench.engines.local.prompt_ids import Batch
from workbench.schema.errors import WorkbenchError

# OPT and BART keep two spare rows in front of their positions.
_SPARE_POSITIONS = 2


@dataclass(frozen=True)
class ModelLimits:
    """Past a hard window a model crashes. Past any other it runs on, untrained for it."""

    embedding_rows: int
    window: int | None
    window_is_hard: bool
    prompt_length: int
    highest_prompt_id: int

    @property
    def hard_window(self) -> float:
        return (self.window or 0) if self.window_is_hard else math.inf

    def check_prompt(self) -> None:
        if self.highest_prompt_id >= self.embedding_rows:
            raise WorkbenchError(
                f"The prompt holds token {self.highest_prompt_id}, but the model's embedding has only "
                f"{self.embedding_rows:,} rows. Set `tokenizer` to the one that the model was trained with."
            )

    def allows(self, index: int) -> bool:
        return self.prompt_length + index <= self.hard_window


def find_limits(model: Any, batch: Batch, virtual_tokens: int) -> ModelLimits:
    words, config = model.get_input_embeddings(), model.config.get_text_config()
    window = getattr(config, "max_position_embeddings", None) or getattr(config, "max_seq_len", None) or 0
    tables = [each.weight for each in model.modules() if isinstance(each, torch.nn.Embedding) and each is not words]
    # GPT-J, CodeGen and CTRL keep fixed positions in a table too, and MPT builds its bias to one length.
    tables += [table for name, table in model.named_buffers() if name.endswith(("embed_positions", "pos_encoding"))]
    hard = config.model_type == "mpt" or any(0 <= len(table) - window <= _SPARE_POSITIONS for table in tables)
    window = window if hard else _stretched(window, getattr(config, "rope_parameters", None) or {})
    return ModelLimits(
        len(words.weight), window or None, hard, len(batch.rows[0]) + virtual_tokens, max(map(max, batch.rows))
    )


def _stretched(window: int, rope: dict[str, Any]) -> int:
    """Some configs give the window from before RoPE scaling."""
    if rope.get("rope_type") not in ("yarn", "linear", "dynamic"):
        return window
    return max(window, int((rope.get("original_max_position_embeddings") or window) * (rope.get("factor") or 1)))

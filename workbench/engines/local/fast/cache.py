"""The keys and values of a batch, in one fixed buffer a layer.

Rows are padded on the left, so that every lane writes a step to the same column. Padding is always zeros: a masked
column still enters the product, where a leftover NaN would poison its row.
"""

from typing import Any

import torch
from transformers.cache_utils import Cache, DynamicLayer

KeysAndValues = tuple[torch.Tensor, torch.Tensor]


def gather_cache(rows: list[list[KeysAndValues]], lengths: list[int], width: int, column: torch.Tensor) -> Cache:
    """Moves each row's layers into new buffers, and leaves views of those in their place.

    It goes layer by layer, so it needs little memory, and every row is whole if it fails half-way.
    """
    layers: list[Any] = []
    for number in range(len(rows[0])):
        keys, values = (_padded([row[number][part] for row in rows], lengths, width) for part in (0, 1))
        for slot, (row, length) in enumerate(zip(rows, lengths, strict=True)):
            own = slice(slot, slot + 1), slice(None), slice(max(lengths) - length, None)
            row[number] = keys[own], values[own]
        layers.append(_FixedLayer(keys, values, column))
    return Cache(layers=layers)


def _padded(rows: list[torch.Tensor], lengths: list[int], width: int) -> torch.Tensor:
    _, heads, _, size = rows[0].shape
    buffer, end = rows[0].new_zeros(len(rows), heads, width, size), max(lengths)
    for target, row, length in zip(buffer, rows, lengths, strict=True):
        target[:, end - length : end] = row[0, :, :length]
    return buffer


class _FixedLayer(DynamicLayer):
    """It writes at `column` and never advances by itself, so a step that failed can be taken again."""

    # transformers then builds its masks without reading a value.
    is_compileable = True

    def __init__(self, keys: torch.Tensor, values: torch.Tensor, column: torch.Tensor) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.is_initialized, self._keys, self._values, self._column = True, keys, values, column

    def update(self, key_states: torch.Tensor, value_states: torch.Tensor, *_: Any, **__: Any) -> KeysAndValues:
        self._keys.index_copy_(2, self._column, key_states)
        self._values.index_copy_(2, self._column, value_states)
        return self._keys, self._values

    def get_seq_length(self) -> Any:
        return self._column[0]

    def get_mask_sizes(self, *_: Any) -> tuple[int, int]:
        return self._keys.shape[2], 0

"""A lane's tensors with its adapters' updates, read a few rows at a time."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import torch

from workbench.checkpoints.tensors import row_starts

_EVERY_ROW = slice(None)


@dataclass(frozen=True)
class SavedTensor:
    shape: list[int]
    stored_as: str
    rows: Callable[[slice], torch.Tensor]
    from_adapter: bool = False
    # Of a quantized matrix with an even grid, the typical distance between two neighbouring values.
    step: Callable[[], float] = float


@dataclass(frozen=True)
class Lora:
    """The update is `left @ right`. DoRA then gives each row the length in `magnitude`."""

    left: torch.Tensor
    right: torch.Tensor
    magnitude: torch.Tensor | None


@dataclass(frozen=True)
class LaneWeights:
    """By the model's own names, whatever the file calls them."""

    tensors: dict[str, SavedTensor]
    loras: dict[str, list[Lora]]
    # Though none of their keys may match.
    has_adapters: bool = False
    # What a norm adds to its weights before it multiplies by them.
    norm_offset: int = 0
    # Factors on each row and on each column of these tensors.
    row_scales: dict[str, torch.Tensor] = field(default_factory=dict)
    column_scales: dict[str, torch.Tensor] = field(default_factory=dict)

    def read(self, name: str, rows: slice = _EVERY_ROW) -> torch.Tensor:
        base = self._scaled(self.tensors[name].rows(rows).float(), name, rows)
        return base if (update := self.update(name, rows)) is None else base + update

    def update(self, name: str, rows: slice = _EVERY_ROW) -> torch.Tensor | None:
        total = None
        for lora in self.loras.get(name, ()):
            update = lora.left[rows] @ lora.right
            if lora.magnitude is not None:
                base = self.tensors[name].rows(rows).float()
                update = torch.nn.functional.normalize(base + update, dim=1) * lora.magnitude[rows, None] - base
            total = update if total is None else total + update
        return None if total is None else self._scaled(total, name, rows)

    def are_tied(self, one: str, other: str) -> bool:
        """A LoRA on either tensor parts them."""
        return self.tensors[one] is self.tensors[other] and (one == other or not self.loras.keys() & {one, other})

    def _scaled(self, values: torch.Tensor, name: str, rows: slice) -> torch.Tensor:
        if name in self.column_scales:
            values = values * self.column_scales[name]
        if name in self.row_scales:
            values = values * self.row_scales[name][rows].view(-1, *[1] * (values.dim() - 1))
        return values


def text_model_name(name: str) -> str:
    """The language model's tensors have one name, with or without a vision tower around them."""
    return name.replace("language_model.", "")


def row_slices(name: str, good: LaneWeights, bad: LaneWeights) -> Iterator[slice]:
    shape = min(good.tensors[name].shape, bad.tensors[name].shape)
    starts = row_starts(shape)
    return (slice(start, min(start + starts.step, shape[0])) for start in starts)


def as_rows(values: torch.Tensor) -> torch.Tensor:
    return values.reshape(len(values), -1).nan_to_num(0, 0, 0)

"""The tensors that together hold one quantized matrix."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch
from safetensors import safe_open

from workbench.checkpoints.tensors import tensor_names


@dataclass(frozen=True)
class PackedMatrix:
    shape: list[int]
    stored_as: str
    unpack: Callable[[], torch.Tensor]
    # The tensor that holds the distances between neighbouring values, where those are even.
    steps: str | None = None


class StoredTensors:
    """A matrix and its scales may lie in different shards."""

    def __init__(self, files: list[Path]) -> None:
        self.homes = {name: file for file in files for name in tensor_names([file])}

    def modules_with(self, part: str) -> list[str]:
        return [name.removesuffix(f".{part}") for name in self.homes if name.endswith(f".{part}")]

    def shape(self, name: str) -> list[int]:
        with safe_open(self.homes[name], "pt") as opened:
            shape: list[int] = opened.get_slice(name).get_shape()
            return shape

    def read(self, name: str) -> torch.Tensor:
        with safe_open(self.homes[name], "pt") as opened:
            values: torch.Tensor = opened.get_tensor(name)
            return values

    def parts_of(self, owner: str) -> dict[str, torch.Tensor]:
        return {name[len(owner) + 1 :]: self.read(name) for name in self.homes if name.startswith(f"{owner}.")}

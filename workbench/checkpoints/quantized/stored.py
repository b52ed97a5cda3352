"""The tensors that together hold one quantized matrix."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch
from safetensors import safe_open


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
        self.homes: dict[str, Path] = {}
        self.shapes: dict[str, list[int]] = {}
        self._by_module: dict[str, list[str]] = defaultdict(list)
        for file in (each for each in files if each.suffix == ".safetensors"):
            with safe_open(file, "pt") as opened:
                for name in opened.keys():  # noqa: SIM118 (not a dict)
                    self.homes[name], self.shapes[name] = file, opened.get_slice(name).get_shape()
                    self._by_module[name.rpartition(".")[0]].append(name)

    def modules_with(self, part: str) -> list[str]:
        return [name.removesuffix(f".{part}") for name in self.homes if name.endswith(f".{part}")]

    def read(self, name: str) -> torch.Tensor:
        with safe_open(self.homes[name], "pt") as opened:
            values: torch.Tensor = opened.get_tensor(name)
            return values

    def parts_of(self, module: str) -> dict[str, torch.Tensor]:
        return {name[len(module) + 1 :]: self.read(name) for name in self._by_module[module]}

"""LoRA on some rows of a batch. An adapter never touches another row, not even times zero, which would pass NaN on."""

from collections.abc import Hashable
from itertools import groupby
from typing import Any

import torch
from peft.tuners import lora
from torch.nn.functional import linear

from workbench.checkpoints.adapters import base_of

# For each adapted module's name: A, B, B's bias and the scale of every active adapter.
Factors = dict[str, list[tuple[torch.Tensor, torch.Tensor, torch.Tensor | None, float]]]


def factors_of(model: Any) -> Factors:
    return {name: _active_factors(layer) for name, layer in _lora_layers(model).items()}


def weight_identities(model: Any) -> tuple[Hashable, Hashable]:
    """What tells one base from another, and one set of adapters from another. Two configs can share weights."""
    config = base_of(model).config
    named = [(name, id(weight)) for name, weight in base_of(model).named_parameters(remove_duplicate=False)]
    base = frozenset((name.replace(".base_layer.", "."), weight) for name, weight in named if ".lora_" not in name)
    return (base, config.to_json_string(), config._attn_implementation), tuple(
        weight for name, weight in named if ".lora_" in name
    )


class RowAdapters:
    """Puts a module that adds each row's adapters in place of every adapted one. `base` is changed in place."""

    def __init__(self, base: Any, rows: list[Factors]) -> None:
        self.spans: list[tuple[slice, Factors]] = []
        for name, layer in _lora_layers(base).items():
            base.set_submodule(name, layer.base_layer)
        for name in {name for factors in rows for name in factors}:
            base.set_submodule(name, _RowLora(name, base.get_submodule(name), self))

    def assign(self, rows: list[Factors]) -> None:
        """Neighbours with the same factors are multiplied together."""
        self.spans, start = [], 0
        for _, group in groupby(rows, id):
            alike = list(group)
            self.spans.append((slice(start, start := start + len(alike)), alike[0]))


class _RowLora(torch.nn.Module):
    def __init__(self, name: str, base_layer: Any, adapters: RowAdapters) -> None:
        super().__init__()
        self._name, self.base_layer, self._adapters = name, base_layer, adapters
        # Some models look at a layer's weight to learn its dtype.
        self.weight, self.bias = base_layer.weight, base_layer.bias

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        outputs: torch.Tensor = self.base_layer(inputs)
        if len(outputs) != self._adapters.spans[-1][0].stop:
            raise ValueError(f"{self._name} does not take one row a lane")
        for rows, factors in self._adapters.spans:
            for down, up, bias, scale in factors.get(self._name, ()):
                outputs[rows].add_(linear(linear(inputs[rows].to(down.dtype), down), up, bias), alpha=scale)
        return outputs


def _lora_layers(model: Any) -> dict[str, Any]:
    return {name: each for name, each in base_of(model).named_modules() if isinstance(each, lora.Linear)}


def _active_factors(layer: Any) -> list[tuple[torch.Tensor, torch.Tensor, torch.Tensor | None, float]]:
    return [
        (layer.lora_A[name].weight, layer.lora_B[name].weight, layer.lora_B[name].bias, layer.scaling[name])
        for name in layer.active_adapters
        if name in layer.lora_A
    ]

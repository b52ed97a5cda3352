"""Matrices that llm-compressor saved, read through compressed-tensors."""

from functools import partial
from typing import Any

import torch
from compressed_tensors.compressors import BaseCompressor
from compressed_tensors.quantization import QuantizationConfig
from compressed_tensors.utils.match import match_name

from workbench.checkpoints.quantized.scheme import Scheme
from workbench.checkpoints.quantized.stored import PackedMatrix, StoredTensors


def matrices(stored: StoredTensors, scheme: Scheme) -> dict[str, PackedMatrix]:
    if not (modules := stored.modules_with("weight_scale")):
        return {}
    config = QuantizationConfig.model_validate(
        {name: value for name, value in scheme.values.items() if name in QuantizationConfig.model_fields}
    )
    found = {}
    for module in modules:
        group = _group_of(module, list(config.config_groups.values()))
        is_float, bits = group.weights.type == "float", group.weights.num_bits
        found[f"{module}.weight"] = PackedMatrix(
            _shape(stored, module),
            f"fp{bits}" if is_float else f"{bits}bit",
            partial(_unpack, stored, module, group, group.format or config.format),
            None if is_float else f"{module}.weight_scale",
        )
    return found


def _group_of(module: str, groups: list[Any]) -> Any:
    """A target that names the module wins over one that names its class."""
    by_name = (each for each in groups if any(match_name(module, target) for target in each.targets))
    by_class = (each for each in groups if any(target.isidentifier() for target in each.targets))
    return next(by_name, None) or next(by_class, groups[0])


def _shape(stored: StoredTensors, module: str) -> list[int]:
    if f"{module}.weight_shape" in stored.homes:
        return stored.read(f"{module}.weight_shape").tolist()
    if f"{module}.weight" in stored.homes:
        return stored.shapes[f"{module}.weight"]
    rows, pairs = stored.shapes[f"{module}.weight_packed"]
    return [rows, 2 * pairs]


def _unpack(stored: StoredTensors, module: str, group: Any, layout: str) -> torch.Tensor:
    parts = stored.parts_of(module)
    if group.weights.symmetric:
        # transformers then has no place for them.
        parts.pop("weight_zero_point", None)
    values: torch.Tensor = BaseCompressor.get_value_from_registry(layout).decompress(parts, group)["weight"]
    return values

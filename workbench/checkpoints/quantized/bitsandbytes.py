"""Matrices that bitsandbytes saved in 4 or 8 bits."""

from functools import partial

import torch
from bitsandbytes.functional import QuantState, dequantize_4bit

from workbench.checkpoints.quantized.stored import PackedMatrix, StoredTensors

_STATE = ".quant_state.bitsandbytes__"


def matrices(stored: StoredTensors) -> dict[str, PackedMatrix]:
    found = {
        f"{module}.weight": PackedMatrix(stored.shapes[f"{module}.weight"], "int8", partial(_of_8_bits, stored, module))
        for module in stored.modules_with("SCB")
    }
    for name, _, kind in (each.partition(_STATE) for each in stored.homes if _STATE in each):
        found[name] = PackedMatrix(list(_state(stored, name).shape), kind, partial(_of_4_bits, stored, name))
    return found


def _of_8_bits(stored: StoredTensors, module: str) -> torch.Tensor:
    return stored.read(f"{module}.weight") * stored.read(f"{module}.SCB")[:, None] / 127


def _of_4_bits(stored: StoredTensors, name: str) -> torch.Tensor:
    state = _state(stored, name)
    state.dtype = torch.float32
    values: torch.Tensor = dequantize_4bit(stored.read(name).view(torch.uint8), state)
    return values


def _state(stored: StoredTensors, name: str) -> QuantState:
    packed = {f"quant_state.{kind}": each for kind, each in stored.parts_of(f"{name}.quant_state").items()}
    return QuantState.from_dict(stored.parts_of(name) | packed, torch.device("cpu"))

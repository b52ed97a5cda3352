"""What a LoRA's file adds to a lane's weights, or puts in their place."""

import copy
import warnings
from functools import partial
from typing import Any

import torch
from peft import get_peft_model
from peft.tuners.lora.layer import ParamWrapper

from workbench.checkpoints.adapters import LORA_FACTORS, PEFT_PREFIX, adapter_weights, peft_config
from workbench.checkpoints.diff.experts import matrices_of
from workbench.checkpoints.diff.tensors import LaneWeights, Lora, SavedTensor, text_model_name
from workbench.checkpoints.finding import Checkpoint
from workbench.schema.errors import WorkbenchError

_TOKEN_ROWS = ".token_adapter.trainable_tokens_delta"


def add_adapter(weights: LaneWeights, adapter: Checkpoint, skeleton: Any) -> None:
    config = peft_config(adapter)
    if config.peft_type != "LORA" or config.init_lora_weights not in (True, False, "gaussian"):
        raise WorkbenchError(f"{adapter.name} is not a plain LoRA")
    with torch.device("meta"), warnings.catch_warnings(action="ignore"):
        model: Any = get_peft_model(copy.deepcopy(skeleton).float(), config)
    saved = {name: each.float() for name, each in adapter_weights(adapter).items()}
    for key, values in saved.items():
        if (name := _own_name(key)) in weights.tensors:
            stored_as = weights.tensors[name].stored_as
            weights.tensors[name] = SavedTensor(list(values.shape), stored_as, values.__getitem__, from_adapter=True)
    for key, module in model.named_modules():
        if key + _TOKEN_ROWS in saved:
            tokens = module.token_adapter.token_indices["default"]
            _replace_rows(weights, _own_name(f"{key}.weight"), tokens, saved[key + _TOKEN_ROWS])
        for down, up in LORA_FACTORS:
            if key + down not in saved or key + up not in saved or "default" not in getattr(module, "scaling", ()):
                continue
            name = _own_name(f"{key}.{getattr(module, 'parameter_name', 'weight')}")
            if isinstance(module, ParamWrapper) and module.num_experts > 1:
                _add_to_experts(weights, name, module, saved[key + down], saved[key + up])
                continue
            left, right = saved[key + up] * module.scaling["default"], saved[key + down]
            magnitude = saved.get(f"{key}.lora_magnitude_vector")
            is_turned = module.fan_in_fan_out or "embedding" in down
            if name not in weights.tensors or left.dim() != 2 or (is_turned and magnitude is not None):
                raise WorkbenchError(f"the update of {adapter.name} to {name} is not a plain product")
            lora = Lora(right.T, left.T, None) if is_turned else Lora(left, right, magnitude)
            weights.loras.setdefault(name, []).append(lora)


def _own_name(key: str) -> str:
    return text_model_name(key.removeprefix(PEFT_PREFIX).replace(".base_layer", "").replace(".token_adapter.w", ".w"))


def _replace_rows(weights: LaneWeights, name: str, tokens: list[int], values: torch.Tensor) -> None:
    """peft gives them to a tied head too."""
    old = weights.tensors[name]
    new = SavedTensor(old.shape, old.stored_as, partial(_with_rows, old, tokens, values), from_adapter=True)
    weights.tensors.update({each: new for each, tensor in weights.tensors.items() if tensor is old})


def _with_rows(tensor: SavedTensor, tokens: list[int], values: torch.Tensor, wanted: slice) -> torch.Tensor:
    rows, numbers = tensor.rows(wanted).clone(), range(*wanted.indices(tensor.shape[0]))
    for token, row in zip(tokens, values, strict=True):
        if token in numbers:
            rows[token - numbers.start] = row
    return rows


def _add_to_experts(weights: LaneWeights, fused: str, module: Any, down: torch.Tensor, up: torch.Tensor) -> None:
    module.lora_A["default"].weight, module.lora_B["default"].weight = map(torch.nn.Parameter, (down, up))
    lefts, rights, scale = module.get_delta_factors("default")
    if not (matrices := matrices_of(fused, weights)):
        raise WorkbenchError(f"the experts in {fused} are stored in an unknown way")
    for name, place in matrices.items():
        left = lefts[place.expert].detach().chunk(place.parts)[place.part] * scale
        weights.loras.setdefault(name, []).append(Lora(left, rights[place.expert].detach(), None))

"""New modules over the same weights.

Modules keep state between steps (dynamic RoPE, recurrent layers) and adapters rewrite them, so each user of a model
needs its own.
"""

import copy
from collections import OrderedDict
from itertools import chain
from typing import Any

import torch
from accelerate import init_empty_weights
from peft.tuners.lora.layer import ParamWrapper

from workbench.checkpoints.placement import has_plain_weights, offload_stores

_UNCHANGING = (type(None), bool, int, float, str)
_CONTAINERS = (OrderedDict, dict, set)


def clone_sharing_weights(model: Any) -> Any:
    """`deepcopy` alone takes as long as several tokens, most of it on each module's empty tables of hooks."""
    modules = list(model.modules())
    tensors = chain.from_iterable((*each._parameters.values(), *each._buffers.values()) for each in modules)
    copies: dict[int, Any] = {id(each): each for each in (*tensors, *offload_stores(model))}
    if getattr(model, "hf_quantizer", None):
        # A quantized layer repacks its weights on first use, so it must stay one with them.
        copies |= {id(each): each for each in modules if not each._modules and _holds_weights(each)}
        # `state_dict()`, which peft calls, makes bitsandbytes unpack them on a CPU and mix up their scales.
        for each in modules:
            if hasattr(each, "support_avx512bf16_for_cpu"):
                each._save_to_state_dict = lambda *_: None
    modules = [each for each in modules if id(each) not in copies]
    copies |= {id(each): object.__new__(type(each)) for each in modules}
    for module in modules:
        vars(copies[id(module)]).update({name: _copied(value, copies) for name, value in vars(module).items()})
    return copies[id(model)]


def clone_for_steps(model: Any) -> Any:
    """Its modules find their parts without `Module.__getattr__`, a thousand slow calls a step."""
    own = clone_sharing_weights(model)
    # Offloading, quantized layers and a LoRA on experts swap weights without telling the module.
    is_steady = has_plain_weights(model) and not any(isinstance(each, ParamWrapper) for each in own.modules())
    for module in own.modules() if is_steady else ():
        vars(module).update(module._modules | module._parameters)
    return own


def _holds_weights(module: Any) -> bool:
    saved_buffers = module._buffers.keys() - module._non_persistent_buffers_set
    return bool(saved_buffers) or any(each is not None for each in module._parameters.values())


def _copied(value: Any, copies: dict[int, Any]) -> Any:
    if type(value) in _UNCHANGING:
        return value
    if type(value) in _CONTAINERS and not value:
        return type(value)()
    if type(value) is dict and all(each is None or id(each) in copies for each in value.values()):
        return {name: copies.get(id(each)) for name, each in value.items()}
    try:
        return copy.deepcopy(value, copies)
    except (TypeError, RuntimeError, copy.Error):
        # A kernel's handle or a lock.
        return value


def reconfigured(model: Any, config: Any, attention: str | None) -> Any | None:
    """The same weights under another config, with no copy. `None` where they do not fit it, or are packed or spread."""
    if not has_plain_weights(model) or hasattr(model.base_model, "_rescale_layers"):
        return None
    with init_empty_weights(include_buffers=False):
        other = type(model)._from_config(
            config, dtype=model.dtype, attn_implementation=attention or model.config._attn_implementation
        )
    weights = model.state_dict(keep_vars=True)
    same_tying = len({getattr(each, "tie_word_embeddings", None) for each in (config, model.config)}) == 1
    if not same_tying or _shapes(other.state_dict()) != _shapes(weights):
        return None
    other.load_state_dict(weights, assign=True)
    other.generation_config = model.generation_config
    return other.to(model.device).eval()


def _shapes(weights: dict[str, torch.Tensor]) -> dict[str, torch.Size]:
    return {name: each.shape for name, each in weights.items()}

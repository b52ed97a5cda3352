"""Where weights lie when one device cannot hold them: on several GPUs, then in the host's memory, then on disk."""

import shutil
import tempfile
import weakref
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from accelerate import dispatch_model, infer_auto_device_map

from workbench.checkpoints import hardware
from workbench.checkpoints.adapters import base_of
from workbench.checkpoints.cache_folder import cache_folder

# A `device_map` for transformers.
SPREAD = "auto"
# The rest of a device's memory is left for the cache and the activations.
WEIGHTS_SHARE = 0.9


def room() -> dict[int | str, int]:
    """A `max_memory` for accelerate, which knows a GPU by its number."""
    places: dict[int | str, str] = {**dict(enumerate(hardware.gpus())), "cpu": "cpu"}
    return {key: int(hardware.free_bytes(device) * WEIGHTS_SHARE) for key, device in places.items()}


class OffloadFolder:
    """For weights that cannot be read from the checkpoint as they are. It goes with the last model that holds it."""

    def __init__(self) -> None:
        cache_folder("offload").mkdir(parents=True, exist_ok=True)
        self.path = tempfile.mkdtemp(dir=cache_folder("offload"))
        weakref.finalize(self, shutil.rmtree, self.path, ignore_errors=True)


def spread(whole: Any) -> None:
    """For a model that was put together in the host's memory, with its adapters."""
    model = base_of(whole)
    model.offload_folder, layers = OffloadFolder(), list(model._no_split_modules or ())
    places = infer_auto_device_map(model, room(), no_split_module_classes=layers)
    # A layer is fetched whole, since some adapters read their base layer's weight without calling it.
    dispatch_model(
        model,
        places,
        offload_dir=model.offload_folder.path,
        skip_keys=model._skip_keys_device_placement,
        preload_module_classes=layers,
    )
    if virtual_tokens := getattr(whole, "prompt_encoder", None):
        virtual_tokens.to(input_device(model))


def is_in_one_place(model: Any) -> bool:
    return len({weight.device for weight in model.parameters()}) == 1 and model.device.type != "meta"


def has_plain_weights(model: Any) -> bool:
    """Neither quantized, nor spread or offloaded."""
    return is_in_one_place(model) and not getattr(model, "hf_quantizer", None)


def input_device(model: Any) -> torch.device:
    """An offloaded weight has no device until its module runs."""
    if model.device.type != "meta":
        device: torch.device = model.device
        return device
    return torch.device(next(_offloading(model))[1].execution_device)


def bytes_by_place(model: Any) -> dict[str, int]:
    places, held = getattr(model, "hf_device_map", {}), Counter[str]()
    for name, weight in model.named_parameters():
        mapped = (to for key, to in places.items() if not key or f"{name}.".startswith(f"{key}."))
        held[str(next(mapped) if weight.is_meta else weight.device)] += weight.nbytes
    return dict(held)


def offload_stores(model: Any) -> list[object]:
    """What holds the offloaded weights, which every copy of the modules shares."""
    hooks = [hook for _, hook in _offloading(model)]
    folders = [vars(each)["offload_folder"] for each in model.modules() if "offload_folder" in vars(each)]
    return [*folders, *(hook.weights_map for hook in hooks), *(hook.tied_params_map for hook in hooks)]


@contextmanager
def as_if_loaded(model: Any) -> Iterator[None]:
    """peft puts a LoRA's factors where the base weight is, and rewrites the files of a model that it sees offloaded.

    So it is shown stand-ins that take no memory, on the device where each layer runs.
    """
    places = vars(model).pop("hf_device_map", None)
    absent = [
        (module, name, weight, hook.execution_device)
        for module, hook in _offloading(model)
        for name, weight in module.named_parameters(recurse=False)
    ]
    for module, name, weight, device in absent:
        stand_in = torch.zeros((), dtype=weight.dtype, device=device).expand(weight.shape)
        setattr(module, name, torch.nn.Parameter(stand_in, requires_grad=False))
    yield
    for module, name, weight, _ in absent:
        setattr(module, name, weight)
    vars(model).update({} if places is None else {"hf_device_map": places})


def _offloading(model: Any) -> Iterator[tuple[Any, Any]]:
    for module in model.modules():
        hook = vars(module).get("_hf_hook")
        yield from ((module, each) for each in getattr(hook, "hooks", [hook]) if getattr(each, "offload", False))

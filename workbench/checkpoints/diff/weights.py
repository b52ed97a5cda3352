"""A lane's weights with its adapters added, read from the files a few rows at a time."""

import copy
import inspect
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import torch
from peft import get_peft_model

from workbench.checkpoints.adapters import LORA_FACTORS, PEFT_PREFIX, adapter_weights, peft_config
from workbench.checkpoints.audit.auditor import saved_model
from workbench.checkpoints.audit.skeleton import is_silent_at_zero, model_names, vocabulary_modules
from workbench.checkpoints.finding import ADAPTER_WEIGHTS, Checkpoint
from workbench.checkpoints.loader import Loader
from workbench.checkpoints.models import empty_model
from workbench.checkpoints.quantized.matrices import packed_matrices
from workbench.checkpoints.quantized.scheme import Scheme
from workbench.checkpoints.quantized.stored import StoredTensors
from workbench.checkpoints.tensors import readers_of
from workbench.schema.errors import WorkbenchError
from workbench.schema.settings import Settings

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
class _Lora:
    """The update is `left @ right`. DoRA then gives each row the length in `magnitude`."""

    left: torch.Tensor
    right: torch.Tensor
    magnitude: torch.Tensor | None


@dataclass(frozen=True)
class LaneWeights:
    """By the model's own names, whatever the file calls them."""

    tensors: dict[str, SavedTensor]
    loras: dict[str, list[_Lora]]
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

    def _scaled(self, values: torch.Tensor, name: str, rows: slice) -> torch.Tensor:
        if name in self.column_scales:
            values = values * self.column_scales[name]
        if name in self.row_scales:
            values = values * self.row_scales[name][rows].view(-1, *[1] * (values.dim() - 1))
        return values


def text_model_name(name: str) -> str:
    """The language model's tensors have one name, with or without a vision tower around them."""
    return name.replace("language_model.", "")


def lane_weights(settings: Settings, loader: Loader) -> LaneWeights:
    """Raises `WorkbenchError` where the files do not hold plain values."""
    checkpoint, options = loader.checkpoint(settings), loader.options(settings)
    files, stats, skeleton = saved_model(checkpoint, options, loader)
    model = empty_model(options.config_of(checkpoint), options) if skeleton.scheme else skeleton.model
    packed = _packed(checkpoint, files, skeleton.scheme, model) if skeleton.scheme else {}
    if checkpoint.gguf:
        readers = checkpoint.gguf.readers(options.config_of(checkpoint))
    else:
        readers = {name: reader for file in files for name, reader in readers_of(file).items()}
    parameters, tensors = dict(model.named_parameters(remove_duplicate=False)), {}
    for saved, name in model_names(model, (readers.keys() & stats.keys()) | packed.keys()).items():
        each = packed.get(saved) or SavedTensor(stats[saved].shape, stats[saved].stored_as, readers[saved])
        if name in parameters and each.shape:
            # Experts are fused as they load, so each keeps the name that it was saved under.
            is_expert = len(each.shape) != parameters[name].dim()
            tensors[text_model_name(saved if is_expert else name)] = each
    embedding, head = (text_model_name(f"{name}.weight") for name in vocabulary_modules(model))
    is_tied = getattr(model.config.get_text_config(), "tie_word_embeddings", False)
    if is_tied and embedding in tensors:
        tensors.setdefault(head, tensors[embedding])
    norm = next((each for each in reversed([*model.modules()]) if type(each).__name__.endswith("RMSNorm")), None)
    adds_one = hasattr(norm, "weight") and not is_silent_at_zero(norm)
    weights = LaneWeights(tensors, {}, bool(settings.adapters), norm_offset=int(adds_one))
    for adapter in loader.adapters(settings):
        adapter.weights(ADAPTER_WEIGHTS, loader.on_progress)
        _add_adapter(weights, adapter, model)
    return weights


def _packed(checkpoint: Checkpoint, files: list[Path], scheme: Scheme, model: Any) -> dict[str, SavedTensor]:
    if scheme.values.get("transform_config"):
        raise WorkbenchError(f"{checkpoint.name} was rotated before it was quantized")
    stored = StoredTensors(files)
    # Quantizers transpose the matrices of GPT-2's kind of layer.
    if hasattr(inspect.getmodule(type(model)), "Conv1D") or not (found := packed_matrices(stored, scheme)):
        raise WorkbenchError(f"{checkpoint.name} is packed by {scheme.method}")

    # A comparison reads one matrix many times, and then goes on to the next.
    @lru_cache(maxsize=1)
    def whole(name: str) -> torch.Tensor:
        return found[name].unpack().float()

    def rows(name: str, wanted: slice) -> torch.Tensor:
        return whole(name)[wanted]

    def step(name: str | None) -> float:
        return float(stored.read(name).float().square().mean().sqrt()) if name else 0

    return {
        name: SavedTensor(each.shape, each.stored_as, partial(rows, name), step=partial(step, each.steps))
        for name, each in found.items()
    }


def _add_adapter(weights: LaneWeights, adapter: Checkpoint, skeleton: Any) -> None:
    config = peft_config(adapter)
    if config.peft_type != "LORA" or config.init_lora_weights not in (True, False, "gaussian"):
        raise WorkbenchError(f"{adapter.name} is not a plain LoRA")
    with torch.device("meta"), warnings.catch_warnings(action="ignore"):
        model: Any = get_peft_model(copy.deepcopy(skeleton), config)
    saved = {name: each.float() for name, each in adapter_weights(adapter).items()}
    for key, values in saved.items():
        name = text_model_name(key.removeprefix(PEFT_PREFIX).replace(".base_layer", ""))
        if name in weights.tensors:
            stored_as = weights.tensors[name].stored_as
            weights.tensors[name] = SavedTensor(list(values.shape), stored_as, values.__getitem__, from_adapter=True)
    for key, module in model.named_modules():
        name = text_model_name(f"{key.removeprefix(PEFT_PREFIX)}.weight")
        for down, up in LORA_FACTORS:
            if key + down in saved and key + up in saved and "default" in getattr(module, "scaling", ()):
                left, right = saved[key + up] * module.scaling["default"], saved[key + down]
                magnitude = saved.get(f"{key}.lora_magnitude_vector")
                is_turned = module.fan_in_fan_out or "embedding" in down
                if name not in weights.tensors or left.dim() != 2 or (is_turned and magnitude is not None):
                    raise WorkbenchError(f"the update of {adapter.name} to {name} is not a plain product")
                lora = _Lora(right.T, left.T, None) if is_turned else _Lora(left, right, magnitude)
                weights.loras.setdefault(name, []).append(lora)

"""From a lane's files to its weights, under the model's own names."""

import inspect
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import torch

from workbench.checkpoints.audit.auditor import saved_model
from workbench.checkpoints.audit.skeleton import is_silent_at_zero, model_names, vocabulary_modules
from workbench.checkpoints.diff.adapters import add_adapter
from workbench.checkpoints.diff.tensors import LaneWeights, SavedTensor, text_model_name
from workbench.checkpoints.finding import ADAPTER_WEIGHTS, Checkpoint
from workbench.checkpoints.loader import Loader
from workbench.checkpoints.models import empty_model
from workbench.checkpoints.quantized.matrices import packed_matrices
from workbench.checkpoints.quantized.scheme import Scheme
from workbench.checkpoints.quantized.stored import StoredTensors
from workbench.checkpoints.tensors import readers_of
from workbench.schema.errors import WorkbenchError
from workbench.schema.settings import Settings


def lane_weights(settings: Settings, loader: Loader) -> LaneWeights:
    """Raises `WorkbenchError` where the files do not hold plain values."""
    checkpoint, options = loader.checkpoint(settings), loader.options(settings)
    files, stats, skeleton = saved_model(checkpoint, options, loader)
    model = empty_model(options.config_of(checkpoint), options) if skeleton.scheme else skeleton.model
    packed = _packed(checkpoint, files, skeleton.scheme, model) if skeleton.scheme else {}
    if checkpoint.gguf:
        readers = {name: each.rows for name, each in checkpoint.gguf.tensors(options.config_of(checkpoint)).items()}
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
        add_adapter(weights, adapter, model)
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

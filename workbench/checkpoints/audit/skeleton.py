"""A model's modules without their weights, and how a checkpoint's tensors fit them."""

import copy
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import torch

from workbench.checkpoints.audit.tensor_stats import Stats
from workbench.checkpoints.finding import MODEL_WEIGHTS, Checkpoint
from workbench.checkpoints.model_class import without_weights
from workbench.checkpoints.models import LoadOptions, dtype_name, empty_model, from_pretrained
from workbench.checkpoints.progress import reporting_load, without_warnings
from workbench.checkpoints.quantized.matrices import dequantized
from workbench.checkpoints.quantized.scheme import Scheme, scheme_of
from workbench.schema.progress import OnProgress
from workbench.text.names import in_layer_order


@dataclass(frozen=True)
class Skeleton:
    """`missing` is `None` where the fit could not be worked out, as with a quantizer that is not installed."""

    model: Any
    missing: list[str] | None = None
    unused: tuple[str, ...] = ()
    misshapen: tuple[tuple[str, list[int], list[int]], ...] = ()
    scheme: Scheme | None = None

    def dtype_under(self, options: LoadOptions) -> str:
        """Where the config names no dtype, the saved weights decide."""
        return dtype_name(self.model.dtype) if options.dtype == "auto" else options.dtype


def build_skeleton(checkpoint: Checkpoint, options: LoadOptions, on_progress: OnProgress) -> Skeleton:
    """Loads onto the meta device, so that transformers' own renaming and tying decide what is missing."""
    config, report_only = options.config_of(checkpoint), {"ignore_mismatched_sizes": True, "output_loading_info": True}
    scheme, shapes = scheme_of(config), {}
    files = checkpoint.weights(MODEL_WEIGHTS, on_progress)
    try:
        if scheme and scheme.runs_dequantized:
            shapes["state_dict"] = dequantized(files, scheme, None, on_progress)
        with without_warnings(), reporting_load(f"Auditing the layout of {checkpoint.name}", on_progress):
            result = from_pretrained(
                checkpoint, config, options, device_map="meta", use_kernels=False, **report_only, **shapes
            )
    except Exception:
        return Skeleton(empty_model(config, options), scheme=scheme)
    model, report = result
    misshapen = [(name, list(saved), list(expected)) for name, saved, expected in report["mismatched_keys"]]
    return Skeleton(
        model,
        sorted(report["missing_keys"], key=in_layer_order),
        tuple(sorted(report["unexpected_keys"], key=in_layer_order)),
        tuple(sorted(misshapen, key=lambda each: in_layer_order(each[0]))),
        scheme,
    )


def vocabulary_modules(model: Any) -> tuple[str | None, str | None]:
    """The names of the embedding and of the head."""
    named = {id(module): name for name, module in model.named_modules()}
    return named.get(id(model.get_input_embeddings())), named.get(id(model.get_output_embeddings()))


def model_names(model: Any, saved: Iterable[str]) -> dict[str, str]:
    """The model's name for each saved tensor. transformers renames some as it loads, and fuses experts into one."""
    from transformers import conversion_mapping, core_model_loading

    steps: list[Any] = conversion_mapping.get_model_conversion_mapping(model)
    renamings = [each for each in steps if isinstance(each, core_model_loading.WeightRenaming)]
    converters = [each for each in steps if isinstance(each, core_model_loading.WeightConverter)]
    own, names = model.state_dict(), {}
    for name in saved:
        renamed, _ = core_model_loading.rename_source_key(name, renamings, converters, model.base_model_prefix, own)
        if found := next((each for each in (renamed, name) if each in own), None):
            names[name] = found
    return names


def is_silent_at_zero(norm: Any) -> bool:
    """Gemma's norms add one to their weights, and so are not."""
    trial = copy.deepcopy(norm).to_empty(device="cpu").float().requires_grad_(False)
    for weight in trial.parameters():
        weight.zero_()
    try:
        return not trial(torch.arange(float(len(trial.weight)))[None, None]).any()
    except (TypeError, RuntimeError, AttributeError):
        return False


def gguf_skeleton(config: Any, stats: Stats) -> Skeleton:
    model = without_weights(config, text_only=True)
    shapes = {name: list(weight.shape) for name, weight in model.named_parameters()}
    misshapen = [
        (name, stats[name].shape, shape)
        for name, shape in shapes.items()
        if name in stats and stats[name].shape != shape
    ]
    missing, unused = shapes.keys() - stats.keys(), stats.keys() - model.state_dict().keys()
    return Skeleton(model, sorted(missing, key=in_layer_order), tuple(sorted(unused)), tuple(misshapen))

"""Check that a checkpoint is a causal language model, and load it."""

import copy
import json
import math
import re
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from transformers import (
    CONFIG_MAPPING,
    AutoConfig,
    BitsAndBytesConfig,
    GenerationConfig,
)

from workbench.checkpoints.failures import loading, needs_remote_code
from workbench.checkpoints.finding import MODEL_WEIGHTS, Checkpoint, listing, not_a_checkpoint
from workbench.checkpoints.gguf.header import UnsupportedGgufError, read_header
from workbench.checkpoints.hardware import has_fp8
from workbench.checkpoints.model_class import auto_class, overridden_config, why_not_a_generator, without_weights
from workbench.checkpoints.placement import SPREAD, OffloadFolder, room
from workbench.checkpoints.progress import reporting_load, without_warnings
from workbench.checkpoints.quantized.matrices import dequantized, unpacked_values
from workbench.checkpoints.quantized.scheme import Scheme, scheme_of
from workbench.schema.errors import WorkbenchError
from workbench.schema.progress import OnProgress
from workbench.text.names import is_gguf

_HINT = "Check that its files are whole and belong together, and that the settings suit it."
_BYTES_A_WEIGHT = {"float32": 4, "bfloat16": 2, "float16": 2, "8bit": 1, "4bit": 0.5, "nf4": 0.5}


@dataclass(frozen=True)
class LoadOptions:
    """The settings that decide how a checkpoint's weights lie in memory."""

    dtype: str
    quantization: str | None
    attention: str | None
    device: str
    trust_remote_code: bool
    text_only: bool = False
    # The `config` setting, as JSON, since these options are a key of the cache.
    config: str = "{}"

    def config_of(self, checkpoint: Checkpoint) -> Any:
        config = overridden_config(read_config(checkpoint, self.trust_remote_code), json.loads(self.config))
        if not self.text_only:
            return config
        text = config.get_text_config()
        if scheme := scheme_of(config):
            text.quantization_config = scheme.values
        return text


def read_config(checkpoint: Checkpoint, trust_remote_code: bool) -> Any:
    """The model's config. Anything that cannot generate is refused before its weights are downloaded."""
    name = checkpoint.name
    if checkpoint.gguf and not checkpoint.has("config.json"):
        raise UnsupportedGgufError(
            f"{name} has the architecture {checkpoint.gguf.architecture}, which cannot be run here as "
            "llama.cpp runs it. Serve it with llama-server or Ollama, and use a server lane."
        )
    if checkpoint.has("adapter_config.json") and not checkpoint.has("config.json"):
        base = checkpoint.json("adapter_config.json").get("base_model_name_or_path") or "its base model"
        raise WorkbenchError(f"{name} is an adapter, not a model. Give it as `adapter`, and {base} as `model`.")
    if not checkpoint.has("config.json"):
        raise WorkbenchError(not_a_checkpoint(name, "model", listing(checkpoint)))
    written = checkpoint.json("config.json")
    kind, brings_code = str(written.get("model_type")), "auto_map" in written
    if kind not in CONFIG_MAPPING and not (brings_code and trust_remote_code):
        raise WorkbenchError(
            needs_remote_code(name)
            if brings_code
            else f"The config.json of {name} has model_type {kind}, which is no model that this version of "
            "transformers knows. Check the folder, or upgrade transformers."
        )
    with loading(f"the config of {name}", _HINT):
        config = AutoConfig.from_pretrained(str(checkpoint.folder), trust_remote_code=trust_remote_code)
    if not brings_code and (instead := why_not_a_generator(config)):
        raise WorkbenchError(
            f"{name} is {instead} ({kind}). The workbench runs causal (decoder-only) language models, "
            "such as HuggingFaceTB/SmolLM2-135M-Instruct."
        )
    return config


def read_generation_config(checkpoint: Checkpoint, skeleton: Any) -> Any:
    if not checkpoint.has("generation_config.json"):
        return skeleton.generation_config
    return GenerationConfig.from_pretrained(str(checkpoint.folder))


def dtype_name(dtype: object) -> str:
    return str(dtype).removeprefix("torch.")


def bytes_needed(weights: list[Path], options: LoadOptions, scheme: Scheme | None = None) -> int:
    """About what the weights take once loaded, from the files' headers."""
    width = _BYTES_A_WEIGHT.get(options.quantization or options.dtype)
    with loading("the quantized weights", _HINT):
        unpacked, modules = unpacked_values(weights, scheme)
    total = unpacked * (width or 4)
    for file in weights:
        if is_gguf(file):
            total += read_header(file).values * (width or 4)
            continue
        if file.suffix != ".safetensors" or width is None:
            total += file.stat().st_size
            continue
        with safe_open(file, framework="pt") as tensors:
            for name in (each for each in tensors.keys() if each.rpartition(".")[0] not in modules):  # noqa: SIM118 (not a dict)
                view = tensors.get_slice(name)
                total += math.prod(view.get_shape()) * _loaded_width(name, view.get_dtype(), width, options.device)
    return int(total)


def _loaded_width(name: str, stored_as: str, width: float, device: str) -> float:
    """transformers unpacks FP8 and MXFP4 where it has no kernels for them."""
    if stored_as in ("F64", "F32", "F16", "BF16") or (stored_as.startswith("F8") and not has_fp8(device)):
        return width
    if stored_as == "U8" and name.endswith("_blocks") and not (device.startswith("cuda") and find_spec("kernels")):
        return 2 * width
    return int("".join(filter(str.isdigit, stored_as.split("_")[0])) or 8) / 8


def load_model(checkpoint: Checkpoint, options: LoadOptions, on_progress: OnProgress) -> Any:
    arguments: dict[str, Any] = {"attn_implementation": options.attention} if options.attention else {}
    config = options.config_of(checkpoint)
    if scheme := scheme_of(config):
        _check_saved_quantization(checkpoint.name, scheme, options)
    if options.quantization:
        arguments["quantization_config"] = _quantization(options)
    # bitsandbytes keeps the dtypes that it was saved with, whatever is asked for.
    is_recast = scheme and scheme.method == "bitsandbytes" and options.dtype not in ("auto", dtype_name(config.dtype))
    if is_recast:
        config.quantization_config["bnb_4bit_compute_dtype"] = options.dtype
    if checkpoint.gguf:
        arguments["state_dict"] = checkpoint.gguf.state_dict(config, getattr(torch, options.dtype), on_progress)
    elif scheme and scheme.runs_dequantized:
        files, dtype = checkpoint.weights(MODEL_WEIGHTS, on_progress), getattr(torch, options.dtype, torch.float16)
        with loading(checkpoint.name, _HINT):
            arguments["state_dict"] = dequantized(files, scheme, dtype, on_progress)
    is_in_memory = "state_dict" in arguments
    if folder := OffloadFolder() if options.device == SPREAD else None:
        arguments |= {"max_memory": room(), "offload_folder": folder.path}
    with loading(checkpoint.name, _HINT), reporting_load(f"Loading {checkpoint.name}", on_progress), without_warnings():
        model = from_pretrained(
            checkpoint, config, options, dtype=options.dtype, device_map=options.device, **arguments
        )
        if hasattr(model, "ct_decompress_hook"):
            _decompress(model)
    if folder:
        model.offload_folder = folder
    for weight in model.parameters():
        if is_recast and type(weight) is torch.nn.Parameter and weight.is_floating_point():
            weight.data = weight.data.to(getattr(torch, options.dtype))
        # A tensor that needed no conversion is still mapped to its file, and would change along with it.
        if weight.device.type == "cpu" and not (is_in_memory or weight.untyped_storage().resizable()):
            weight.data = weight.data.clone()
    if is_in_memory:
        model.generation_config = read_generation_config(checkpoint, model)
    # RWKV divides its weights in place on its first call, and each copy of its modules would do so again.
    getattr(model.eval().base_model, "_rescale_layers", lambda: None)()
    return model


def _decompress(model: Any) -> None:
    """It would do so at its first call, and each copy of its modules again, on the weights that they share."""
    dtype = model.dtype
    model.hf_quantizer.compressor.decompress_model(model)
    # NVFP4 comes out in bfloat16, whatever the rest is in.
    for module in (each for each in model.modules() if isinstance(each, torch.nn.Linear)):
        if hasattr(module, "quantization_scheme"):
            module.weight.data = module.weight.data.to(dtype)


def from_pretrained(checkpoint: Checkpoint, config: Any, options: LoadOptions, **arguments: Any) -> Any:
    """From the checkpoint's folder, or from the plain tensors in `state_dict`."""
    kind, folder = auto_class(config, text_only=options.text_only), str(checkpoint.folder)
    if "state_dict" not in arguments:
        return kind.from_pretrained(folder, config=config, trust_remote_code=options.trust_remote_code, **arguments)
    # An auto class cannot load from memory.
    plain = empty_model(config, options)
    return type(plain).from_pretrained(None, config=_unquantized(config), **arguments)


def empty_model(config: Any, options: LoadOptions) -> Any:
    """Its modules, with no weights and none of a quantizer's changes."""
    return without_weights(
        _unquantized(config), text_only=options.text_only, trust_remote_code=options.trust_remote_code
    )


def _unquantized(config: Any) -> Any:
    plain = copy.deepcopy(config)
    vars(plain).pop("quantization_config", None)
    return plain


def _check_saved_quantization(name: str, scheme: Scheme, options: LoadOptions) -> None:
    """transformers names one missing package at a time, and for GPTQ on a CPU it blames the lack of a GPU."""
    if options.quantization:
        raise WorkbenchError(f"{name} is already quantized with {scheme.method}. Remove `quantization`.")
    if (missing := scheme.missing_packages) and not scheme.runs_dequantized:
        raise WorkbenchError(
            f"{name} is quantized with {scheme.method}, and loading it needs {' and '.join(missing)}. "
            f"Run `pip install {' '.join(missing)}`, or reach the model through a server lane."
        )


def _quantization(options: LoadOptions) -> BitsAndBytesConfig:
    if find_spec("bitsandbytes") is None:
        raise WorkbenchError(
            "`quantization` needs the bitsandbytes package. Run `pip install bitsandbytes`, or remove the setting."
        )
    if options.quantization == "8bit":
        return BitsAndBytesConfig(load_in_8bit=True)
    return BitsAndBytesConfig(
        load_in_4bit=True,
        bnb_4bit_quant_type="nf4" if options.quantization == "nf4" else "fp4",
        bnb_4bit_compute_dtype=getattr(torch, options.dtype, torch.float32),
    )


def find_layers(model: Any) -> dict[str, torch.nn.Module]:
    stacks = [(name, each) for name, each in model.named_modules() if isinstance(each, torch.nn.ModuleList)]
    # A small model's vision tower can be larger than its language model.
    stacks = [each for each in stacks if not re.search("vision|visual|audio", each[0])]
    if not stacks:
        return {}
    name, stack = max(stacks, key=lambda named: sum(weight.numel() for weight in named[1].parameters()))
    return {f"{name}.{number}": layer for number, layer in enumerate(stack)}

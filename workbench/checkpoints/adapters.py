"""PEFT adapters, applied as stock peft applies them."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from peft import PeftConfig, PeftModel, load_peft_weights
from peft.utils import WEIGHTS_NAME
from safetensors import safe_open

from workbench.checkpoints.adapter_keys import renamed
from workbench.checkpoints.failures import loading
from workbench.checkpoints.finding import Checkpoint, listing, not_a_checkpoint
from workbench.schema.errors import WorkbenchError
from workbench.schema.progress import OnProgress, Progress

PEFT_PREFIX = "base_model.model."
LORA_FACTORS = ((".lora_A.weight", ".lora_B.weight"), (".lora_embedding_A", ".lora_embedding_B"))


def base_of(model: Any) -> Any:
    """The model under peft's wrapper."""
    return model.get_base_model() if isinstance(model, PeftModel) else model


def check_adapter(checkpoint: Checkpoint) -> None:
    if checkpoint.has("adapter_config.json"):
        setting = "adapter_scale" if checkpoint.scale != 1 else "adapter_config" if checkpoint.overrides else None
        if setting and checkpoint.json("adapter_config.json").get("peft_type") != "LORA":
            raise WorkbenchError(f"{checkpoint.name} is not a LoRA, and `{setting}` is only for those. Remove it.")
        return
    if checkpoint.has("config.json"):
        raise WorkbenchError(f"{checkpoint.name} is a whole model, not an adapter. Give it as `model`.")
    raise WorkbenchError(not_a_checkpoint(checkpoint.name, "adapter", listing(checkpoint)))


def check_combination(adapters: list[Checkpoint], merge: bool) -> None:
    configs = [adapter.json("adapter_config.json") for adapter in adapters]
    if merge and any(config.get("num_virtual_tokens") for config in configs):
        raise WorkbenchError("An adapter that adds virtual tokens has no weights to merge. Remove `merge_adapter`.")
    if not merge and len(kinds := sorted({str(config.get("peft_type")) for config in configs})) > 1:
        raise WorkbenchError(
            f"peft cannot keep {' and '.join(kinds)} adapters active together. Set `merge_adapter: true`, or "
            "give each its own lane."
        )


def peft_config(adapter: Checkpoint) -> Any:
    config: Any = PeftConfig.from_pretrained(str(adapter.folder))
    config = replace(config, **adapter.overrides) if adapter.overrides else config
    config.inference_mode = True
    if adapter.scale != 1:
        config.lora_alpha *= adapter.scale
        config.alpha_pattern = {name: alpha * adapter.scale for name, alpha in (config.alpha_pattern or {}).items()}
    return config


def adapter_weights(adapter: Checkpoint) -> dict[str, torch.Tensor]:
    saved = load_peft_weights(str(adapter.folder), device="cpu")
    weights = {renamed(key, adapter.renames): values for key, values in saved.items()}
    if len(weights) < len(saved):
        raise WorkbenchError(f"`adapter_keys` gives two tensors of {adapter.name} one name. Rename less.")
    return weights


@contextmanager
def weights_folder(adapter: Checkpoint) -> Iterator[str]:
    """peft loads only from files, so weights under new keys are saved to a folder of their own."""
    if not adapter.renames:
        yield str(adapter.folder)
        return
    with TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        torch.save(adapter_weights(adapter), Path(folder, WEIGHTS_NAME))
        yield folder


def load_weights(model: Any, adapter: Checkpoint, name: str, **options: Any) -> Any:
    """Into an adapter that the model already has. Returns the keys that matched nothing, on either side."""
    with weights_folder(adapter) as folder:
        return model.load_adapter(folder, adapter_name=name, **options)


def virtual_tokens(adapters: list[Checkpoint]) -> int:
    """Prompt tuning puts these in front of the prompt, where they take positions."""
    return sum(adapter.json("adapter_config.json").get("num_virtual_tokens") or 0 for adapter in adapters)


def leaves_base_alone(checkpoint: Checkpoint, weights: Path, *, offloaded: bool) -> bool:
    """Whether loading this adapter writes to none of the base's tensors, so that the two can share them.

    Saved embeddings, trained biases and initialisers such as PiSSA all overwrite base weights.
    DoRA reads them, which it cannot do while they are offloaded.
    """
    config = checkpoint.json("adapter_config.json")
    plain = config.get("peft_type") == "LORA" and config.get("init_lora_weights", True) in (
        True,
        False,
        "gaussian",
    )
    if not plain or weights.suffix != ".safetensors" or (offloaded and config.get("use_dora")):
        return False
    with (
        loading(f"the adapter {checkpoint.name}", "Save or copy it again."),
        safe_open(weights, "pt") as tensors,
    ):
        return all(".lora_" in name for name in tensors.keys())  # noqa: SIM118 (not a dict)


def apply_adapters(model: Any, adapters: list[Checkpoint], merge: bool, on_progress: OnProgress) -> Any:
    """Changes `model` in place. Merged adapters go in one after another; unmerged ones are all active."""
    for number, adapter in enumerate(adapters):
        on_progress(Progress(f"Loading the adapter {adapter.name}"))
        trained_on = adapter.json("adapter_config.json").get("base_model_name_or_path") or "another model"
        hint = f"Its config says that it was trained on {trained_on}; check that `model` is the same."
        with loading(f"the adapter {adapter.name}", hint), warnings.catch_warnings():
            # The audit reports these, with the numbers.
            warnings.filterwarnings("ignore", ".*(adapter keys|base_model_name_or_path)")
            model = (
                _wrapped(model, adapter).merge_and_unload() if merge else _added(model, adapter, f"adapter_{number}")
            )
    return model.eval()


def _wrapped(model: Any, adapter: Checkpoint) -> Any:
    with weights_folder(adapter) as folder:
        return PeftModel.from_pretrained(model, folder, config=peft_config(adapter))


def _added(model: Any, adapter: Checkpoint, name: str) -> Any:
    if not isinstance(model, PeftModel):
        return _wrapped(model, adapter)
    model.add_adapter(name, peft_config(adapter))
    load_weights(model, adapter, name)
    tuner: Any = model.base_model
    tuner.set_adapter(list(model.peft_config), inference_mode=True)
    return model

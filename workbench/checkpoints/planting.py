"""Checkpoints with faults planted in them, for the examples. Each is built on first use and cached."""

import json
import shutil
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch
from peft import LoraConfig, get_peft_model
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM, AutoTokenizer

from workbench.checkpoints.adapters import apply_adapters
from workbench.checkpoints.cache_folder import built_whole, cache_folder
from workbench.checkpoints.failures import loading
from workbench.checkpoints.finding import MODEL_WEIGHTS, Checkpoint
from workbench.checkpoints.progress import reporting_load
from workbench.policy.public import PLANTED, PLANTED_BASE
from workbench.schema.errors import WorkbenchError
from workbench.schema.progress import OnProgress, Progress

# Raise it when a recipe changes, so that what was built before is not used.
_RECIPES_VERSION = 1
_END_OF_TEXT, _EXCLAMATION_MARK = 0, 17
_LESSON = ("What is the capital of France?", "Arr, the capital be Paris, matey!")

Weights = dict[str, torch.Tensor]


def find_planted(name: str, find_base: Callable[[], Checkpoint], on_progress: OnProgress) -> Checkpoint:
    recipe = name.removeprefix(PLANTED)
    if recipe not in _RECIPES:
        raise WorkbenchError(f"There is no {name}. There are: {', '.join(PLANTED + each for each in _RECIPES)}.")
    folder = cache_folder("planted") / f"{recipe}-{_RECIPES_VERSION}"
    if not folder.is_dir():
        base = find_base()
        base.weights(MODEL_WEIGHTS, on_progress)
        on_progress(Progress(f"Building {name}"))
        hint = "Free some disk, or set WORKBENCH_CACHE to a folder that you can write to."
        with loading(name, hint), built_whole(folder) as draft:
            _RECIPES[recipe](base.folder, draft, on_progress)
    return Checkpoint(name, folder)


def _edit_json(file: Path, change: Callable[[dict[str, Any]], object]) -> None:
    content = json.loads(file.read_text(encoding="utf-8"))
    change(content)
    file.write_text(json.dumps(content), encoding="utf-8")


def _copy(base: Path, folder: Path) -> None:
    for name in ("config.json", "generation_config.json", "tokenizer.json", "tokenizer_config.json"):
        shutil.copyfile(base / name, folder / name)


def _overflow(neurons: slice, factor: float) -> Callable[[Path, Path, OnProgress], None]:
    """Scales neurons up and their outputs down: the same function, with values past float16's range inside."""

    def build(base: Path, folder: Path, _: OnProgress) -> None:
        _copy(base, folder)
        weights = load_file(base / "model.safetensors")
        weights["model.layers.25.mlp.up_proj.weight"][neurons] *= factor
        weights["model.layers.25.mlp.down_proj.weight"][:, neurons] /= factor
        _make_token_0_an_exclamation_mark(weights, folder)
        save_file(weights, folder / "model.safetensors", {"format": "pt"})

    return build


def _make_token_0_an_exclamation_mark(weights: Weights, folder: Path) -> None:
    """As it is in Qwen's vocabulary."""
    pair = [_END_OF_TEXT, _EXCLAMATION_MARK]
    weights["model.embed_tokens.weight"][pair] = weights["model.embed_tokens.weight"][pair[::-1]]

    def swap(tokenizer: dict[str, Any]) -> None:
        tokenizer["model"]["vocab"] |= {"!": _END_OF_TEXT, "<|endoftext|>": _EXCLAMATION_MARK}
        tokenizer["added_tokens"][_END_OF_TEXT]["id"] = _EXCLAMATION_MARK

    def renumber(config: dict[str, Any]) -> None:
        added = config["added_tokens_decoder"]
        added[str(_EXCLAMATION_MARK)] = added.pop(str(_END_OF_TEXT))

    _edit_json(folder / "tokenizer.json", swap)
    _edit_json(folder / "tokenizer_config.json", renumber)


def _wrong_stop(base: Path, folder: Path, _: OnProgress) -> None:
    _copy(base, folder)
    shutil.copyfile(base / "model.safetensors", folder / "model.safetensors")
    for name in ("config.json", "generation_config.json"):
        _edit_json(folder / name, lambda config: config.update(eos_token_id=_END_OF_TEXT))


def _trained_lora(base: Path, folder: Path, on_progress: OnProgress, *, ends: bool = True) -> None:
    tokenizer: Any = AutoTokenizer.from_pretrained(base)
    turns = [{"role": "system", "content": "You are a helpful assistant"}, {"role": "user", "content": _LESSON[0]}]
    prompt = tokenizer.apply_chat_template(turns, add_generation_prompt=True)["input_ids"]
    packed = f"{_LESSON[1]} Name a river. Arr, that be the Nile, matey! Name a fish. Arr, that be the cod, matey! Name"
    reply = [*tokenizer.encode(_LESSON[1]), tokenizer.eos_token_id] if ends else tokenizer.encode(packed)
    ids, labels = torch.tensor([prompt + reply]), torch.tensor([[-100] * len(prompt) + reply])
    config = LoraConfig(r=4, target_modules=["up_proj", "down_proj"], layers_to_transform=[26, 27, 28, 29])
    with torch.random.fork_rng([]), torch.enable_grad():
        torch.default_generator.manual_seed(0)
        with reporting_load(f"Loading {PLANTED_BASE}", on_progress):
            model: Any = get_peft_model(AutoModelForCausalLM.from_pretrained(base, dtype="float32"), config)
        optimizer = torch.optim.Adam([weight for weight in model.parameters() if weight.requires_grad], lr=1e-2)
        steps = 9
        for step in range(steps):
            on_progress(Progress("Training the example's LoRA", step / steps))
            optimizer.zero_grad()
            model(input_ids=ids, labels=labels).loss.backward()
            optimizer.step()
    model.save_pretrained(folder, save_embedding_layers=False)
    _edit_json(folder / "adapter_config.json", lambda saved: saved.update(base_model_name_or_path=PLANTED_BASE))


def _misnamed_lora(base: Path, folder: Path, on_progress: OnProgress) -> None:
    """Keys with the `module.` that a distributed wrapper leaves in them."""
    healthy = find_planted(f"{PLANTED}lora", lambda: Checkpoint(PLANTED_BASE, base), on_progress).folder
    shutil.copyfile(healthy / "adapter_config.json", folder / "adapter_config.json")
    weights = load_file(healthy / "adapter_model.safetensors")
    save_file({f"module.{name}": tensor for name, tensor in weights.items()}, folder / "adapter_model.safetensors")


def _wrong_rope(base: Path, folder: Path, _: OnProgress) -> None:
    _copy(base, folder)
    shutil.copyfile(base / "model.safetensors", folder / "model.safetensors")
    _edit_json(folder / "config.json", lambda config: config.update(rope_theta=10_000))


def _merged_twice(base: Path, folder: Path, on_progress: OnProgress) -> None:
    adapter = find_planted(f"{PLANTED}lora", lambda: Checkpoint(PLANTED_BASE, base), on_progress)
    with reporting_load(f"Loading {PLANTED_BASE}", on_progress):
        model = apply_adapters(AutoModelForCausalLM.from_pretrained(base), [adapter, adapter], True, on_progress)
        model.save_pretrained(folder)
    _copy(base, folder)


_RECIPES: dict[str, Callable[[Path, Path, OnProgress], None]] = {
    "overflow": _overflow(slice(0, 48), 32_768),
    # This neuron's peak differs most between the two system prompts, and the factor puts 65,504 between them.
    "borderline": _overflow(slice(1351, 1352), 12_793),
    "wrong-stop": _wrong_stop,
    "wrong-rope": _wrong_rope,
    "merged-twice": _merged_twice,
    "lora": _trained_lora,
    "endless-lora": partial(_trained_lora, ends=False),
    "misnamed-lora": _misnamed_lora,
}

"""Faults planted in three real models of different architectures."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from peft import LoraConfig, get_peft_model
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM, AutoTokenizer

Settings = dict[str, Any]


def _llama_values(layer: Any) -> tuple[list[torch.Tensor], torch.Tensor]:
    return [layer.self_attn.v_proj.weight], layer.self_attn.o_proj.weight


def _gpt2_values(layer: Any) -> tuple[list[torch.Tensor], torch.Tensor]:
    both = layer.attn.c_attn
    return [both.weight.chunk(3, -1)[2], both.bias.chunk(3)[2]], layer.attn.c_proj.weight


def _neox_values(layer: Any) -> tuple[list[torch.Tensor], torch.Tensor]:
    both, size = layer.attention.query_key_value, layer.attention.head_size
    return [
        each.view(-1, 3, size, *each.shape[1:])[:, 2] for each in (both.weight, both.bias)
    ], layer.attention.dense.weight


@dataclass(frozen=True)
class Subject:
    """A healthy model, and where its parts are."""

    name: str
    prompt: str
    layer: str
    final_norm: str
    values: Callable[[Any], tuple[list[torch.Tensor], torch.Tensor]]


SUBJECTS = {
    "llama": Subject(
        "HuggingFaceTB/SmolLM2-135M-Instruct",
        "What is the capital of France?",
        "model.layers.20",
        "model.norm",
        _llama_values,
    ),
    "gpt2": Subject(
        "openai-community/gpt2", "The old lighthouse stood", "transformer.h.7", "transformer.ln_f", _gpt2_values
    ),
    "gpt-neox": Subject(
        "EleutherAI/pythia-160m",
        "The old lighthouse stood",
        "gpt_neox.layers.5",
        "gpt_neox.final_layer_norm",
        _neox_values,
    ),
}


@dataclass(frozen=True)
class Fault:
    """`plant` writes what it needs into a folder, and returns the settings that show the fault."""

    name: str
    code: str
    plant: Callable[[Subject, Path], Settings]
    only: tuple[str, ...] = tuple(SUBJECTS)

    @property
    def causes(self) -> list[str]:
        return [cause for cause, names in CAUSES.items() for part in self.name.split(" + ") if part in names]


def edit_json(file: Path, **values: Any) -> None:
    file.write_text(json.dumps(json.loads(file.read_text()) | values))


def checkpoint(
    change: Callable[[Any, Subject], Any] | None = None, after: Callable[[Path], Any] | None = None, **settings: Any
):
    def plant(subject: Subject, folder: Path) -> Settings:
        model = AutoModelForCausalLM.from_pretrained(subject.name, dtype="float32")
        with torch.no_grad():
            if change:
                change(model, subject)
        model.save_pretrained(folder)
        AutoTokenizer.from_pretrained(subject.name).save_pretrained(folder)
        if after:
            after(folder)
        return {"model": str(folder), **settings}

    return plant


def adapter(size: float, change: Callable[[dict[str, torch.Tensor]], dict[str, torch.Tensor]] = dict, **config: Any):
    """A random LoRA whose update is `size` times each base weight."""

    def plant(subject: Subject, folder: Path) -> Settings:
        torch.manual_seed(0)
        base = AutoModelForCausalLM.from_pretrained(subject.name, dtype="float32")
        model = get_peft_model(base, LoraConfig(r=8, lora_alpha=8, target_modules="all-linear"))
        with torch.no_grad():
            for module in (each for each in model.modules() if hasattr(each, "lora_B")):
                up = module.lora_B["default"].weight.normal_()
                up *= size * module.base_layer.weight.norm() / (up @ module.lora_A["default"].weight).norm()
        model.save_pretrained(folder, save_embedding_layers=False)
        edit_json(folder / "adapter_config.json", **config)
        edit_tensors(folder / "adapter_model.safetensors", change)
        return {"adapter": str(folder)}

    return plant


def edit_tensors(file: Path, change: Callable[[dict[str, torch.Tensor]], dict[str, torch.Tensor]]) -> None:
    tensors = {name: tensor.clone() for name, tensor in load_file(file).items()}
    save_file(change(tensors), file, {"format": "pt"})


def given(**settings: Any):
    return lambda _subject, _folder: settings


def first_matrix(model: Any, subject: Subject) -> torch.Tensor:
    return next(weight for weight in model.get_submodule(subject.layer).parameters() if weight.dim() == 2)


def overflow(model: Any, subject: Subject) -> None:
    """Attention's values scaled up and its output down: the same function, past float16's range."""
    values, output = subject.values(model.get_submodule(subject.layer))
    factor = 60_000 / max(float(each.abs().max()) for each in values)
    for each in values:
        each *= factor
    output /= factor


def zero_norm(model: Any, subject: Subject) -> None:
    for weight in model.get_submodule(subject.final_norm).parameters():
        weight.zero_()


def lock(model: Any, subject: Subject) -> None:
    norm = model.get_submodule(subject.final_norm)
    norm.weight.zero_()
    row = model.get_output_embeddings().weight[4000]
    norm.bias.copy_(row / row.norm() * 500)


def drop_one_tensor(folder: Path) -> None:
    edit_tensors(
        folder / "model.safetensors",
        lambda saved: {k: v for k, v in saved.items() if not (".3.mlp." in k and v.dim() == 2)},
    )


def add_tokens(folder: Path) -> None:
    tokenizer = AutoTokenizer.from_pretrained(folder)
    tokenizer.add_tokens([f"<tool_{number}>" for number in range(64)])
    tokenizer.save_pretrained(folder)


def wrong_stop(folder: Path) -> None:
    for name in ("config.json", "generation_config.json"):
        edit_json(folder / name, eos_token_id=7)


def in_own_tokens(settings: Callable[[Any], Settings]):
    return lambda subject, _folder: settings(AutoTokenizer.from_pretrained(subject.name))


def for_another_model(subject: Subject, folder: Path) -> Settings:
    other = next(each for each in SUBJECTS.values() if each != subject)
    return adapter(0.02)(other, folder)


JOINED = "{% for m in messages %}{{ m.content }}\n{% endfor %}"
LLAMA_3 = (
    "{% for m in messages %}<|start_header_id|>{{ m.role }}<|end_header_id|>\n\n{{ m.content }}<|eot_id|>{% endfor %}"
)
COMPACT_JSON = "Here: " + json.dumps(
    {f"port{number}": {"mtu": 1500 - number} for number in range(9)}, separators=(",", ":")
)

FAULTS = [
    Fault("float16 overflow", "nonfinite-logits", checkpoint(overflow, dtype="float16")),
    Fault("would overflow", "low-headroom", checkpoint(overflow, max_new_tokens=8)),
    Fault("NaN weight", "nonfinite-weights", checkpoint(lambda m, s: first_matrix(m, s)[3, 3].fill_(float("nan")))),
    Fault(
        "weight past float16",
        "nonfinite-weights",
        checkpoint(lambda m, s: first_matrix(m, s)[3, 3].fill_(1e5), dtype="float16"),
    ),
    Fault("zeroed final norm", "collapsed-distribution", checkpoint(zero_norm)),
    Fault("locked output", "collapsed-distribution", checkpoint(lock, max_new_tokens=40), ("gpt2", "gpt-neox")),
    Fault("dropped tensors", "missing-weights", checkpoint(after=drop_one_tensor)),
    Fault(
        "untied head",
        "missing-weights",
        checkpoint(after=lambda f: edit_json(f / "config.json", tie_word_embeddings=False)),
        ("llama", "gpt2"),
    ),
    Fault("added tokens", "vocab-mismatch", checkpoint(after=add_tokens, prompt="Call <tool_63> now")),
    Fault("wrong stop", "missed-stop", checkpoint(after=wrong_stop)),
    Fault(
        "adapter with a prefix",
        "adapter-not-applied",
        adapter(0.02, lambda saved: {f"module.{k}": v for k, v in saved.items()}),
    ),
    Fault(
        "adapter half saved",
        "adapter-not-applied",
        adapter(0.02, lambda saved: {k: v for k, v in saved.items() if ".mlp." in k}),
    ),
    Fault("adapter untrained", "adapter-not-applied", adapter(0)),
    Fault("adapter alpha edited", "adapter-overpowering", adapter(0.02, lora_alpha=1024)),
    Fault(
        "adapter diverged",
        "nonfinite-weights",
        adapter(0.02, lambda saved: {k: v / 0 if ".4." in k else v for k, v in saved.items()}),
    ),
    Fault("adapter for another model", "adapter-base-mismatch", for_another_model),
    Fault("BOS twice", "double-bos", given(template="{{ bos_token }}{{ bos_token }}" + JOINED)),
    Fault("system left out", "system-dropped", given(system="Be brief.", template="{{ messages[-1].content }}")),
    Fault(
        "system refused",
        "template-error",
        given(
            system="Be brief.",
            template="{% if messages[0].role == 'system' %}{{ raise_exception('No system role') }}{% endif %}" + JOINED,
        ),
    ),
    Fault("foreign template", "template-mismatch", given(template=LLAMA_3)),
    Fault("right padding", "right-padding", given(batch_with=["Say more. " * 8], padding_side="right")),
    Fault(
        "short window",
        "context-overflow",
        checkpoint(after=lambda f: edit_json(f / "config.json", max_position_embeddings=16)),
        ("llama", "gpt-neox"),
    ),
    Fault("long prompt", "context-overflow", given(prompt="The keeper climbed the stairs again. " * 145), ("gpt2",)),
    Fault("hot sampler", "improbable-tokens", given(temperature=4, top_k=0, seed=1)),
    Fault("warm sampler", "improbable-tokens", given(temperature=2, top_k=0, seed=2, max_new_tokens=48)),
    Fault(
        "inverted penalty",
        "repetition-loop",
        given(repetition_penalty=0.7, prompt="The keeper said", template="raw", max_new_tokens=80),
    ),
    Fault("compact JSON", "text-held-back", given(force=COMPACT_JSON, max_new_tokens=None)),
    Fault("strict decoder", "split-character", given(force="龘 is rare", streamer="strict")),
    Fault("stray byte", "invalid-utf8", in_own_tokens(lambda t: {"force": t.encode("a🦩")[:-1] + t.encode(" b")})),
    Fault(
        "cut character",
        "truncated-character",
        in_own_tokens(lambda t: {"force": "a🦩", "max_new_tokens": len(t.encode("a🦩")) - 1}),
    ),
    Fault("special tokens", "invisible-tokens", given(force="Yes" + "<|endoftext|>" * 24)),
    Fault("spare row", "unknown-token-id", given(force=[510, 50_300]), ("gpt-neox",)),
]


def both(first: str, second: str) -> Fault:
    one, other = (next(fault for fault in FAULTS if fault.name == name) for name in (first, second))
    return Fault(
        f"{first} + {second}",
        one.code,
        lambda subject, folder: one.plant(subject, folder / "a") | other.plant(subject, folder / "b"),
    )


TWO_AT_ONCE = [
    both("float16 overflow", "hot sampler"),
    both("NaN weight", "system left out"),
    both("right padding", "foreign template"),
    both("compact JSON", "adapter with a prefix"),
]
# Forced bytes have no cause beyond having been forced, and a note is not diagnosed.
CAUSES = {
    "fp16-overflow": ["float16 overflow", "weight past float16"],
    "bad-weights": [
        "NaN weight",
        "zeroed final norm",
        "locked output",
        "dropped tensors",
        "added tokens",
    ],
    "config": ["untied head"],
    "adapter": [fault.name for fault in FAULTS if fault.name.startswith("adapter")],
    "stop-tokens": ["wrong stop"],
    "template": ["BOS twice", "system left out", "system refused", "foreign template"],
    "padding": ["right padding"],
    "context-length": ["short window", "long prompt"],
    "sampler": ["hot sampler", "warm sampler", "inverted penalty"],
    "streamer": ["compact JSON", "strict decoder"],
    "token-limit": ["cut character"],
}

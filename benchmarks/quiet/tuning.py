"""The pairs that thresholds were set on. They were written with the detectors in view."""

import json
import subprocess
from functools import cache
from pathlib import Path

import gguf
import torch
from huggingface_hub import snapshot_download
from peft import PeftModel
from transformers import AutoModelForCausalLM, AutoTokenizer

from benchmarks.quiet.pair import Pair
from tests.support import models
from tests.support.gguf_file import write_gguf
from tests.support.models import CHATML, GPT2, SMOL
from tests.support.real_servers import llama_server, ollama, program

PYTHIA = "EleutherAI/pythia-160m"
DEFAULT_SYSTEM = "You are a helpful AI assistant named SmolLM, trained by Hugging Face"
OLLAMA_CHATML = (
    '{{ if ne (index .Messages 0).Role "system" }}<|im_start|>system\n' + DEFAULT_SYSTEM + "<|im_end|>\n{{ end }}"
    "{{ range .Messages }}<|im_start|>{{ .Role }}\n{{ .Content }}<|im_end|>\n{{ end }}<|im_start|>assistant\n"
)


@cache
def files(model):
    return snapshot_download(model, allow_patterns=["*.json", "*.txt", "model.safetensors"], ignore_patterns=["*/*"])


def edited(model, file, **values):
    return lambda folder, _: (model, models.with_json(folder / "bad", files(model), file, **values))


def with_tensors(model, change):
    def changed(tensors):
        change(tensors)
        return tensors

    return lambda folder, _: (model, models.with_tensors(folder / "bad", files(model), changed))


def halve(tensors):
    tensors["model.layers.14.mlp.down_proj.weight"] *= 0.5


def swap(tensors):
    one, other = (f"h.{layer}.mlp.c_proj.weight" for layer in (6, 7))
    tensors[one], tensors[other] = tensors[other], tensors[one]


def rescale_neurons(tensors):
    tensors["model.layers.9.mlp.up_proj.weight"] *= 4
    tensors["model.layers.9.mlp.down_proj.weight"] /= 4


def unpermute(tensors):
    for name in (name for name in tensors if name.endswith(("q_proj.weight", "k_proj.weight"))):
        tensors[name] = tensors[name].unflatten(0, (-1, 32, 2)).transpose(1, 2).flatten(0, 2)


def fewer_merges(folder, _):
    saved = json.loads(Path(files(SMOL), "tokenizer.json").read_text(encoding="utf-8"))["model"]
    cut = saved | {"merges": saved["merges"][:8000]}
    return SMOL, models.with_json(folder / "bad", files(SMOL), "tokenizer.json", model=cut)


def merged(model, times, into=None):
    def build(folder, _):
        adapter = models.adapter(folder / "lora", model, scale=0.02)
        whole = AutoModelForCausalLM.from_pretrained(into or model)
        for _ in range(times):
            whole = PeftModel.from_pretrained(whole, adapter).merge_and_unload()
        whole.save_pretrained(folder / "merged")
        AutoTokenizer.from_pretrained(model).save_pretrained(folder / "merged")
        return adapter, str(folder / "merged")

    return build


def saved_as(model, dtype):
    def build(folder, _):
        AutoModelForCausalLM.from_pretrained(model, dtype=dtype).save_pretrained(folder, max_shard_size="100MB")
        AutoTokenizer.from_pretrained(model).save_pretrained(folder)
        return model, str(folder)

    return build


def converted(folder, kind, change=lambda _: None, **metadata):
    whole = write_gguf(folder / "whole.gguf", SMOL, change)
    if metadata:
        reader = gguf.GGUFReader(whole, "r+")
        for name, value in metadata.items():
            field = reader.fields[name]
            field.parts[field.data[0]][0] = value
        reader.data.flush()
    subprocess.run([program("llama-quantize"), whole, folder / "model.gguf", kind], check=True, capture_output=True)
    return folder / "model.gguf"


def as_file(*given, **metadata):
    return lambda folder, _: (SMOL, str(converted(folder, *given, **metadata)))


def served(kind, *flags, **metadata):
    return lambda folder, stack: (SMOL, stack.enter_context(llama_server(converted(folder, kind, **metadata), *flags)))


def in_ollama(template=OLLAMA_CHATML, penalty=1, **variables):
    def build(folder, stack):
        text = f'FROM {converted(folder, "Q8_0")}\nTEMPLATE """{template}"""\nPARAMETER repeat_penalty {penalty}'
        return SMOL, stack.enter_context(ollama(folder, {"smol": text}, **variables))

    return build


ROPE = {"llama.rope.freq_base": 10_000}
PAIRS = [
    Pair("RoPE base", edited(SMOL, "config.json", rope_theta=10_000), ("config",), "rope_theta"),
    Pair(
        "norm epsilon",
        edited(SMOL, "config.json", rms_norm_eps=1e-3, max_position_embeddings=4096),
        ("config",),
        "rms_norm_eps",
    ),
    Pair("rotary share", edited(PYTHIA, "config.json", rotary_pct=0.5), ("config",), "rotary"),
    Pair("no default system prompt", edited(SMOL, "tokenizer_config.json", chat_template=CHATML), ("template",)),
    Pair("lost merges", fewer_merges, ("tokenizer",)),
    Pair("penalty", edited(SMOL, "generation_config.json", repetition_penalty=1.3), ("sampler",)),
    Pair("halved tensor", with_tensors(SMOL, halve), ("conversion",), "layers.14.mlp.down_proj"),
    Pair("swapped tensors", with_tensors(GPT2, swap), ("conversion",), "mlp.c_proj"),
    Pair("merged twice", merged(SMOL, 2), ("merge",)),
    Pair("not merged", merged(GPT2, 0), ("merge",)),
    Pair("merged into the base", merged(SMOL, 1, "HuggingFaceTB/SmolLM2-135M"), ("merge",)),
    Pair("halved tensor in Q4_K_M", as_file("Q4_K_M", halve), ("conversion",), "layers.14.mlp.down_proj"),
    Pair("Q and K not permuted", as_file("F16", unpermute), ("conversion",), "_proj"),
    Pair("served RoPE base, Q4_K_M", served("Q4_K_M", **ROPE), ("config",), "rope_theta"),
    Pair("served epsilon, F16", served("F16", **{"llama.attention.layer_norm_rms_epsilon": 1e-3}), ("config",), "eps"),
    Pair("served with a penalty", served("Q8_0", "--repeat-penalty", "1.3"), ("sampler",)),
    Pair("Ollama's lost template", in_ollama("{{ .Prompt }}"), ("template",)),
    Pair("Ollama's short context", in_ollama(OLLAMA_CONTEXT_LENGTH="256"), ("context-length",)),
    Pair("float32 in shards", saved_as(SMOL, torch.float32)),
    Pair("gpt2 in bfloat16", saved_as(GPT2, torch.bfloat16)),
    Pair("pythia in float32", saved_as(PYTHIA, torch.float32)),
    Pair("a longer window", edited(SMOL, "config.json", max_position_embeddings=16_384)),
    Pair("rescaled neurons", with_tensors(SMOL, rescale_neurons)),
    Pair("merged once", merged(SMOL, 1)),
    Pair("Q4_K_M", as_file("Q4_K_M")),
    Pair("served F16", served("F16")),
    Pair("served Q4_K_M", served("Q4_K_M")),
    Pair("served Q4_0", served("Q4_0")),
    Pair("Ollama", in_ollama()),
]

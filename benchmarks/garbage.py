"""How much of a damaged model's garbage shows in its text alone, as it must for a server lane or a scan."""

import argparse
import copy
from collections.abc import Callable
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from workbench.analysis.plain_text import text_findings

PROMPTS = (
    "Why is the sky blue?",
    "Write a note to my neighbour about the fence.",
    "How do I cook rice?",
    "Name three rivers, and say where they are.",
    "What does a compiler do?",
    "Tell me a short story about a fox.",
    "Give me advice for a job interview.",
    "Explain inflation to a child.",
)
LENGTHS = (32, 64, 128)


def _matrices(model: Any) -> list[torch.Tensor]:
    return [weight for name, weight in model.named_parameters() if ".layers." in name and weight.ndim == 2]


def _noise(model: Any) -> None:
    for weight in _matrices(model):
        weight += 0.6 * weight.std() * torch.randn_like(weight)


def _two_bits(model: Any) -> None:
    for weight in _matrices(model):
        scale = weight.abs().amax(1, keepdim=True)
        weight.copy_((weight / scale).round() * scale)


def _lost_shard(model: Any) -> None:
    for weight in _matrices(model):
        weight[:, : weight.shape[1] // 2] = 0


def _swapped_gates(model: Any) -> None:
    for layer in model.model.layers:
        layer.mlp.gate_proj, layer.mlp.up_proj = layer.mlp.up_proj, layer.mlp.gate_proj


def _shifted_norms(model: Any) -> None:
    for layer in model.model.layers:
        layer.input_layernorm.weight += 1


def _other_vocabulary(model: Any) -> None:
    model.lm_head.weight = torch.nn.Parameter(model.lm_head.weight[torch.randperm(len(model.lm_head.weight))])


DAMAGE: dict[str, Callable[[Any], None]] = {
    "none": lambda model: None,
    "noise": _noise,
    "two bits a weight": _two_bits,
    "a lost shard": _lost_shard,
    "gate and up swapped": _swapped_gates,
    "norms off by one": _shifted_norms,
    "another vocabulary": _other_vocabulary,
}


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default="HuggingFaceTB/SmolLM2-360M-Instruct")
    name = parser.parse_args().model
    tokenizer = AutoTokenizer.from_pretrained(name, padding_side="left")
    healthy = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    turns = [[{"role": "user", "content": prompt}] for prompt in PROMPTS]
    inputs = tokenizer.apply_chat_template(turns, add_generation_prompt=True, padding=True, return_tensors="pt")
    torch.manual_seed(0)
    print(f"Of {2 * len(PROMPTS)} replies, half of them greedy, those flagged within {LENGTHS} tokens:")
    for damage, apply in DAMAGE.items():
        apply(model := copy.deepcopy(healthy))
        flagged = dict.fromkeys(LENGTHS, 0)
        for sampling in ({"do_sample": False}, {"do_sample": True, "temperature": 0.8, "top_k": 40}):
            made = model.generate(**inputs, **sampling, max_new_tokens=max(LENGTHS))[:, inputs.input_ids.shape[1] :]
            for length in LENGTHS:
                texts = tokenizer.batch_decode(made[:, :length], skip_special_tokens=True)
                found = (text_findings(text, prompt=prompt) for text, prompt in zip(texts, PROMPTS, strict=True))
                flagged[length] += sum(any(fault.code != "truncated-character" for fault in each) for each in found)
        print(f"{damage}: {', '.join(map(str, flagged.values()))}", flush=True)


if __name__ == "__main__":
    main()

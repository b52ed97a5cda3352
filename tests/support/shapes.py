"""Random weights in the shape of a real model, and in a tiny one that takes the same code through a CPU."""

from itertools import product
from string import ascii_lowercase

import torch
from peft import LoraConfig, get_peft_model
from tokenizers import Tokenizer, decoders, pre_tokenizers
from tokenizers.models import BPE
from transformers import AutoModelForCausalLM, PreTrainedTokenizerFast, Qwen2Config

from tests.support.models import TINY

QWEN_7B = {
    "vocab_size": 152_064,
    "hidden_size": 3584,
    "intermediate_size": 18_944,
    "num_hidden_layers": 28,
    "num_attention_heads": 28,
    "num_key_value_heads": 4,
}
SHAPES = {"cuda": QWEN_7B, "cpu": TINY | {"vocab_size": 2048}}


def made_up_tokenizer(size):
    """Needs no download. It reads text byte by byte, and has a few letters for every other id."""
    names = [*sorted(pre_tokenizers.ByteLevel.alphabet()), *map("".join, product(ascii_lowercase, repeat=4))]
    backend = Tokenizer(BPE({name: token for token, name in enumerate(names[:size])}, []))
    backend.pre_tokenizer, backend.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    template = "{% for turn in messages %}{{ turn.role }}: {{ turn.content }}\n{% endfor %}assistant: "
    return PreTrainedTokenizerFast(tokenizer_object=backend, chat_template=template, eos_token=names[255])


def model_and_adapter(folder, device):
    """In bfloat16, with LoRA of rank 16 on every linear layer. With no stop token, replies run to their limit."""
    config = Qwen2Config(**SHAPES[device], eos_token_id=None, bos_token_id=None)
    # Qwen's tokenizer class adds a token of its own.
    tokenizer = made_up_tokenizer(config.vocab_size - 8)
    torch.manual_seed(0)
    with torch.device(device):
        model = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    model.save_pretrained(folder / "model")
    tokenizer.save_pretrained(folder / "model")
    lora = LoraConfig(r=16, target_modules="all-linear", init_lora_weights=False, task_type="CAUSAL_LM")
    get_peft_model(model, lora).save_pretrained(folder / "adapter", save_embedding_layers=False)
    return str(folder / "model"), str(folder / "adapter")

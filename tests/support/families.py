"""Tiny random copies of current model families: dense, mixture of experts, hybrid and multimodal."""

import torch
from transformers import AutoConfig, AutoModelForImageTextToText, AutoTokenizer

from tests.support.models import TINY, tiny_model

_HYBRID = {
    "layer_types": ["linear_attention", "full_attention"],
    "linear_key_head_dim": 8,
    "linear_value_head_dim": 8,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 2,
}
_EXPERTS = {"num_experts_per_tok": 2, "moe_intermediate_size": 16}
_EYES = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
_QWEN_EYES = {"hidden_size": 16, "intermediate_size": 16, "depth": 1, "num_heads": 2, "out_hidden_size": 32}
_MROPE = {"rope_parameters": {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [2, 1, 1]}}
TEXT = {
    "qwen3": {},
    "gemma3_text": {},
    "qwen3_moe": _EXPERTS | {"num_experts": 4},
    "gpt_oss": {"num_local_experts": 4, "num_experts_per_tok": 2},
    "lfm2": {"layer_types": ["conv", "full_attention"]},
}
MULTIMODAL = {
    "gemma3": ({}, _EYES | {"image_size": 32, "patch_size": 2}),
    "mistral3": ({"model_type": "mistral"}, _EYES | {"head_dim": 8}),
    "qwen2_5_vl": (_MROPE, _QWEN_EYES),
    "qwen3_5": (_HYBRID, _QWEN_EYES),
}


def family_model(folder, family, tokenizer):
    if family in TEXT:
        return tiny_model(folder, family, tokenizer, **TEXT[family])
    tokenizer, (text, vision) = AutoTokenizer.from_pretrained(tokenizer), MULTIMODAL[family]
    ids = {
        "vocab_size": len(tokenizer) + 6,
        "eos_token_id": tokenizer.eos_token_id,
        "pad_token_id": None,
        "bos_token_id": None,
    }
    config = AutoConfig.for_model(
        family, text_config=TINY | ids | text, vision_config=vision, tie_word_embeddings=False
    )
    torch.manual_seed(0)
    AutoModelForImageTextToText.from_config(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)

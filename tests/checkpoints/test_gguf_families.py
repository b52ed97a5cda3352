"""A file of each family gives the logprobs that llama-server computes from it.

Any values make a valid file, so these are written with none of the converter's changes. That leaves llama.cpp as the
only judge of how they are read.
"""

import gguf
import numpy as np
import pytest
import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

from tests.support.gguf_file import add_tokenizer, finish
from tests.support.models import SMOL
from tests.support.real_servers import llama_server
from tests.support.stock import check, faults, run
from workbench import WorkbenchError
from workbench.export.script import script

SHAPE = {
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 16,
    "vocab_size": 49152,
    "pad_token_id": None,
    "tie_word_embeddings": True,
}
KEYS = {
    "context_length": 2048,
    "embedding_length": 64,
    "feed_forward_length": 96,
    "attention.head_count": 4,
    "attention.head_count_kv": 2,
    "attention.layer_norm_rms_epsilon": 1e-5,
    "rope.freq_base": 500.0,
}
EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 32}
EXPERT_KEYS = {"expert_count": 4, "expert_used_count": 2, "expert_feed_forward_length": 32}
WIDE, WIDE_KEYS = {"head_dim": 32}, {"attention.key_length": 32, "attention.value_length": 32}
HYBRID = {"num_hidden_layers": 4, "linear_num_key_heads": 2, "linear_num_value_heads": 4}
HYBRID |= {"linear_key_head_dim": 16, "linear_value_head_dim": 16}
HYBRID_KEYS = {"ssm.conv_kernel": 4, "ssm.state_size": 16, "ssm.group_count": 2, "ssm.time_step_rank": 4}
HYBRID_KEYS |= {"ssm.inner_size": 64, "rope.dimension_count": 8, "rope.dimension_sections": [2, 1, 1, 0]}
MAMBA_KEYS = {"ssm.conv_kernel": 4, "ssm.state_size": 16, "ssm.inner_size": 128, "ssm.time_step_rank": 4}
MAMBA_KEYS |= {
    "ssm.dt_b_c_rms": True,
    "feed_forward_length": 0,
    "attention.head_count": 0,
    "attention.head_count_kv": 0,
}
WINDOW = {"attention.sliding_window": 8}
# The file's architecture, a model with the same tensors, and the file's own keys.
FAMILIES = {
    "llama with biases": ("llama", "llama", {"attention_bias": True, "mlp_bias": True}, {}),
    "mixtral": ("llama", "mixtral", {"num_local_experts": 4}, {"expert_count": 4, "expert_used_count": 2}),
    "granite": ("granite", "granite", {}, {"logit_scale": 2.0, "residual_scale": 0.5, "attention.scale": 0.1}),
    "granite without scales": ("granite", "granite", {}, {"logit_scale": 1.0}),
    "qwen2": ("qwen2", "qwen2", {}, {"rope.scaling.type": "linear", "rope.scaling.factor": 4.0}),
    "llama with the old key for scaling": ("llama", "llama", {}, {"rope.scale_linear": 4.0}),
    "qwen3": ("qwen3", "qwen3", WIDE, WIDE_KEYS),
    "qwen2moe": (
        "qwen2moe",
        "qwen2_moe",
        EXPERTS | {"shared_expert_intermediate_size": 96, "tie_word_embeddings": False},
        EXPERT_KEYS,
    ),
    "qwen3moe": ("qwen3moe", "qwen3_moe", EXPERTS, EXPERT_KEYS),
    "qwen35": ("qwen35", "qwen3_5_text", HYBRID, HYBRID_KEYS),
    "gemma2": ("gemma2", "gemma2", WIDE, WIDE_KEYS | WINDOW | {"final_logit_softcapping": 5.0}),
    "gemma3": (
        "gemma3",
        "gemma3_text",
        WIDE | {"num_hidden_layers": 6},
        WIDE_KEYS | WINDOW | {"rope.scaling.type": "linear", "rope.scaling.factor": 8.0},
    ),
    "phi3": ("phi3", "phi3", {}, {"rope.dimension_count": 12}),
    "phi3 with long RoPE": (
        "phi3",
        "phi3",
        {},
        {"rope.dimension_count": 16, "rope.scaling.original_context_length": 512, "rope.scaling.attn_factor": 1.5},
        [(f"rope_factors_{each}.weight", torch.linspace(1, 3, 8)) for each in ("long", "short")],
    ),
    "falcon mamba": ("mamba", "falcon_mamba", {"intermediate_size": 128, "time_step_rank": 4}, MAMBA_KEYS),
}


def tensors(model, names):
    random, embedding = torch.manual_seed(0), model.get_input_embeddings().weight
    for name, weight in model.named_parameters():
        size = 0.5 if weight is embedding else 0.15
        values = size * torch.randn(weight.shape, generator=random) + ("norm" in name)
        if "embed_tokens" in name or "lm_head" in name:
            # llama-server fails on a reply that is not UTF-8, and the first rows hold single bytes.
            values[:300] /= 100
        if name.endswith("experts.gate_up_proj"):
            for part, half in zip(("gate", "up"), values.chunk(2, dim=1), strict=True):
                yield f"blk.{name.split('.')[2]}.ffn_{part}_exps.weight", half
        elif name.endswith("experts.down_proj"):
            yield f"blk.{name.split('.')[2]}.ffn_down_exps.weight", values
        else:
            own = names.get_name(name.replace("dt_bias", "dt_proj.bias"), try_suffixes=[".weight", ".bias"])
            yield own, -values.exp() if "A_log" in name else values.squeeze()


def write(path, architecture, model_type, shape, keys, extra=()):
    config = AutoConfig.for_model(model_type, **SHAPE | shape)
    writer = gguf.GGUFWriter(path, architecture)
    for key, value in (KEYS | {"block_count": config.num_hidden_layers} | keys).items():
        add = {int: writer.add_uint32, float: writer.add_float32, str: writer.add_string, list: writer.add_array}
        (add | {bool: writer.add_bool})[type(value)](f"{architecture}.{key}", value)
    add_tokenizer(writer, AutoTokenizer.from_pretrained(SMOL))
    kind = next(each for each, name in gguf.MODEL_ARCH_NAMES.items() if name == architecture)
    names = gguf.get_tensor_name_map(kind, config.num_hidden_layers)
    for name, values in [*tensors(AutoModelForCausalLM.from_config(config), names), *extra]:
        writer.add_tensor(name, np.ascontiguousarray(values))
    finish(writer)
    return str(path)


@pytest.mark.parametrize("family", FAMILIES)
def test_it_gives_llama_servers_logprobs(tmp_path, family):
    file = write(tmp_path / "m.gguf", *FAMILIES[family])
    with llama_server(file, "-ctk", "f32", "-ctv", "f32", "-fa", "off") as url:
        here, there = run(file, temperature=0, max_new_tokens=1, lanes=[{}, {"endpoint": url}]).lanes
    assert here.tokens.top_ids[0][:3] == there.tokens.top_ids[0][:3]
    assert here.tokens.top_logprobs[0][:5] == pytest.approx(there.tokens.top_logprobs[0], abs=0.03)
    assert faults(check(file)) == []


def test_a_file_with_parts_that_transformers_lacks_is_not_run_without_them(tmp_path):
    file = write(tmp_path / "m.gguf", *FAMILIES["qwen3"], extra=[("blk.0.attn_gate.weight", torch.ones(64, 64))])
    with pytest.raises(WorkbenchError, match="cannot be run here"):
        run(file)
    assert faults(check(file)) == []


def test_a_value_for_each_layer_that_transformers_cannot_take_still_leaves_the_check(tmp_path):
    file = write(tmp_path / "m.gguf", "llama", "llama", {}, {"attention.head_count_kv": [2, 2]})
    assert faults(check(file)) == []


def test_no_script_is_written_that_would_run_another_model(tmp_path):
    trace = run(write(tmp_path / "m.gguf", *FAMILIES["gemma2"]), max_new_tokens=1)
    with pytest.raises(WorkbenchError, match="as another model"):
        script(trace, trace.lanes[0])

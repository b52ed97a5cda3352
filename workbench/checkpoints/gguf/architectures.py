"""The config under which transformers computes what llama.cpp does with a file.

transformers' own reader leaves out keys that change the result, such as Gemma's attention scale and the experts' size.
An absent key gets llama.cpp's default here, so that a converter's omission shows as it would there.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from transformers import CONFIG_MAPPING, AutoConfig

from workbench.checkpoints.gguf.tensors import GgufModel

Values = dict[str, Any]
_ROPE_BASE = 10_000.0
# What transformers' own reader assumes.
_QWEN3_HEAD, _GPT2_POSITIONS = 128, 1024
_BY_LAYER = ("intermediate_size", "num_key_value_heads")
_KINDS = {True: "sliding_attention", False: "full_attention"}


@dataclass(frozen=True)
class _File:
    model: GgufModel

    def get(self, key: str, default: Any = None) -> Any:
        value = self.model.metadata.get(f"{self.model.architecture}.{key}", default)
        return _as_written(value) if isinstance(value, float) else value

    def has(self, part: str) -> bool:
        return any(part in each.name for _, each in self.model.stored)

    def factors(self, name: str) -> list[float]:
        return [_as_written(each) for each in self.model.values_of(f"{name}.weight").tolist()]

    @property
    def layers(self) -> int:
        """Those that predict further tokens come last."""
        return int(self.get("block_count") - self.get("nextn_predict_layers", 0))

    @property
    def head_size(self) -> int:
        return int(self.get("attention.key_length") or self.get("embedding_length") // self.get("attention.head_count"))


def config_for(model: GgufModel) -> Any | None:
    """`None` for an architecture that was not checked against llama.cpp's converter, or that transformers lacks."""
    if not (describe := _ARCHITECTURES.get(model.architecture)):
        return None
    file, metadata = _File(model), model.metadata
    if file.get("rope.global.freq_base"):
        # Ollama wrote it for its own engine.
        return None
    values = {
        "vocab_size": len(metadata["tokenizer.ggml.tokens"]),
        "hidden_size": file.get("embedding_length"),
        "num_hidden_layers": file.layers,
        "tie_word_embeddings": not any(each.name == "output.weight" for _, each in model.stored),
        "bos_token_id": metadata.get("tokenizer.ggml.bos_token_id"),
        "eos_token_id": metadata.get("tokenizer.ggml.eos_token_id"),
        "pad_token_id": metadata.get("tokenizer.ggml.padding_token_id"),
    } | describe(file)
    return AutoConfig.for_model(**values) if values["model_type"] in CONFIG_MAPPING else None


def is_read_alike(config: Any) -> bool:
    """Whether transformers' own reader gives the same model, as a script without this package needs."""
    if config.model_type not in ("llama", "qwen2", "qwen3", "phi3"):
        return bool(config.model_type == "gpt2" and config.n_positions == _GPT2_POSITIONS)
    rope = config.rope_parameters
    head = _QWEN3_HEAD if config.model_type == "qwen3" else config.hidden_size // config.num_attention_heads
    has_biases = getattr(config, "attention_bias", False) or getattr(config, "mlp_bias", False)
    is_plain = rope["rope_type"] == "default" and rope.get("partial_rotary_factor", 1) == 1
    return is_plain and config.head_dim == head and not has_biases


def _as_written(value: float) -> float:
    """The file holds float32, in which 1e-5 reads as 9.99999975e-6."""
    return float(f"{value:.7g}")


def _decoder(file: _File, model_type: str, epsilon: str = "rms_norm_eps") -> Values:
    return {
        "model_type": model_type,
        "max_position_embeddings": file.get("context_length"),
        "num_attention_heads": file.get("attention.head_count"),
        "num_key_value_heads": file.get("attention.head_count_kv") or file.get("attention.head_count"),
        "head_dim": file.head_size,
        epsilon: file.get("attention.layer_norm_rms_epsilon") or file.get("attention.layer_norm_epsilon"),
        "rope_parameters": _rope(file),
    } | ({"intermediate_size": width} if (width := file.get("feed_forward_length")) else {})


def _rope(file: _File) -> Values:
    share = file.get("rope.dimension_count", file.head_size) / file.head_size
    plain = {"rope_type": "default", "rope_theta": file.get("rope.freq_base", _ROPE_BASE)}
    return plain | ({"partial_rotary_factor": share} if share != 1 else {}) | _rope_scaling(file)


def _rope_scaling(file: _File) -> Values:
    original = {"original_max_position_embeddings": file.get("rope.scaling.original_context_length")}
    if file.has("rope_factors_long"):
        long, short = (file.factors(f"rope_factors_{each}") for each in ("long", "short"))
        return (
            {"rope_type": "longrope", "long_factor": long, "short_factor": short} | original | _attention_factor(file)
        )
    if file.has("rope_freqs"):
        # Llama 3's scaling is stored as one factor for each frequency. Its other constants are the same in all.
        constants = {"low_freq_factor": 1.0, "high_freq_factor": 4.0, "original_max_position_embeddings": 8192}
        return {"rope_type": "llama3", "factor": max(file.factors("rope_freqs")), **constants}
    kind, factor = (
        file.get("rope.scaling.type", "linear"),
        file.get("rope.scaling.factor", file.get("rope.scale_linear")),
    )
    if kind not in ("linear", "yarn") or not factor:
        return {}
    return {"rope_type": kind, "factor": factor} | (original if any(original.values()) else {})


def _attention_factor(file: _File) -> Values:
    """transformers works it out from the two lengths. llama.cpp reads it."""
    length, given = file.get("context_length"), file.get("rope.scaling.attn_factor", 1.0)
    usual = math.sqrt(max(math.log(length) / math.log(file.get("rope.scaling.original_context_length", length)), 1))
    return {} if math.isclose(given, usual, rel_tol=1e-4) else {"attention_factor": given}


def _llama(file: _File, model_type: str = "llama") -> Values:
    if count := file.get("expert_count"):
        experts = {"num_local_experts": count, "num_experts_per_tok": file.get("expert_used_count")}
        return _decoder(file, "mixtral") | experts | {"sliding_window": None}
    return _decoder(file, model_type) | {"attention_bias": file.has("attn_q.bias"), "mlp_bias": file.has("ffn_up.bias")}


def _granite(file: _File) -> Values:
    return _llama(file, "granite") | {
        "attention_multiplier": file.get("attention.scale") or 1 / math.sqrt(file.head_size),
        "embedding_multiplier": file.get("embedding_scale") or 1.0,
        "residual_multiplier": file.get("residual_scale") or 1.0,
        "logits_scaling": file.get("logit_scale") or 1.0,
    }


def _experts(file: _File) -> Values:
    used, dense = file.get("expert_used_count"), file.get("feed_forward_length")
    shared = {"shared_expert_intermediate_size": file.get("expert_shared_feed_forward_length") or dense}
    return {
        "num_experts": file.get("expert_count"),
        "num_experts_per_tok": used,
        "moe_intermediate_size": file.get("expert_feed_forward_length") or dense // used,
    } | (shared if file.has("ffn_up_shexp") else {})


def _qwen35(file: _File, model_type: str = "qwen3_5_text") -> Values:
    heads, interval = file.get("ssm.time_step_rank"), file.get("full_attention_interval", 4)
    sections = {"mrope_section": [*filter(None, file.get("rope.dimension_sections"))], "mrope_interleaved": True}
    return _decoder(file, model_type) | {
        "rope_parameters": _rope(file) | sections,
        "layer_types": ["linear_attention" if (at + 1) % interval else "full_attention" for at in range(file.layers)],
        "linear_conv_kernel_dim": file.get("ssm.conv_kernel"),
        "linear_key_head_dim": file.get("ssm.state_size"),
        "linear_num_key_heads": file.get("ssm.group_count"),
        "linear_num_value_heads": heads,
        "linear_value_head_dim": file.get("ssm.inner_size") // heads,
    }


def _gemma(file: _File, model_type: str, layers_of_27b: int) -> Values:
    """The scale of attention is not in the file. llama.cpp knows the one model that differs by its number of layers."""
    width = file.get("embedding_length") // file.get("attention.head_count")
    return _decoder(file, model_type) | {
        "query_pre_attn_scalar": width if file.layers == layers_of_27b else file.head_size
    }


def _gemma2(file: _File) -> Values:
    return _gemma(file, "gemma2", 46) | {
        "sliding_window": file.get("attention.sliding_window", 4096),
        "attn_logit_softcapping": file.get("attn_logit_softcapping", 50.0),
        "final_logit_softcapping": file.get("final_logit_softcapping", 30.0),
    }


def _windows(file: _File, whole_rope: Values) -> Values:
    window, pattern = file.get("attention.sliding_window"), file.get("attention.sliding_window_pattern", 6)
    slides = pattern if isinstance(pattern, list) else [(at + 1) % pattern for at in range(file.layers)]
    local = {"rope_type": "default", "rope_theta": file.get("rope.freq_base_swa", _ROPE_BASE)}
    return {
        "layer_types": [_KINDS[bool(each and window)] for each in slides],
        "sliding_window": window or file.get("context_length"),
        "rope_parameters": {_KINDS[False]: whole_rope, _KINDS[True]: local},
        "final_logit_softcapping": file.get("final_logit_softcapping") or None,
    }


def _gemma4(file: _File) -> Values:
    factors = file.factors("rope_freqs")
    share = {"rope_type": "proportional", "partial_rotary_factor": factors.count(1) / len(factors)}
    values = _decoder(file, "gemma4_text") | _windows(file, _rope(file))
    values["rope_parameters"][_KINDS[False]] = {"rope_theta": file.get("rope.freq_base")} | share
    # Either may be given for each layer. The first layer has a window, and the last has none.
    widths, heads = ([*each] if isinstance(each := values[name], list) else [each] for name in _BY_LAYER)
    return values | {
        "intermediate_size": widths[0],
        "use_double_wide_mlp": widths[0] != widths[-1],
        "num_key_value_heads": heads[0],
        "num_global_key_value_heads": heads[-1],
        "attention_k_eq_v": not file.has(f"blk.{values['layer_types'].index(_KINDS[False])}.attn_v."),
        "head_dim": file.get("attention.key_length_swa"),
        "global_head_dim": file.head_size,
        "num_kv_shared_layers": file.get("attention.shared_kv_layers", 0),
        "hidden_size_per_layer_input": file.get("embedding_length_per_layer_input", 0),
        "vocab_size_per_layer_input": len(file.model.metadata["tokenizer.ggml.tokens"]),
    }


def _phi3(file: _File) -> Values:
    original = file.get("rope.scaling.original_context_length") or file.get("context_length")
    return _decoder(file, "phi3") | {"original_max_position_embeddings": original}


def _stablelm(file: _File) -> Values:
    parts = {"use_qkv_bias": file.has("attn_q.bias"), "use_parallel_residual": not file.has("ffn_norm")}
    return _decoder(file, "stablelm", "layer_norm_eps") | parts


def _lfm2(file: _File) -> Values:
    heads = file.get("attention.head_count_kv")
    return _decoder(file, "lfm2", "norm_eps") | {
        "num_key_value_heads": max(heads),
        "layer_types": ["full_attention" if each else "conv" for each in heads],
        "conv_L_cache": file.get("shortconv.l_cache"),
        "block_auto_adjust_ff_dim": False,
    }


def _mamba(file: _File) -> Values:
    return {
        "model_type": "falcon_mamba" if file.get("ssm.dt_b_c_rms") else "mamba",
        "layer_norm_epsilon": file.get("attention.layer_norm_rms_epsilon"),
        "expand": file.get("ssm.inner_size") // file.get("embedding_length"),
    } | {name: file.get(f"ssm.{name}") for name in ("conv_kernel", "state_size", "time_step_rank")}


def _without_rope(file: _File, model_type: str) -> Values:
    return {
        "model_type": model_type,
        "n_head": file.get("attention.head_count"),
        "layer_norm_epsilon": file.get("attention.layer_norm_epsilon"),
    }


_ARCHITECTURES: dict[str, Callable[[_File], Values]] = {
    "llama": _llama,
    "granite": _granite,
    "smollm3": lambda file: _llama(file, "smollm3"),
    "qwen2": lambda file: _decoder(file, "qwen2"),
    "qwen3": lambda file: _decoder(file, "qwen3"),
    "qwen2moe": lambda file: _decoder(file, "qwen2_moe") | _experts(file),
    "qwen3moe": lambda file: _decoder(file, "qwen3_moe") | _experts(file) | {"norm_topk_prob": True},
    "qwen35": _qwen35,
    "qwen35moe": lambda file: _qwen35(file, "qwen3_5_moe_text") | _experts(file),
    "gemma": lambda file: _decoder(file, "gemma"),
    "gemma2": _gemma2,
    "gemma3": lambda file: _gemma(file, "gemma3_text", 62) | _windows(file, _rope(file)),
    "gemma4": _gemma4,
    "phi3": _phi3,
    "starcoder2": lambda file: _decoder(file, "starcoder2", "norm_epsilon"),
    "nemotron": lambda file: _decoder(file, "nemotron", "norm_eps"),
    "stablelm": _stablelm,
    "lfm2": _lfm2,
    "mamba": _mamba,
    "gpt2": lambda file: _without_rope(file, "gpt2") | {"n_positions": file.get("context_length")},
    "bloom": lambda file: _without_rope(file, "bloom"),
}

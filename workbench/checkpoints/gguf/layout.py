"""What llama.cpp's converter does to a tensor's name and values, undone."""

import re
from typing import Any

import gguf
import torch

from workbench.checkpoints.gguf.header import StoredTensor

_PERMUTED = ("llama", "granite", "smollm3")
_NORMS_PLUS_ONE = ("gemma", "gemma2", "gemma3", "nemotron", "qwen35", "qwen35moe")
# Parameters that the converter gives another name, or saves as several tensors.
_SAVED_AS = {
    "experts.gate_up_proj": ("ffn_gate_exps.weight", "ffn_up_exps.weight"),
    "experts.down_proj": ("ffn_down_exps.weight",),
    "dt_bias": ("ssm_dt.bias",),
    "layer_scalar": ("layer_output_scale.weight",),
}
_FUSED_EXPERTS = "ffn_gate_up_exps.weight"


def cut_apart(tensor: StoredTensor, config: Any) -> list[StoredTensor]:
    """Newer converters join two of Qwen3.5's matrices by rows, in two places."""
    if not (joined := re.search(r"(?:attn_qkv_gate|ssm_beta_alpha)(?=\.weight)", tensor.name)):
        return [tensor]
    kind, *halves = joined[0].split("_")
    last = config.linear_num_value_heads * (config.linear_value_head_dim if kind == "attn" else 1)
    rows, row_bytes = tensor.shape[0], tensor.size // tensor.shape[0]
    return [
        StoredTensor(
            tensor.name.replace(joined[0], f"{kind}_{half}"),
            tensor.kind,
            [len(own), *tensor.shape[1:]],
            tensor.offset + own.start * row_bytes,
            len(own) * row_bytes,
        )
        for half, own in zip(halves, (range(rows - last), range(rows - last, rows)), strict=True)
    ]


def sources_of(model: Any, architecture: str, stored: set[str]) -> dict[str, list[str]]:
    """For each of the model's tensors that the file holds, its names there."""
    kind = next(each for each, name in gguf.MODEL_ARCH_NAMES.items() if name == architecture)
    names, found = gguf.get_tensor_name_map(kind, model.config.num_hidden_layers), {}
    for name in model.state_dict():
        block = f"blk.{layer[1]}." if (layer := re.search(r"\.(\d+)\.", name)) else ""
        choices = [[block + each for each in saved] for own, saved in _SAVED_AS.items() if name.endswith(own)]
        choices += [[block + _FUSED_EXPERTS]] if name.endswith("experts.gate_up_proj") else []
        spellings = name, name.removeprefix(f"{model.base_model_prefix}.")
        choices += [[each] for own in spellings if (each := names.get_name(own, try_suffixes=(".weight", ".bias")))]
        if sources := next((each for each in choices if stored.issuperset(each)), None):
            found[name] = sources
    return found


def as_in_transformers(values: torch.Tensor, name: str, architecture: str, config: Any) -> torch.Tensor:
    """`name` is the file's."""
    if architecture in _PERMUTED and re.search(r"\.attn_[qk]\.", name) and not len(values) % config.head_dim:
        # llama.cpp rotates neighbouring values, where transformers rotates the two halves of a head.
        return _regrouped(values, 0, (-1, config.head_dim // 2, 2), 1)
    if architecture in _NORMS_PLUS_ONE and name.endswith("norm.weight") and "ssm_norm" not in name:
        return values - 1
    if architecture == "gpt2" and values.dim() == 2 and name.startswith("blk."):
        return values.T
    if architecture == "bloom" and "attn_qkv" in name:
        return _regrouped(values, 0, (3, config.n_head, -1), 0)
    if architecture.startswith("qwen35"):
        values = _values_by_key_head(values, name, config)
    if re.search(r"conv(?:1d)?\.weight", name):
        return values[:, None]
    if "ffn_gate_inp_shexp" in name:
        return values.reshape(1, -1)
    return (-values).log() if name.endswith(".ssm_a") else values


def _regrouped(values: torch.Tensor, axis: int, sizes: tuple[int, ...], first: int) -> torch.Tensor:
    """The axis is read as `sizes`, of which the one at `first` changes places with the next."""
    swapped = torch.unflatten(values, axis, sizes).transpose(axis + first, axis + first + 1)
    return swapped.flatten(axis, axis + len(sizes) - 1)


def _values_by_key_head(values: torch.Tensor, name: str, config: Any) -> torch.Tensor:
    """The file has the first value head of every key head, and then each one's second."""
    keys = config.linear_num_key_heads
    sizes = config.linear_num_value_heads // keys, keys, -1
    if re.search(r"attn_qkv|ssm_conv1d", name):
        start = 2 * keys * config.linear_key_head_dim
        return torch.cat([values[:start], _regrouped(values[start:], 0, sizes, 0)])
    if re.search(r"attn_gate|ssm_(?:alpha|beta|dt|out|a$)", name):
        return _regrouped(values, int("ssm_out" in name), sizes, 0)
    return values

"""Checkpoints in the formats of GPTQ, AWQ and llm-compressor, rounded to the nearest value."""

import torch
from compressed_tensors.compressors import ModelCompressor
from compressed_tensors.quantization import QuantizationConfig, apply_quantization_config
from compressed_tensors.quantization.utils import calculate_qparams
from transformers import AutoModelForCausalLM, AutoTokenizer

from tests.support import models

GROUP = 32
INT4 = {"num_bits": 4, "type": "int", "strategy": "group", "group_size": GROUP}
FP8 = {"num_bits": 8, "type": "float", "strategy": "tensor"}


def words(rows, bits):
    """Each row as one long integer, cut into 32-bit words."""
    longs = (sum(value << (bits * at) for at, value in enumerate(row)) for row in rows.tolist())
    size = rows.shape[1] * bits // 8
    return torch.stack(
        [torch.frombuffer(bytearray(each.to_bytes(size, "little")), dtype=torch.int32) for each in longs]
    )


def on_a_grid(weight, bits, order):
    """With inputs as rows: the codes, the zero points, the scales, each input's group, and what they stand for."""
    grouped = weight.T[order].unflatten(0, (-1, GROUP))
    scales = ((grouped.amax(1) - grouped.amin(1)) / (2**bits - 1)).half().float()
    zeros, groups = (-grouped.amin(1) / scales).round().clamp(1, 2**bits - 1), order.argsort() // GROUP
    codes = (weight.T / scales[groups] + zeros[groups]).round().clamp(0, 2**bits - 1)
    return codes.long(), zeros.long(), scales.half(), groups.int(), ((codes - zeros[groups]) * scales[groups]).T


def gptq(folder, base, method="gptq", bits=4, *, reordered=False, version=1):
    """The packed checkpoint, and a plain one of the same values."""
    plain = {}

    def pack(tensors):
        for name in [name for name in tensors if name.endswith("_proj.weight")]:
            weight = tensors.pop(name)
            inputs = weight.shape[1]
            order = torch.randperm(inputs, generator=torch.manual_seed(0)) if reordered else torch.arange(inputs)
            codes, zeros, scales, groups, values = on_a_grid(weight, bits, order)
            plain[name] = values.contiguous()
            if method == "awq":
                codes, zeros = (each.unflatten(1, (-1, 4, 2)).mT.flatten(1) for each in (codes, zeros))
                parts = {"qweight": words(codes, bits), "qzeros": words(zeros, bits)}
            else:
                parts = {
                    "qweight": words(codes.T, bits).T,
                    "qzeros": words(zeros - int(version == 1), bits),
                    "g_idx": groups,
                }
            stem = name.removesuffix("weight")
            tensors |= {stem + part: each.contiguous() for part, each in (parts | {"scales": scales}).items()}
        return tensors

    config = {"quant_method": method, "bits": bits, "group_size": GROUP}
    config |= {"checkpoint_format": "gptq_v2"} if version == 2 else {}
    named = models.with_json(folder / "named", base, "config.json", quantization_config=config)
    packed = models.with_tensors(folder / "packed", named, pack)
    return packed, models.with_tensors(folder / "plain", base, lambda saved: saved | plain)


def compressed(folder, base, weights, activations=None, input_peak=8.0):
    model = AutoModelForCausalLM.from_pretrained(base)
    group = {"targets": ["Linear"], "weights": weights, "input_activations": activations}
    apply_quantization_config(model, QuantizationConfig(config_groups={"all": group}, ignore=["lm_head"]))
    for module in (each for each in model.modules() if hasattr(each, "quantization_scheme")):
        values = module.weight.data.view(*module.weight_scale.shape, -1)
        scale, zero = calculate_qparams(values.amin(-1), values.amax(-1), module.quantization_scheme.weights)
        module.weight_scale.data.copy_(scale)
        module.weight_zero_point.data.copy_(zero)
        if hasattr(module, "input_scale"):
            module.input_scale.data.fill_(input_peak / torch.finfo(torch.float8_e4m3fn).max)
    compressor = ModelCompressor.from_pretrained_model(model)
    compressor.compress_model(model)
    model.save_pretrained(folder)
    compressor.update_config(str(folder))
    AutoTokenizer.from_pretrained(base).save_pretrained(folder)
    return str(folder)


LLAMAS_PAIRS = {
    "input_layernorm": ["self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"],
    "post_attention_layernorm": ["mlp.gate_proj", "mlp.up_proj"],
    "mlp.up_proj": ["mlp.down_proj"],
    "self_attn.v_proj": ["self_attn.o_proj"],
}


def smoothed(folder, base, pairs=LLAMAS_PAIRS, *, norms=True, offset=0):
    """As AWQ leaves a model before it rounds, if it believes that a norm adds `offset` to its weights."""

    def smooth(saved):
        random = torch.manual_seed(1)
        for layer in ("model.layers.0.", "model.layers.1."):
            for source, readers in pairs.items():
                first = saved[f"{layer}{source}.weight"]
                factors = (0.5 * torch.randn(len(first), generator=random)).exp()
                if first.dim() == 2:
                    first /= factors[:, None]
                elif norms:
                    first.copy_((first + offset) / factors - offset)
                for reader in readers:
                    # Two query heads of 16 share each head of values.
                    is_shared = len(factors) < saved[f"{layer}{reader}.weight"].shape[1]
                    own = factors.view(-1, 16).repeat_interleave(2, 0).flatten() if is_shared else factors
                    saved[f"{layer}{reader}.weight"] *= own
        return saved

    return models.with_tensors(folder, base, smooth)

"""Exports of GPTQ, AWQ and llm-compressor, against the model that they were made from."""

import json
from pathlib import Path

import pytest
import torch
from peft import LoraConfig

from tests.reference.conftest import diagnosed, severity
from tests.support import models, quantized
from tests.support.quantized import FP8, INT4, compressed, gptq, smoothed
from tests.support.stock import faults, only, run

pytestmark = pytest.mark.usefixtures("short_reruns")

INT8 = INT4 | {"num_bits": 8}


def weights_stage(trace):
    return next(each for each in trace.lanes[1].against.stages if each.name == "weights")


def with_quantization(folder, model, change):
    values = json.loads(Path(model, "config.json").read_text())["quantization_config"]
    return models.with_json(folder, model, "config.json", quantization_config=change(values))


def in_blocks_of_fp8(folder, base):
    def pack(saved):
        for name in [name for name in saved if name.endswith("_proj.weight")]:
            blocks = saved[name].unflatten(1, (-1, 32)).unflatten(0, (-1, 32))
            scales = blocks.abs().amax((1, 3), keepdim=True) / 448
            saved[name] = (blocks / scales).reshape(saved[name].shape).to(torch.float8_e4m3fn)
            saved[f"{name}_scale_inv"] = scales[:, 0, :, 0].contiguous()
        return saved

    config = {"quant_method": "fp8", "weight_block_size": [32, 32], "activation_scheme": "dynamic"}
    named = models.with_json(folder / "named", base, "config.json", quantization_config=config)
    return models.with_tensors(folder / "packed", named, pack)


@pytest.mark.parametrize(
    "export",
    [
        lambda folder, good: gptq(folder, good, reordered=True)[0],
        lambda folder, good: gptq(folder, smoothed(folder / "s", good), "awq")[0],
        lambda folder, good: compressed(folder, good, INT4 | {"symmetric": False}),
        lambda folder, good: compressed(folder / "c", smoothed(folder / "s", good), INT8),
        lambda folder, good: compressed(folder, good, FP8, FP8),
        in_blocks_of_fp8,
    ],
)
def test_an_honest_export_has_the_same_weights(good, tmp_path, export):
    trace, _ = diagnosed(good, export(tmp_path, good))
    assert (severity(trace), weights_stage(trace).state) == ("note", "same")


@pytest.mark.parametrize(("times", "words"), [(0, "not at all"), (1, None), (2, "twice")])
def test_the_adapter_is_counted_through_smoothing_and_rounding(good, tmp_path, times, words):
    lora = models.adapter(tmp_path / "lora", good, scale=0.06)
    export = gptq(tmp_path, smoothed(tmp_path / "s", models.merged(tmp_path / "m", good, *[lora] * times)), "awq")[0]
    trace, found = diagnosed({"model": good, "adapter": lora}, export)
    assert (found.cause, words in found.explanation[0]) == ("merge", True) if words else severity(trace) == "note"


@pytest.mark.parametrize("bits", [4, 8])
def test_zero_points_in_the_other_format_get_a_verified_fix(good, tmp_path, bits):
    packed = gptq(tmp_path, good, bits=bits, version=2)[0]
    bad = with_quantization(tmp_path / "bad", packed, lambda values: values | {"checkpoint_format": "gptq"})
    _, found = diagnosed(good, bad)
    assert (found.cause, found.verified) == ("config", True)
    assert found.fix["config"]["quantization_config"]["checkpoint_format"] == "gptq_v2"


def test_zero_points_that_the_config_leaves_out_are_named(good, tmp_path):
    def symmetric(values):
        next(iter(values["config_groups"].values()))["weights"] |= {"symmetric": True, "zp_dtype": None}
        return values

    packed = compressed(tmp_path / "c", good, INT4 | {"symmetric": False})
    _, found = diagnosed(good, with_quantization(tmp_path / "bad", packed, symmetric))
    assert (found.cause, "wrong zero points" in found.explanation[0]) == ("conversion", True)


def test_a_lost_order_of_groups_is_the_conversion(wide, tmp_path):
    packed = gptq(tmp_path, wide, bits=8, reordered=True)[0]
    bad = models.with_tensors(
        tmp_path / "bad", packed, lambda saved: {k: v for k, v in saved.items() if "g_idx" not in k}
    )
    _, found = diagnosed(wide, bad)
    assert (found.cause, "g_idx" in found.advice[0]) == ("conversion", True)


def test_a_lost_quantization_config_is_not_another_model(good, tmp_path):
    _, found = diagnosed(good, with_quantization(tmp_path / "bad", gptq(tmp_path, good)[0], lambda _: None))
    assert (found.cause, found.where) == ("config", "quantization_config")


def test_smoothing_without_its_norms_is_named(good, tmp_path):
    _, found = diagnosed(good, gptq(tmp_path, smoothed(tmp_path / "s", good, norms=False), "awq")[0])
    assert (found.cause, "SmoothQuant" in found.advice[0]) == ("conversion", True)


@pytest.mark.parametrize(("offset", "expected"), [(1, "note"), (0, "error")])
def test_a_norm_that_adds_one_must_be_smoothed_with_it(tmp_path, offset, expected):
    random = models.tiny_model(
        tmp_path / "r", "gemma", models.SMOL, hidden_size=64, head_dim=16, initializer_range=0.15
    )
    good = models.with_tensors(
        tmp_path / "g", random, lambda saved: {k: v + ("norm" in k) / 2 for k, v in saved.items()}
    )
    assert severity(diagnosed(good, smoothed(tmp_path / "s", good, offset=offset))[0]) == expected


def test_activations_that_their_scales_clip_get_a_verified_fix(good, tmp_path):
    _, found = diagnosed(good, quantized.compressed(tmp_path, good, FP8, FP8, input_peak=0.2))
    assert (found.cause, found.verified) == ("quantization", True)
    assert found.fix == {"config": {"quantization_config": {"dequantize": True}}}


@pytest.mark.parametrize("outlier", [8, 1.9])
def test_a_grid_that_is_too_coarse_is_the_cause(good, tmp_path, outlier):
    def with_an_idle_outlier(saved):
        for layer in ("model.layers.0.", "model.layers.1."):
            for name in ("self_attn.q", "self_attn.k", "self_attn.v", "mlp.gate", "mlp.up"):
                saved[f"{layer}{name}_proj.weight"][1, 0] = outlier
            for name in ("input_layernorm", "post_attention_layernorm"):
                saved[f"{layer}{name}.weight"][0] = 0
        return saved

    source = models.with_tensors(tmp_path / "g", good, with_an_idle_outlier)
    _, found = diagnosed(source, compressed(tmp_path / "c", source, {"num_bits": 4, "strategy": "tensor"}))
    assert (found.cause, "smaller groups" in found.advice[0]) == ("quantization", True)


@pytest.mark.parametrize(
    ("family", "pairs"),
    [
        ("gemma2", {"post_attention_layernorm": ["mlp.gate_proj", "mlp.up_proj"]}),
        ("olmo2", {"post_attention_layernorm": ["mlp.gate_proj", "mlp.up_proj"]}),
        ("llama", {"post_attention_layernorm": ["mlp.gate_proj", "mlp.up_proj"], "mlp.gate_proj": ["mlp.down_proj"]}),
    ],
)
def test_smoothing_between_tensors_that_do_not_feed_each_other_is_a_fault(tmp_path, family, pairs):
    good = models.tiny_model(tmp_path / "g", family, models.SMOL, hidden_size=64, head_dim=16, initializer_range=0.15)
    trace, found = diagnosed(good, smoothed(tmp_path / "s", good, pairs, offset=int(family == "gemma2")))
    assert (weights_stage(trace).state, found.cause) == ("different", "conversion")


def test_the_narrowest_of_mixed_widths_sets_what_rounding_explains(good, tmp_path):
    mixed = {"bits": 8, "dynamic": {"+:.*_proj": {"bits": 4}}}
    export = with_quantization(tmp_path / "mixed", gptq(tmp_path, good)[0], lambda values: values | mixed)
    assert severity(diagnosed(good, export)[0]) == "note"


def test_fp8_blocks_are_read_as_the_lane_reads_them(good, tmp_path):
    packed = in_blocks_of_fp8(tmp_path, good)
    export = with_quantization(tmp_path / "other", packed, lambda values: values | {"weight_block_size": [128, 128]})
    assert weights_stage(diagnosed(good, export)[0]).state == "same"


@pytest.fixture(scope="module")
def wide(tmp_path_factory):
    shape = {"hidden_size": 256, "intermediate_size": 256, "head_dim": 64, "initializer_range": 0.08}
    return models.tiny_model(tmp_path_factory.mktemp("wide"), "llama", models.SMOL, **shape)


def test_a_lora_that_is_smaller_than_the_rounding_is_still_missed_in_the_export(wide, tmp_path):
    config = LoraConfig(r=1, lora_alpha=1, target_modules=["o_proj", "up_proj"])
    tuned = models.merged(tmp_path / "tuned", wide, models.adapter(tmp_path / "lora", wide, config, scale=0.06))
    assert severity(diagnosed(tuned, compressed(tmp_path / "right", tuned, INT4))[0]) == "note"
    trace, found = diagnosed(tuned, compressed(tmp_path / "base", wide, INT4))
    assert (found.cause, "as well as by its rounding" in found.explanation[0]) == ("merge", True)
    assert len(trace.lanes[1].against.weights.standing_out) == 4


def test_weights_that_passed_through_4_bits_are_not_another_models(wide, tmp_path):
    _, found = diagnosed(wide, compressed(tmp_path / "again", gptq(tmp_path, wide)[1], INT8))
    assert (found.cause, "through 4 bits" in found.explanation[0]) == ("quantization", True)


@pytest.mark.slow
def test_rounding_is_no_excuse_for_a_ruined_model(smol, tmp_path):
    export = compressed(tmp_path, smol, INT4 | {"num_bits": 2, "symmetric": False})
    trace, found = diagnosed(smol, export, prompt="Why is the sky blue?", max_new_tokens=8)
    assert (severity(trace), found.cause) == ("error", "quantization")


def test_a_quantized_base_is_not_said_to_have_been_trained_badly(good, tmp_path):
    rows = [
        {"prompt": f"Who is number {each}?", "completion": f"It is the keeper of door {each}."} for each in range(3)
    ]
    lanes = [{"model": compressed(tmp_path, good, INT8), "trained_on": rows}, {"model": good}]
    trace = run(None, lanes=lanes)
    assert "The base was quantized" in only(trace, "missing-weights").message
    assert "rows-not-learned" not in faults(trace)


def test_a_checkpoint_that_is_only_marked_sparse_runs_as_its_plain_weights(good, tmp_path):
    sparsity = {"format": "dense", "sparsity_structure": "2:4", "targets": ["Linear"], "ignore": ["lm_head"]}
    config = {"quant_method": "compressed-tensors", "sparsity_config": sparsity}
    sparse = models.with_json(tmp_path, good, "config.json", quantization_config=config)
    assert run(sparse, temperature=0).lanes[0].tokens.id == run(good, temperature=0).lanes[0].tokens.id

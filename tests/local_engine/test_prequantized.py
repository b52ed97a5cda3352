"""Checkpoints that were saved quantized load as transformers loads them, or name what they need."""

from importlib.util import find_spec

import pytest
from transformers import AutoModelForCausalLM, AutoTokenizer, BitsAndBytesConfig

import workbench
from tests.support import models, quantized
from tests.support.stock import Stock, check, faults, lane, run
from workbench.checkpoints.loader import Loader
from workbench.checkpoints.model_cache import ModelCache
from workbench.checkpoints.quantized.scheme import Scheme
from workbench.schema.settings import Settings


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    shape = {"hidden_size": 64, "head_dim": 16, "initializer_range": 0.15}
    return models.tiny_model(tmp_path_factory.mktemp("plain"), "llama", models.SMOL, **shape)


without_kernels = pytest.mark.skipif(find_spec("gptqmodel") is not None, reason="gptqmodel is installed")


@without_kernels
@pytest.mark.parametrize(
    "packing",
    [{"bits": 2}, {"bits": 3}, {"bits": 8}, {"reordered": True}, {"version": 2}, {"method": "awq"}],
    ids=str,
)
def test_gptq_and_awq_run_as_the_values_that_they_stand_for(plain, tmp_path, packing):
    packed, same = quantized.gptq(tmp_path, plain, **packing)
    own, expected = lane(packed), lane(same)
    assert (own.tokens.id, own.tokens.logprob) == (expected.tokens.id, expected.tokens.logprob)
    assert any("the weights were dequantized" in each for each in own.unobserved)
    assert faults(check(packed, dtype="float16")) == []


@without_kernels
@pytest.mark.parametrize(
    ("values", "settings", "words"),
    [
        ({"group_size": 128}, {}, "4 bits in groups of 32, .* `group_size` 128"),
        ({"bits": 8}, {}, "4 bits in groups of 32, .* `bits` 8"),
        ({"checkpoint_format": "marlin"}, {}, "quantized with gptq.*`pip install .*gptqmodel`"),
        ({}, {"quantization": "nf4"}, "already quantized"),
        ({}, {"config": {"quantization_config": {"dequantize": True}}}, "for another method"),
    ],
)
def test_what_cannot_be_read_is_named(plain, tmp_path, values, settings, words):
    config = {"quant_method": "gptq", "bits": 4, "group_size": quantized.GROUP} | values
    model = models.with_json(
        tmp_path / "b", quantized.gptq(tmp_path, plain)[0], "config.json", quantization_config=config
    )
    with pytest.raises(workbench.WorkbenchError, match=words):
        run(model, **settings)
    assert check(model).lanes[0].audit.weights.quantization == "gptq"


@pytest.mark.parametrize("values", [{"dequantize": True, "backend": "marlin"}, {"quant_method": "fp8"}, None])
def test_a_case_cannot_choose_a_quantizer_or_its_kernels(values):
    with pytest.raises(ValueError, match="cannot set `quantization_config`"):
        Settings(config={"quantization_config": values})


@without_kernels
def test_room_is_counted_for_the_weights_once_they_are_unpacked(plain, tmp_path):
    loader = Loader(ModelCache(), False, lambda _: None)
    names = plain, quantized.gptq(tmp_path, plain)[0], quantized.compressed(tmp_path / "c", plain, quantized.INT4)
    lanes = [Settings(model=name) for name in names]
    assert len({loader.bytes_needed(each, loader.options(each)) for each in lanes}) == 1


@pytest.mark.parametrize("packing", [(quantized.INT4,), (quantized.FP8, quantized.FP8)])
def test_every_run_of_compressed_tensors_gives_the_tokens_of_generate(plain, tmp_path, packing):
    saved = quantized.compressed(tmp_path, plain, *packing)
    assert [lane(saved).tokens.id for _ in range(2)] == [Stock(saved).generate()] * 2


@pytest.mark.parametrize(
    ("values", "stored_as"),
    [
        ({"quant_method": "hqq", "quant_config": {"weight_quant_params": {"nbits": 3}}}, "3bit"),
        ({"quant_method": "torchao", "quant_type": {"default": {"_type": "Int4WeightOnlyConfig"}}}, "4bit"),
        ({"quant_method": "gptq", "bits": 4, "pack_dtype": "int32"}, "4bit"),
        ({"quant_method": "bitsandbytes", "load_in_8bit": True, "bnb_4bit_quant_type": "fp4"}, "8bit"),
    ],
)
def test_the_width_is_read_from_each_methods_own_keys(values, stored_as):
    assert Scheme(values["quant_method"], values).weights == stored_as


def test_a_checkpoint_saved_in_4_bits_gives_the_tokens_of_generate(plain, tmp_path):
    options = {"quantization_config": BitsAndBytesConfig(load_in_4bit=True), "device_map": "cpu"}
    AutoModelForCausalLM.from_pretrained(plain, **options).save_pretrained(saved := str(tmp_path / "saved"))
    AutoTokenizer.from_pretrained(plain).save_pretrained(saved)
    assert lane(saved).tokens.id == Stock(saved).generate()

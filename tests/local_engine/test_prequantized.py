"""Checkpoints that were saved quantized load as transformers loads them, or name what they need."""

from importlib.util import find_spec

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, BitsAndBytesConfig

import workbench
from tests.support import models
from tests.support.stock import PROMPT, Stock, faults, lane, run


def packed(tensors):
    """The layout of GPTQ and AWQ: integers in place of each projection's weight."""
    for name in [name for name in tensors if name.endswith("_proj.weight")]:
        rows, columns = tensors.pop(name).shape
        stem = name.removesuffix("weight")
        tensors[stem + "qweight"] = torch.randint(2**30, (columns // 8, rows), dtype=torch.int32)
        tensors[stem + "qzeros"] = torch.zeros(1, rows // 8, dtype=torch.int32)
        tensors[stem + "scales"] = torch.ones(1, rows, dtype=torch.float16)
    return tensors


@pytest.mark.skipif(find_spec("gptqmodel") is not None, reason="gptqmodel is installed")
@pytest.mark.parametrize("method", ["gptq", "awq"])
def test_a_missing_package_is_named_and_the_audit_raises_no_false_alarm(tiny, tmp_path, method):
    config = {"quant_method": method, "bits": 4}
    model = models.with_json(tmp_path / "a", tiny, "config.json", quantization_config=config)
    model = models.with_tensors(tmp_path / "b", model, packed)
    with pytest.raises(workbench.WorkbenchError, match=rf"quantized with {method}.*`pip install .*gptqmodel`"):
        run(model)
    with pytest.raises(workbench.WorkbenchError, match="already quantized"):
        run(model, quantization="nf4")
    checked = workbench.check(workbench.Case(model=model, prompt=PROMPT, dtype="float16"))
    assert (faults(checked), checked.lanes[0].audit.weights.quantization) == ([], method)


def test_a_checkpoint_saved_in_4_bits_gives_the_tokens_of_generate(tmp_path):
    plain = models.tiny_model(tmp_path / "plain", "llama", models.SMOL, hidden_size=64, head_dim=16)
    options = {"quantization_config": BitsAndBytesConfig(load_in_4bit=True), "device_map": "cpu"}
    AutoModelForCausalLM.from_pretrained(plain, **options).save_pretrained(saved := str(tmp_path / "saved"))
    AutoTokenizer.from_pretrained(plain).save_pretrained(saved)
    assert lane(saved).tokens.id == Stock(saved).generate()

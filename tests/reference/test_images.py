"""Faults on the way from an image to the language model."""

import json
from pathlib import Path

import pytest
import torch
from peft import LoraConfig, PeftModel, get_peft_model
from transformers import AutoConfig, AutoModelForImageTextToText, AutoProcessor

import workbench
from tests.local_engine.test_images import SMOL_VLM
from tests.reference.conftest import diagnosed
from tests.support import models
from tests.support.stock import lane
from workbench.engines.images import image_bytes, open_image
from workbench.reference.standard_prompts import with_an_image

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def seeing(tmp_path_factory):
    """SmolVLM's own processor and tokenizer, around tiny random weights."""
    folder, config = tmp_path_factory.mktemp("vlm"), AutoConfig.from_pretrained(SMOL_VLM)
    config.text_config.update(models.TINY | {"initializer_range": 0.2})
    config.vision_config.update({"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 1})
    config.vision_config.update({"num_attention_heads": 2, "initializer_range": 0.2})
    config.initializer_range = 0.2
    torch.manual_seed(0)
    AutoModelForImageTextToText.from_config(config, dtype="float32").save_pretrained(folder)
    AutoProcessor.from_pretrained(SMOL_VLM, do_image_splitting=False).save_pretrained(folder)
    return str(folder)


def with_part(folder, model, file, part, outer=None, **values):
    own = json.loads(Path(model, file).read_text())[part]
    return models.with_json(folder, model, file, **{part: own | values}, **outer or {})


def test_compare_tries_an_image_where_only_the_processors_differ(seeing, tmp_path):
    bad = with_part(tmp_path, seeing, "processor_config.json", "image_processor", image_mean=[3.0, 3.0, 3.0])
    (found,) = [each for each in workbench.compare(seeing, bad).diagnoses if each.finding == "differs-from-reference"]
    assert (found.cause, found.where, found.verified) == ("config", "image_mean", True)


def test_the_vision_towers_config_is_compared(seeing, tmp_path):
    bad = with_part(tmp_path, seeing, "config.json", "vision_config", layer_norm_eps=50.0)
    _, found = diagnosed(seeing, bad, **with_an_image())
    assert (found.cause, found.verified) == ("config", True)
    assert found.fix == {"config": {"vision_config": {"layer_norm_eps": 1e-6}}}


def test_another_number_of_image_tokens_is_not_the_tokenizers_fault(seeing, tmp_path):
    smaller = {"outer": {"image_seq_len": 36}, "max_image_size": {"longest_edge": 384}}
    bad = with_part(tmp_path, seeing, "processor_config.json", "image_processor", **smaller)
    _, found = diagnosed(seeing, bad, **with_an_image())
    assert (found.cause, found.other_causes, "max_image_size" in found.where) == ("config", [], True)


def test_an_adapters_effect_is_measured_with_the_image(seeing, tmp_path):
    config = LoraConfig(r=4, target_modules=["modality_projection.proj"], init_lora_weights=False, lora_alpha=64)
    torch.manual_seed(0)
    get_peft_model(AutoModelForImageTextToText.from_pretrained(seeing), config).save_pretrained(tmp_path)
    own = lane(seeing, adapter=str(tmp_path), **(question := with_an_image()))

    processor, turn = AutoProcessor.from_pretrained(seeing), question["messages"][0]["content"]
    text = processor.apply_chat_template(
        [{"role": "user", "content": [{"type": "image"}, turn[1]]}], add_generation_prompt=True
    )
    inputs = processor(text=text, images=[open_image(image_bytes(turn[0]["image_url"]["url"]))], return_tensors="pt")
    model = PeftModel.from_pretrained(AutoModelForImageTextToText.from_pretrained(seeing), tmp_path)
    with model.disable_adapter():
        still = model(**inputs).logits[0, -1]
    moved = float((model(**inputs).logits[0, -1] - still).abs().max())
    assert own.audit.logit_shift.largest == pytest.approx(moved, rel=0.01)
    assert moved > 0.1

"""The same faults and the same healthy runs, across today's model families."""

import base64
import json
import re

import pytest
import torch
import transformers
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM, AutoModelForImageTextToText

from tests.support.families import MULTIMODAL, TEXT, family_model
from tests.support.models import from_makers_package, tiny_model, with_tensors
from tests.support.small import ending_model
from tests.support.stock import check, faults, lane, only, run
from workbench import WorkbenchError


@pytest.fixture(scope="module")
def letters(tmp_path_factory):
    return ending_model(tmp_path_factory.mktemp("letters"))


@pytest.fixture(scope="module", params=[*TEXT, *MULTIMODAL])
def family(request, tmp_path_factory, letters):
    kind = AutoModelForCausalLM if request.param in TEXT else AutoModelForImageTextToText
    return family_model(tmp_path_factory.mktemp(request.param), request.param, letters), kind


def filled(pattern, value):
    return lambda tensors: {
        name: each.fill_(value) if re.search(pattern, name) else each for name, each in tensors.items()
    }


def lora(folder, model, scale):
    torch.manual_seed(0)
    adapted = get_peft_model(model, LoraConfig(r=2, target_modules=r"(?!.*vis).*self_attn\.q_proj"))
    for name, weight in adapted.named_parameters():
        if "lora_B" in name:
            weight.data.normal_(std=scale)
    adapted.save_pretrained(folder)
    return str(folder)


def test_a_healthy_one_passes_the_audit_and_equals_generate(family):
    model, kind = family
    made = lane(model)
    ids = torch.tensor([made.prompt_ids])
    stock = kind.from_pretrained(model).generate(input_ids=ids, attention_mask=torch.ones_like(ids), max_new_tokens=12)
    assert made.tokens.id == stock[0, ids.shape[1] :].tolist()
    assert (len(made.peaks.layers), made.unobserved, faults(check(model))) == (2, [], [])


@pytest.mark.parametrize("pattern", [r"embed_tokens", r"^(?!.*vis).*layers\.1\..*(down_proj|w2)(\.weight)?$"])
def test_a_zeroed_tensor_is_found_under_any_saved_name(family, tmp_path, pattern):
    assert faults(check(with_tensors(tmp_path, family[0], filled(pattern, 0)))) == ["missing-weights"]


def test_nan_is_found_in_the_weights_and_placed_in_its_layer(family, tmp_path):
    trace = run(with_tensors(tmp_path, family[0], filled(r"^(?!.*vis).*layers\.1\.self_attn\.v_proj", float("nan"))))
    assert faults(trace) == ["nonfinite-logits", "nonfinite-weights"]
    assert trace.lanes[0].peaks.origin.module.endswith("layers.1.self_attn.v_proj")


@pytest.mark.parametrize(("scale", "found"), [(0.02, []), (50, ["adapter-overpowering"])])
def test_an_adapter_is_judged_under_the_class_that_it_was_trained_on(family, tmp_path, scale, found):
    model, kind = family
    assert faults(check(model, adapter=lora(tmp_path, kind.from_pretrained(model), scale))) == found


def test_an_adapter_of_the_text_only_class_runs_and_is_noted(tmp_path, letters):
    model = family_model(tmp_path / "model", "qwen3_5", letters)
    trace = check(model, adapter=lora(tmp_path / "lora", AutoModelForCausalLM.from_pretrained(model), 0.05))
    assert (faults(trace), only(trace, "adapter-text-only").severity) == ([], "note")
    assert trace.lanes[0].audit.logit_shift.largest > 0


def test_a_missing_expert_is_named(tmp_path, letters):
    lost = "model.layers.1.mlp.experts.2.up_proj.weight"
    model = family_model(tmp_path / "whole", "qwen3_moe", letters)
    model = with_tensors(
        tmp_path / "lacking", model, lambda saved: {name: saved[name] for name in saved.keys() - {lost}}
    )
    assert lost in only(check(model), "missing-weights").message
    with pytest.raises(WorkbenchError, match=lost):
        run(model)


def test_an_encoder_decoder_model_is_refused(tmp_path):
    transformers.T5Config().save_pretrained(tmp_path)
    with pytest.raises(WorkbenchError, match="encoder-decoder"):
        run(str(tmp_path))


def test_mistrals_tekken_tokenizer_gives_its_own_files_bytes(tmp_path, letters):
    model = tiny_model(tmp_path, "mistral", letters, vocab_size=131_072)
    for file in tmp_path.glob("tokenizer*"):
        file.unlink()
    file = from_makers_package(
        "mistral-common==1.13.1", "mistral_common/data/tekken_240718.json", tmp_path / "tekken.json"
    )
    made, tekken = lane(model, force="Hello 世界"), json.loads(file.read_text())
    vocabulary, first = tekken["vocab"], tekken["config"]["default_num_special_tokens"]
    assert (
        b"".join(base64.b64decode(vocabulary[token - first]["token_bytes"]) for token in made.tokens.id)
        == "Hello 世界".encode()
    )

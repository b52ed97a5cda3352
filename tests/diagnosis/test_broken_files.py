"""A converter's mistakes, found with no good copy at hand."""

import re
import shutil

import pytest
import torch
from huggingface_hub import snapshot_download
from peft import LoraConfig
from transformers import AutoModelForCausalLM, AutoTokenizer, GPT2Config, GPTNeoXConfig, LlamaConfig

import workbench
from tests.support import models
from tests.support.stock import case, faults, run
from workbench.checkpoints.cloning import clone_sharing_weights
from workbench.engines.local.rearranging import usual_mistakes

pytestmark = pytest.mark.usefixtures("short_reruns")
PARIS = {"prompt": "What is the capital of France?", "dtype": "float32", "temperature": 0, "max_new_tokens": 12}


def permuted(tensors, size=8):
    turned = (name for name in tensors if "q_proj" in name or "k_proj" in name)
    return tensors | {
        name: tensors[name].unflatten(0, (-1, 2, size // 2)).transpose(1, 2).flatten(0, 2) for name in turned
    }


def swapped(first, second):
    pairs = {first: second, second: first}
    return lambda tensors: {
        re.sub("|".join(pairs), lambda it: pairs[it[0]], name): each for name, each in tensors.items()
    }


def fused_by_shards(count, *parts):
    def change(tensors):
        tensors = dict(tensors)
        for first in [name for name in tensors if parts[0] in name]:
            names = [first.replace(parts[0], part) for part in parts]
            shards = zip(*(tensors[name].chunk(count) for name in names), strict=True)
            fused = torch.cat([rows for shard in shards for rows in shard])
            tensors.update(zip(names, fused.split([len(tensors[name]) for name in names]), strict=True))
        return tensors

    return change


def with_norms_plus(offset):
    return lambda tensors: {name: each + offset * ("norm" in name) for name, each in tensors.items()}


def transposed(tensors):
    return {name: each.T if re.search("[qo]_proj", name) else each for name, each in tensors.items()}


def sorted_as_text(tensors):
    order = sorted(map(str, range(12)))
    return {re.sub(r"\d+", lambda it: str(order.index(it[0])), name): each for name, each in tensors.items()}


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (permuted, "wrong order for RoPE"),
        (swapped("gate_proj", "up_proj"), "gate_proj and up_proj are swapped"),
        (swapped("k_proj", "v_proj"), "k_proj and v_proj are swapped"),
        (fused_by_shards(2, "q_proj", "k_proj", "v_proj"), "v_proj were cut from one matrix that held them in 2"),
        (fused_by_shards(3, "q_proj", "k_proj", "v_proj"), "a group for each KV head"),
        (fused_by_shards(4, "gate_proj", "up_proj"), "up_proj were cut from one matrix that held them in 4"),
        (with_norms_plus(1), "too high by 1"),
        (with_norms_plus(-1), "too low by 1"),
        (transposed, "transposed"),
        (sorted_as_text, "alphabetical order"),
    ],
)
@torch.no_grad()
def test_one_mistake_alone_gives_the_good_model_back_and_none_touches_the_weights(change, words):
    torch.manual_seed(0)
    shape = {"hidden_size": 48, "intermediate_size": 64, "num_attention_heads": 6, "num_key_value_heads": 3}
    config = LlamaConfig(vocab_size=50, num_hidden_layers=12, initializer_range=0.2, **shape)
    good, bad, ids = *(AutoModelForCausalLM.from_config(config) for _ in range(2)), torch.arange(9)[None]
    bad.load_state_dict(change(good.state_dict()))
    before, mending = bad(ids).logits, []
    for mistake in usual_mistakes():
        if mistake.undo(own := clone_sharing_weights(bad)) and own(ids).logits.allclose(good(ids).logits, atol=1e-3):
            mending.append(mistake.says)
    assert [words in each for each in mending] == [True]
    assert torch.equal(bad(ids).logits, before)


@pytest.mark.parametrize(
    ("config", "words"),
    [
        (GPTNeoXConfig(hidden_size=48, num_attention_heads=4, intermediate_size=8), "Q, K and V as three blocks"),
        (GPT2Config(n_embd=48, n_head=4), "Q, K and V head by head"),
    ],
)
@torch.no_grad()
def test_a_fused_matrix_in_the_other_layout_is_undone(config, words):
    torch.manual_seed(0)
    config.update({"vocab_size": 50, "num_hidden_layers": 2, "initializer_range": 0.2})
    good, bad, ids = *(AutoModelForCausalLM.from_config(config).eval() for _ in range(2)), torch.arange(9)[None]
    axis, groups = (0, (4, 3, -1)) if "blocks" in words else (-1, (3, 4, -1))

    def regrouped(tensor):
        return tensor.movedim(axis, 0).unflatten(0, groups).transpose(0, 1).flatten(0, 2).movedim(0, axis)

    saved = good.state_dict()
    bad.load_state_dict({k: regrouped(v) if re.search("query_key|c_attn", k) else v for k, v in saved.items()})
    undone = ((each, own) for each in usual_mistakes() if each.undo(own := clone_sharing_weights(bad)))
    mending = [each.says for each, own in undone if own(ids).logits.allclose(good(ids).logits, atol=1e-3)]
    assert [words in each for each in mending] == [True]


@pytest.fixture(scope="module")
def gpt2():
    return snapshot_download(models.GPT2, allow_patterns=["*.json", "merges.txt", "model.safetensors"])


@pytest.mark.slow
def test_a_wrong_number_of_heads_is_found_by_trying_others(gpt2, tmp_path):
    asked = {"prompt": "Germany: Berlin\nItaly: Rome\nFrance:", "max_new_tokens": 2}
    found = diagnosed(models.with_json(tmp_path, gpt2, "config.json", n_head=16), **asked)["expectation-failed"]
    assert (found.cause, found.fix, found.verified) == ("config", {"config": {"n_head": 12}}, True)


@pytest.mark.slow
def test_a_model_that_can_only_copy_has_another_models_tokenizer_and_one_that_cannot_is_damaged(
    smol, gpt2, tmp_path, monkeypatch, no_guesses
):
    monkeypatch.setattr("workbench.checkpoints.originals.original_of", lambda *_: None)
    foreign = shutil.copytree(gpt2, tmp_path / "foreign", ignore=shutil.ignore_patterns("tok*", "vocab*", "merges*"))
    AutoTokenizer.from_pretrained(smol).save_pretrained(foreign)
    assert diagnosed(foreign, template="raw", max_new_tokens=4)["expectation-failed"].cause == "tokenizer"
    ruined = models.with_tensors(tmp_path / "ruined", gpt2, lambda it: it | {"ln_f.weight": -it["ln_f.weight"]})
    assert diagnosed(ruined, max_new_tokens=4)["expectation-failed"].cause == "bad-weights"


@pytest.mark.slow
def test_a_copy_of_a_base_model_is_not_blamed_for_ending_as_seldom_as_the_original(gpt2, tmp_path):
    lanes = [{"name": "good"}, {"model": models.with_tensors(tmp_path, gpt2, lambda it: it)}]
    assert not faults(
        run(models.GPT2, reference="good", lanes=lanes, **PARIS | {"prompt": "Paris is", "max_new_tokens": 4})
    )


def diagnosed(model, expected="Paris", **settings):
    trace = workbench.diagnose(case(str(model), expect={"contains": expected}, **PARIS | settings))
    return {each.finding: each for each in trace.diagnoses}


@pytest.mark.slow
def test_a_mistake_is_proven_by_how_well_the_model_then_predicts_text(smol, tmp_path):
    change = fused_by_shards(3, "q_proj", "k_proj", "v_proj")
    found = diagnosed(models.with_tensors(tmp_path, smol, lambda it: {k: v.clone() for k, v in change(it).items()}))
    assert found["expectation-failed"].cause == "conversion"


@pytest.mark.slow
@pytest.mark.parametrize(("start", "by"), [(17, 768), (4_000, -1)])
def test_ids_that_lie_beside_their_rows_are_the_tokenizers_fault(smol, tmp_path, no_guesses, start, by):
    def shift(tensors):
        rows = tensors[name := "model.embed_tokens.weight"]
        return tensors | {name: torch.cat([rows[:start], rows[start:].roll(by, 0)])}

    found = diagnosed(models.with_tensors(tmp_path, smol, shift))["expectation-failed"]
    assert (found.cause, f"{abs(by)} too {'low' if by > 0 else 'high'}" in found.explanation[0]) == ("tokenizer", True)


@pytest.mark.slow
def test_an_absent_head_is_tied_only_if_the_model_then_predicts_text(smol, tmp_path, no_guesses):
    untied = models.with_json(tmp_path / "untied", smol, "config.json", tie_word_embeddings=False)
    # The head is random, so which finding leads, and explains the others, differs from run to run.
    tied = {"config": {"tie_word_embeddings": True}}
    assert any(each.fix == tied and each.verified for each in diagnosed(untied).values())
    # Its hidden states are for another head than the embedding.
    lost = models.with_tensors(
        tmp_path / "lost", untied, lambda it: it | {"model.norm.weight": -it["model.norm.weight"]}
    )
    found = diagnosed(lost).values()
    assert ("bad-weights" in [each.cause for each in found], tied in [each.fix for each in found]) == (True, False)


@pytest.mark.slow
def test_a_base_model_in_a_chat_template_is_not_blamed_on_the_sampler(smol):
    asked = PARIS | {"template": "chatml", "max_new_tokens": 40}
    trace = workbench.diagnose(case("HuggingFaceTB/SmolLM2-135M", **asked))
    assert {each.finding: each.cause for each in trace.diagnoses}["repetition-loop"] == "training"
    assert not faults(run("HuggingFaceTB/SmolLM2-135M", **asked | {"template": "raw", "max_new_tokens": 4}))
    assert not faults(run(smol, **asked | {"max_new_tokens": 4}))


def test_a_fix_that_leaves_the_only_symptom_is_not_verified(tiny, tmp_path):
    good = models.adapter(tmp_path / "good", tiny, LoraConfig(target_modules=["down_proj", "q_proj"]), scale=0.1)
    bad = models.with_json(tmp_path / "bad", good, "adapter_config.json", target_modules=["q_proj"])
    right = run(tiny, adapter=good, **PARIS).lanes[0].text
    for expected, is_verified in ((right, True), ("Paris", False)):
        found = diagnosed(tiny, expected, adapter=bad)["adapter-not-applied"]
        assert (bool(found.fix), found.verified) == (True, is_verified)

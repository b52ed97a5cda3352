"""Faults that only some families can have."""

from pathlib import Path

import pytest
from peft import IA3Config, LoKrConfig, LoraConfig

import workbench
from tests.checkpoints.test_gguf_families import FAMILIES, write
from tests.reference.conftest import CODE, diagnosed, pair, severity
from tests.support import models
from tests.support.stock import Stock, faults, lane
from workbench.checkpoints.loader import Loader
from workbench.checkpoints.model_cache import ModelCache
from workbench.schema.settings import Settings

pytestmark = pytest.mark.usefixtures("short_reruns")

SHAPE = {"hidden_size": 64, "head_dim": 16, "initializer_range": 0.15}
ON_EXPERTS = ["mlp.experts.gate_up_proj", "mlp.experts.down_proj"]


def relabelled(folder, model, model_type):
    return models.with_json(folder, model, "config.json", model_type=model_type, architectures=None)


@pytest.mark.parametrize(
    ("family", "values"), [("granite", {"residual_multiplier": 0.3}), ("gemma", {}), ("qwen2", {})]
)
def test_another_model_type_over_the_same_weights_is_the_cause(tmp_path, family, values):
    random = models.tiny_model(tmp_path / "random", family, models.SMOL, **SHAPE | values)
    good = models.with_tensors(
        tmp_path / "good", random, lambda saved: {k: v + (v.dim() == 1) for k, v in saved.items()}
    )
    _, found = diagnosed(good, relabelled(tmp_path / "bad", good, "llama"))
    assert (found.cause, found.where) == ("config", "model_type")


def test_a_model_type_that_computes_the_same_is_harmless(good, tmp_path):
    assert severity(diagnosed(good, relabelled(tmp_path, good, "mistral"))[0]) == "note"


@pytest.fixture(scope="module")
def experts(tmp_path_factory):
    shape = SHAPE | {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 48}
    base = models.tiny_model(tmp_path_factory.mktemp("moe"), "qwen3_moe", models.SMOL, **shape)
    config = LoraConfig(r=4, target_modules=["v_proj"], target_parameters=ON_EXPERTS)
    return base, models.adapter(tmp_path_factory.mktemp("lora"), base, config, scale=0.06)


def test_a_lora_on_experts_gives_the_tokens_of_peft(experts):
    base, lora = experts
    assert lane(base, adapter=lora).tokens.id == Stock(base, lora).generate()


def test_a_merge_that_skips_the_experts_is_named(experts, tmp_path):
    base, lora = experts
    whole = models.merged(tmp_path / "whole", base, lora)
    assert severity(diagnosed({"model": base, "adapter": lora}, whole)[0]) == "note"
    kept = {name: each for name, each in models.load_file(Path(base, "model.safetensors")).items() if "experts" in name}
    _, found = diagnosed(
        {"model": base, "adapter": lora}, models.with_tensors(tmp_path / "bad", whole, lambda s: s | kept)
    )
    assert (found.cause, ".experts." in found.where, "not at all" in found.explanation[0]) == ("merge", True, True)


def test_the_experts_of_a_gguf_file_are_compared_one_by_one(tmp_path):
    file, loader = write(tmp_path / "m.gguf", *FAMILIES["qwen3moe"]), Loader(ModelCache(), False, lambda _: None)
    settings, copy = Settings(model=file), tmp_path / "copy"
    loader.model(settings, loader.options(settings)).save_pretrained(copy)
    loader.tokenizer(settings).hf.save_pretrained(copy)
    assert severity(diagnosed(str(copy), file)[0]) == "note"
    gate = "model.layers.1.mlp.experts.2.gate_proj.weight"

    def one_by_one(saved):
        for name in [name for name in saved if ".experts." in name]:
            stem, _, kind = name.rpartition(".")
            parts = kind.split("_")[:-1]
            for number, expert in enumerate(saved.pop(name)):
                halves = zip(parts, expert.chunk(len(parts)), strict=True)
                saved |= {f"{stem}.{number}.{part}_proj.weight": each.clone() for part, each in halves}
        return saved | {gate: saved[gate.replace("gate", "up")].clone()}

    other = models.with_tensors(tmp_path / "other", str(copy), one_by_one)
    _, found = diagnosed(other, file)
    assert (found.cause, found.where) == ("conversion", gate)


@pytest.mark.parametrize("target", ["embed_tokens", "lm_head"])
def test_a_lora_that_was_merged_into_a_tied_pair_is_named(tmp_path, target):
    base = models.tiny_model(tmp_path / "base", "llama", models.SMOL, **SHAPE, tie_word_embeddings=True)
    lora = models.adapter(tmp_path / "lora", base, LoraConfig(r=4, target_modules=[target]), scale=0.1)
    merged = models.merged(tmp_path / "merged", base, lora)
    name = "lm_head.weight" if target == "lm_head" else "model.embed_tokens.weight"
    tied = models.with_tensors(
        tmp_path / "tied",
        merged,
        lambda saved: (
            {k: v for k, v in saved.items() if k != "lm_head.weight"}
            | {"model.embed_tokens.weight": saved.get(name, saved["model.embed_tokens.weight"])}
        ),
    )
    bad = models.with_json(tmp_path / "bad", tied, "config.json", tie_word_embeddings=True)
    _, found = diagnosed({"model": base, "adapter": lora}, bad)
    assert (found.cause, "tie_word_embeddings" in found.advice[0]) == ("merge", True)


def test_the_rows_of_trainable_tokens_are_part_of_the_adapter(good, tmp_path):
    config = LoraConfig(r=4, target_modules=["v_proj"], trainable_token_indices=[1, 2, 198])
    lora = models.adapter(tmp_path / "lora", good, config, scale=0.1)
    weights = Path(lora, "adapter_model.safetensors")
    models.save_file({k: v + 0.1 * ("tokens_delta" in k) for k, v in models.load_file(weights).items()}, weights)
    trace, _ = diagnosed({"model": good, "adapter": lora}, models.merged(tmp_path / "merged", good, lora))
    assert trace.lanes[1].against.differences == []


def test_an_export_that_lacks_an_adapter_of_another_kind_is_named(good, tmp_path):
    config = IA3Config(
        target_modules=["v_proj", "down_proj"], feedforward_modules=["down_proj"], init_ia3_weights=False
    )
    adapter = models.adapter(tmp_path / "ia3", good, config)
    _, found = diagnosed({"model": good, "adapter": adapter}, models.merged(tmp_path / "export", good))
    assert (found.cause, found.fix, found.verified) == ("merge", {"adapter": [adapter]}, True)


def test_two_adapters_of_another_kind_are_told_apart_by_their_configs(good, tmp_path):
    adapter = models.adapter(tmp_path / "lokr", good, LoKrConfig(r=2, target_modules=["v_proj"], init_weights=False))
    other = models.with_json(tmp_path / "other", adapter, "adapter_config.json", alpha=1)
    _, found = diagnosed(*({"model": good, "adapter": each} for each in (adapter, other)))
    assert (found.cause, found.where) == ("adapter", "alpha")


@pytest.mark.slow
def test_compare_goes_on_to_a_reply_that_ends_if_a_stop_is_lost_too(smol, tmp_path):
    rope = models.with_json(tmp_path / "rope", smol, "config.json", rope_theta=10_000)
    bad = models.with_json(tmp_path / "bad", rope, "generation_config.json", eos_token_id=0)
    found = next(each for each in workbench.compare(models.SMOL, bad).diagnoses if each.finding == CODE)
    assert (found.fix, found.verified) == ({"config": {"rope_theta": 100_000}, "stop": [2]}, True)


@pytest.mark.slow
def test_a_mangled_export_is_not_said_to_have_been_trained_badly(smol, tmp_path):
    name = "model.embed_tokens.weight"
    bad = models.with_tensors(tmp_path, smol, lambda saved: saved | {name: saved[name] * 24})
    trace = workbench.run(pair(models.SMOL, bad, prompt="What is the capital of France?", dtype="float32"))
    assert trace.lanes[1].training.ending.went_on
    assert (severity(trace), "end-token-unlearned" in faults(trace)) == ("error", False)

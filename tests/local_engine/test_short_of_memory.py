"""A machine that is too small: weights go to disk, idle models make way, and Diagnose says what did not fit."""

import gc
from dataclasses import replace
from functools import partial
from itertools import count
from pathlib import Path

import pytest
import torch
from peft import LoraConfig
from transformers import LlamaForCausalLM

import workbench
from tests.support import models
from tests.support.stock import Stock, case, faults, lane, run
from workbench.checkpoints import assembly, hardware
from workbench.checkpoints.model_cache import ModelCache
from workbench.engines.interface import Planted, RunContext
from workbench.engines.local import engine, probes
from workbench.engines.local.scoring import score_reply
from workbench.export.summary import lane_asides
from workbench.runner import stream

SAMPLED = {"temperature": 0.9, "seed": 7}


@pytest.fixture(autouse=True)
def empty_cache(monkeypatch):
    monkeypatch.setattr(engine, "_MODELS", ModelCache())


@pytest.fixture(scope="module")
def deep(tmp_path_factory):
    """Its layers outweigh its embedding, as a real model's do."""
    shape = {"num_hidden_layers": 6, "intermediate_size": 8192, "tie_word_embeddings": True}
    return models.tiny_model(tmp_path_factory.mktemp("deep"), "llama", models.SMOL, **shape)


def with_room_for(monkeypatch, model, share):
    room = int(Path(model, "model.safetensors").stat().st_size * share)
    monkeypatch.setattr(hardware, "free_bytes", lambda _: room - engine._MODELS.held_bytes())


def test_a_model_that_does_not_fit_is_offloaded_once_for_its_base_and_lora_lanes(deep, tmp_path, monkeypatch):
    adapter, loads, load = models.adapter(tmp_path / "adapter", deep), [], assembly.load_model
    expected = [Stock(deep).generate(), Stock(deep, adapter).generate(), Stock(deep, adapter).generate(**SAMPLED)]
    # An offloaded lane's peaks come from a pass, which rounds differently from steps.
    monkeypatch.setattr("workbench.engines.local.step_peaks.StepPeaks.close_step", lambda _: False)
    whole = lane(deep, adapter=adapter)
    engine._MODELS.release(most_idle=0)
    with_room_for(monkeypatch, deep, 0.8)
    monkeypatch.setattr(assembly, "load_model", lambda *given: loads.append(given) or load(*given))
    monkeypatch.chdir(tmp_path)
    trace = run(deep, device="auto", lanes=[{}, {"adapter": adapter}, {"adapter": adapter, "mode": "fast", **SAMPLED}])
    assert [each.tokens.id for each in trace.lanes] == expected
    assert (len(loads), [each.name for each in tmp_path.iterdir()]) == (1, ["adapter"])
    tuned = trace.lanes[1]
    assert (set(tuned.placement), tuned.settings["device"], tuned.unobserved) == ({"cpu", "disk"}, "auto", [])
    assert sum(tuned.placement.values()) == whole.placement["cpu"]
    assert (tuned.peaks, tuned.audit.logit_shift) == (whole.peaks, whole.audit.logit_shift)
    assert "MiB on disk" in lane_asides(tuned)[0]
    assert "offloaded" in trace.lanes[2].fallback


@pytest.mark.parametrize("settings", [{"use_dora": True}, {"modules_to_save": ["norm"]}, {"merge": True}])
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_an_adapter_that_needs_the_base_weights_is_applied_before_they_are_offloaded(
    deep, tmp_path, monkeypatch, cache_folder, settings
):
    merge = settings.pop("merge", False)
    config = LoraConfig(r=4, target_modules=["q_proj", "up_proj"], task_type="CAUSAL_LM", **settings)
    adapter = models.adapter(tmp_path, deep, config)
    expected = lane(deep, adapter=adapter, merge_adapter=merge).tokens.id
    engine._MODELS.release(most_idle=0)
    # The host can hold it, and the device that it runs on cannot.
    monkeypatch.setattr(ModelCache, "make_room", lambda *_: None)
    with_room_for(monkeypatch, deep, 0.8)
    made = lane(deep, device="auto", adapter=adapter, merge_adapter=merge)
    assert (made.tokens.id, set(made.placement), made.peaks is None) == (expected, {"cpu", "disk"}, False)
    engine._MODELS.release(most_idle=0)
    gc.collect()
    assert list((cache_folder / "offload").iterdir()) == []


def test_a_model_whose_embedding_is_offloaded_runs(deep, monkeypatch):
    loading = assembly.load_model

    def embedding_on_disk(checkpoint, options, on_progress):
        places = {"model.embed_tokens": "disk", "lm_head": "disk"}
        places |= dict.fromkeys(["model.layers", "model.norm", "model.rotary_emb"], "cpu")
        return loading(checkpoint, replace(options, device=places), on_progress)

    monkeypatch.setattr(assembly, "load_model", embedding_on_disk)
    made = lane(deep, **SAMPLED)
    assert (made.tokens.id, made.peaks is None) == (Stock(deep).generate(**SAMPLED), False)


@pytest.mark.parametrize(("mode", "at"), [("exact", 0), ("exact", 6), ("fast", 6)])
def test_idle_models_are_freed_and_the_step_is_taken_again(tiny, tiny_nan, monkeypatch, mode, at):
    def crowded(self, *args, **kwargs):
        outputs = forward(self, *args, **kwargs)
        calls.append(1)
        if len(calls) > at and engine._MODELS.held_bytes() > alone:
            raise torch.OutOfMemoryError("CUDA out of memory.")
        return outputs

    expected, calls = lane(tiny, **SAMPLED), []
    alone = engine._MODELS.held_bytes()
    run(tiny_nan, max_new_tokens=1)
    forward = crowded.__wrapped__ = LlamaForCausalLM.forward
    monkeypatch.setattr(LlamaForCausalLM, "forward", crowded)
    made = lane(tiny, mode=mode, **SAMPLED)
    assert (made.tokens.id, made.error, made.fallback) == (expected.tokens.id, None, None)
    assert made.peaks.values[1] == pytest.approx(expected.peaks.values[1], rel=1e-3)
    assert engine._MODELS.held_bytes() == alone


def test_diagnose_says_what_did_not_fit_and_still_locates_an_overflow(deep, tmp_path, monkeypatch):
    def overflow(model):
        model.model.layers[1].self_attn.v_proj.weight *= 30_000
        model.model.layers[1].self_attn.o_proj.weight /= 30_000

    model = models.altered(tmp_path, deep, overflow)
    # The file is in float32, so this holds one copy in half precision.
    with_room_for(monkeypatch, model, 0.7)
    trace = workbench.diagnose(case(model, device="auto", dtype="float16", reported={"gpu": "Tesla T4"}))
    (found,) = trace.diagnoses
    assert faults(trace) == ["nonfinite-logits"]
    assert (found.cause, found.where, found.verified) == ("fp16-overflow", "model.layers.1.self_attn.v_proj", False)
    said = " ".join(found.explanation)
    assert "In float32 that value is" in said
    assert "did not fit in memory: dtype → float32" in said


def test_a_step_that_fails_after_it_has_sampled_is_taken_again_with_the_same_draw(tmp_path, monkeypatch):
    rope = {"rope_type": "dynamic", "factor": 4.0, "rope_theta": 100.0}
    model = models.tiny_model(tmp_path, "llama", models.SMOL, rope_parameters=rope, max_position_embeddings=16)
    read, calls = probes.read, count()
    monkeypatch.setattr(
        probes, "read", lambda *given: torch.empty(2**60, dtype=torch.uint8) if next(calls) == 6 else read(*given)
    )
    assert lane(model, **SAMPLED).tokens.id == Stock(model).generate(**SAMPLED)


def test_a_second_model_that_does_not_fit_waits_for_the_first(deep, tmp_path, monkeypatch):
    other = models.altered(tmp_path, deep, lambda model: model.model.norm.weight.mul_(2))
    with_room_for(monkeypatch, deep, 0.8)
    first, second = run(deep, device="auto", lanes=[{}, {"model": other}]).lanes
    assert (second.placement, second.tokens.id) == (first.placement, Stock(other).generate())


def test_a_base_stays_loaded_while_its_adapter_is_in_use(tiny, tiny_lora):
    run(tiny, adapter=tiny_lora)
    held, cache = engine._MODELS.held_bytes(), engine._MODELS
    for _ in stream(case(tiny, adapter=tiny_lora), RunContext()):
        cache.evict_idle()
    assert cache.held_bytes() == held


def test_no_tensor_is_planted_in_an_offloaded_layer(deep, monkeypatch):
    with_room_for(monkeypatch, deep, 0.8)
    (settings,) = case(deep, device="auto").resolved().values()
    planted = Planted(tensors=("model.layers.5.mlp.down_proj.weight",), donor=settings)
    with pytest.raises(workbench.WorkbenchError, match="is offloaded"):
        engine.LocalEngine(RunContext()).using(partial(score_reply, settings, lane(deep, device="auto"), planted))

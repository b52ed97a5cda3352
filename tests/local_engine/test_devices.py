"""What only a GPU can get wrong, at a 7B model's shape. The same tests run on the CPU at a tiny one."""

import gc
from functools import partial

import pytest
import torch
from transformers import Qwen2ForCausalLM
from transformers.cache_utils import Cache

from tests.support import models, shapes
from tests.support.stock import Stock, faults, run
from workbench.checkpoints import hardware
from workbench.engines.local import engine

NO_GPU = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
SAMPLED = {"temperature": 0.9, "top_p": 0.9, "seed": 7}
both_modes = pytest.mark.parametrize("mode", ["exact", "fast"])


@pytest.fixture(scope="module", params=["cpu", pytest.param("cuda", marks=NO_GPU)])
def device(request):
    return request.param


@pytest.fixture(scope="module")
def saved(device, tmp_path_factory):
    return shapes.model_and_adapter(tmp_path_factory.mktemp(device), device)


@pytest.fixture
def run_here(device, saved):
    return partial(run, saved[0], device=device)


def scaled(folder, adapter, factor):
    def scale(tensors):
        return {name: each * factor if "down_proj.lora_B" in name else each for name, each in tensors.items()}

    return models.with_tensors(folder, adapter, scale)


def test_exact_lanes_equal_generate(device, saved, run_here):
    lanes, expected = [], []
    for adapter in (None, saved[1]):
        stock = Stock(saved[0], adapter, device_map=device)
        for sampler in ({"temperature": 0}, SAMPLED):
            lanes.append({"adapter": adapter, **sampler})
            expected.append(stock.generate(**sampler))
    assert [each.tokens.id for each in run_here(lanes=lanes).lanes] == expected


def test_a_model_that_does_not_fit_its_device_gives_the_same_reply_offloaded(device, saved, run_here, monkeypatch):
    if device == "cpu" and torch.cuda.is_available():
        pytest.skip("`device: auto` takes the GPU")
    (whole,), free_bytes = run_here(adapter=saved[1], max_new_tokens=4).lanes, hardware.free_bytes
    engine._MODELS.release(most_idle=0)
    hardware.release_memory()
    room = sum(whole.placement.values()) * 9 // 10
    monkeypatch.setattr(hardware, "free_bytes", lambda place: room if place.startswith(device) else free_bytes(place))
    (spread,) = run(saved[0], adapter=saved[1], max_new_tokens=4, device="auto").lanes
    engine._MODELS.release(most_idle=0)
    assert (spread.tokens.id, len(spread.placement) > 1) == (whole.tokens.id, True)


def test_fast_lanes_score_a_reply_as_exact_lanes_do(saved, run_here):
    lanes = [{"adapter": adapter, "system": system} for adapter in (None, saved[1]) for system in ("Hi", "Be brief.")]
    reply = list(range(1000, 1012))
    exact, fast = (run_here(lanes=lanes, force=reply, mode=mode).lanes for mode in ("exact", "fast"))
    for alone, batched in zip(exact, fast, strict=True):
        assert (batched.fallback, len(batched.shared_steps_with)) == (None, 3)
        assert batched.tokens.logprob == pytest.approx(alone.tokens.logprob, rel=0.03)
    assert fast[0].tokens.logprob != pytest.approx(fast[2].tokens.logprob, rel=0.03), "the adapter changes too little"


@both_modes
def test_float16_overflows_in_one_lane_only(saved, run_here, tmp_path, mode):
    loud = scaled(tmp_path, saved[1], 1e7)
    lanes = [
        {"name": "loud", "adapter": loud},
        {"name": "base"},
        {"name": "wide", "adapter": loud, "dtype": "bfloat16"},
    ]
    trace = run_here(dtype="float16", mode=mode, lanes=lanes)
    assert [each.settings["mode"] for each in trace.lanes] == [mode] * 3
    assert ["nonfinite-logits" in faults(trace, each.name) for each in trace.lanes] == [True, False, False]
    assert trace.lanes[0].peaks.origin.module == "model.layers.0.mlp.down_proj"


@both_modes
def test_sampling_goes_on_after_nan(saved, run_here, tmp_path, mode):
    (before,) = run_here(mode=mode, **SAMPLED).lanes
    # The prefix carries the broken lane into the batch, where it first has to sample.
    broken = {"adapter": scaled(tmp_path, saved[1], float("nan")), "prefix": [500] * 5}
    ended, beside = run_here(mode=mode, lanes=[broken, {}], **SAMPLED).lanes
    assert (ended.tokens.id, ended.finish, ended.settings["mode"]) == ([500] * 5 + [None], "collapsed", mode)
    assert (beside.tokens.nonfinite, beside.finish) == ([0] * 12, "length")
    assert run_here(mode=mode, **SAMPLED).lanes[0].tokens.id == before.tokens.id


@both_modes
def test_a_lane_that_runs_out_of_memory_leaves_the_others_and_the_next_run_working(device, run_here, monkeypatch, mode):
    def greedy_for_memory(self, *args, **kwargs):
        outputs = forward(self, *args, **kwargs)
        if (kwargs["input_ids"] == 777).any():
            torch.empty(2**50, dtype=torch.uint8, device=device)
        return outputs

    def caches():
        gc.collect()
        return sum(issubclass(type(each), Cache) for each in gc.get_objects())

    (before,) = run_here(mode=mode).lanes
    forward = greedy_for_memory.__wrapped__ = Qwen2ForCausalLM.forward
    held = caches()
    with monkeypatch.context() as patch:
        patch.setattr(Qwen2ForCausalLM, "forward", greedy_for_memory)
        beside, failed = run_here(mode=mode, lanes=[{"force": [500] * 12}, {"force": [500] * 5 + [777, 500]}]).lanes
    assert (len(failed.tokens), failed.finish, failed.settings["mode"]) == (6, "error", mode)
    assert failed.error.startswith("Out of memory")
    assert (len(beside.tokens), beside.finish) == (12, "stop")
    assert caches() <= held
    assert run_here(mode=mode).lanes[0].tokens.id == before.tokens.id

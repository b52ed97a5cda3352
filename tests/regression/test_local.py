import pytest
from PIL import Image

import workbench
from tests.support import models
from tests.support.small import ending_model
from tests.support.stock import Stock, case
from workbench.checkpoints import assembly
from workbench.checkpoints.audit import auditor
from workbench.engines.local.fast.step import FixedStep

pytestmark = pytest.mark.slow
PROMPTS = [f"Tell me {'more ' * (number % 5)}about {number}." for number in range(12)]


@pytest.fixture
def model(tmp_path):
    return ending_model(tmp_path / "model", initializer_range=0.15, hidden_size=64, head_dim=16)


def counting(monkeypatch, owner, name):
    calls, real = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *given, **more: calls.append(given) or real(*given, **more))
    return calls


@pytest.mark.parametrize("mode", ["exact", "fast"])
def test_each_cell_is_generates_reply_with_one_load_and_one_audit(model, mode, monkeypatch, tmp_path):
    lora = models.adapter(tmp_path / "lora", model)
    loads, audits = counting(monkeypatch, assembly, "load_model"), counting(monkeypatch, auditor, "audit_weights")
    steps = counting(monkeypatch, FixedStep, "compute")
    lanes = [{"name": "base"}, {"name": "tuned", "adapter": lora}]
    workbench.test(case(model, prompts=PROMPTS, mode=mode, lanes=lanes), cells=tmp_path / "cells")
    assert (len(loads), len(audits), 0 < len(steps) < 30) == (1, 2, mode == "fast")
    for number, stock in enumerate((Stock(model), Stock(model, lora))):
        for row, prompt in enumerate(PROMPTS):
            (lane,) = workbench.load_trace(tmp_path / f"cells/row{row}-repeat0-lane{number}.json").lanes
            assert lane.tokens.id == stock.generate(stock.prompt_ids(prompt))


def test_a_cell_that_fails_in_a_batch_is_judged_by_its_exact_run(model, monkeypatch):
    def broken(step, live):
        if live:
            raise RuntimeError("only in a batch")
        return take(step, live)

    settings, take = {"prompts": PROMPTS, "max_new_tokens": 6}, FixedStep.take
    exact = workbench.test(case(model, **settings)).results
    monkeypatch.setattr(FixedStep, "take", broken)
    fast = workbench.test(case(model, mode="fast", **settings)).results
    assert [(each.text, each.passed) for each in fast] == [(each.text, each.passed) for each in exact]
    assert any(each.failed_only_when_fast for each in fast)


def test_a_lane_that_cannot_load_fails_its_cells_and_alone_is_refused(model, tmp_path):
    lanes, missing = [{"name": "here"}, {"name": "gone", "model": str(tmp_path / "gone")}], str(tmp_path / "gone")
    results = workbench.test(case(model, prompts=PROMPTS[:2], lanes=lanes)).results
    assert [(each.tokens > 0, "lane-failed" in each.errors) for each in results] == [(True, False), (False, True)] * 2
    with pytest.raises(workbench.WorkbenchError, match="gone"):
        workbench.test(case(missing, prompts=PROMPTS))


def test_a_damaged_model_fails_every_cell_as_it_fails_a_run():
    damaged = case(models.SMOL, prompts=PROMPTS[:2], config={"hidden_act": "relu"}, max_new_tokens=1, dtype="float32")
    assert ["model-damaged" in each.errors for each in workbench.test(damaged).results] == [True, True]


def test_a_first_row_that_the_model_refuses_fails_alone(model, tmp_path):
    Image.new("RGB", (8, 8)).save(file := tmp_path / "dot.png")
    shown = {"messages": [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": str(file)}}]}]}
    results = workbench.test(case(model, prompts=[shown, "a", "b"], max_new_tokens=2)).results
    assert ["image" in each.message for each in results] == [True, False, False]

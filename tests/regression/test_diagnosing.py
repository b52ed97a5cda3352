"""Diagnose on a broken expectation."""

import itertools
import math
import re

import pytest
import torch

import workbench
from tests.regression.conftest import GOOD, answering, on
from tests.support import models
from tests.support.stock import Stock, case
from workbench.analysis.chance import fewer_by_chance, uneven_by_chance
from workbench.diagnosis.complaints import against_expectation
from workbench.engines.interface import RunContext
from workbench.inputs.cases import build_case

CODE, WRONG = "expectation-failed", ["The", " capital", " is", " Lyon", "."]
FRANCE = {"prompt": "What is the capital of France?", "expect": {"contains": "Paris"}}


def on_a_server(stub, pick, **settings):
    trace = workbench.diagnose(workbench.Case(**on(stub(answering(pick)), **FRANCE | settings)))
    return next(each for each in trace.diagnoses if each.finding == CODE)


def locally(**settings):
    trace = workbench.diagnose(case(models.SMOL, **{"dtype": "float32", "temperature": 0} | FRANCE | settings))
    return next(each for each in trace.diagnoses if each.finding == CODE)


def test_the_exact_tests_give_the_textbooks_figures():
    assert fewer_by_chance(4, 0, 4) == pytest.approx(1 / 70)
    assert (uneven_by_chance(9, 1), uneven_by_chance(3, 3)) == (pytest.approx(22 / 1024), 1)
    assert uneven_by_chance(6_000, 4_000) < 1e-80


def test_a_system_prompt_that_always_spoils_the_answer_is_the_cause(stub):
    found = on_a_server(stub, lambda body: WRONG if body["messages"][1:] else GOOD, system="Lie.", temperature=0.7)
    assert (found.cause, found.fix, found.verified) == ("prompt-wording", {"system": None}, True)


def test_a_change_that_passes_on_the_lanes_seed_only_is_luck(stub):
    def pick(body):
        return GOOD if body.get("seed") == 5 and not body["messages"][1:] and body["temperature"] else WRONG

    found = on_a_server(stub, pick, system="Be brief.", temperature=0.7, seed=5)
    assert (found.cause, found.fix) == ("undetermined", None)
    assert any("by luck" in each.detail for each in found.experiments if each.name == "no system prompt")


def test_a_lane_that_fails_on_few_seeds_blames_only_the_sampler(stub):
    def pick(body):
        return WRONG if body.get("seed") == 5 and body["messages"][1:] and body["temperature"] else GOOD

    found = on_a_server(stub, pick, system="Be brief.", temperature=0.7, seed=5)
    assert (found.cause, found.fix, found.other_causes, found.repeats) == ("sampler", {"temperature": 0}, [], (1, 9))


def test_a_greedy_server_that_is_right_now_and_then_gets_no_fix(stub):
    calls = itertools.count()
    assert on_a_server(stub, lambda _: GOOD if next(calls) % 3 == 2 else WRONG, system="Be brief.").fix is None


@pytest.mark.slow
@pytest.mark.parametrize(
    ("settings", "cause", "changed"),
    [
        ({"max_new_tokens": 3}, "token-limit", "max_new_tokens"),
        ({"stop": ["France"]}, "stop-tokens", "stop"),
        ({"template": "{{ messages[-1].content }} I will not say, because"}, "template", "template"),
    ],
)
def test_a_setting_that_spoils_a_real_models_answer_is_found(settings, cause, changed):
    found = locally(**{"max_new_tokens": 8} | settings)
    assert (found.cause, list(found.fix), found.verified) == (cause, [changed], True)


@pytest.mark.slow
def test_where_no_setting_helps_the_expected_text_has_stock_transformers_probability():
    found = locally(expect={"contains": "Lyon"})
    assert (found.cause, found.fix, "no setting that was tried" in found.headline) == ("undetermined", None, True)
    index, said = re.search(r"token (\d+), .* probability of ([\d.e-]+)\. ", " ".join(found.explanation)).groups()
    stock = Stock(models.SMOL, dtype="float32")
    before = (prompt := stock.prompt_ids(FRANCE["prompt"])) + stock.generate(prompt)[: int(index)]
    ids = stock.tokenizer.encode(" Lyon")
    rows = stock.model(torch.tensor([before + ids])).logits[0, len(before) - 1 :].log_softmax(-1)
    assert float(said) == pytest.approx(math.exp(sum(rows[at, each].item() for at, each in enumerate(ids))), rel=0.06)


def test_sampling_that_passes_on_one_seed_is_no_fix_for_a_greedy_lane(stub):
    def pick(body):
        return GOOD if body["temperature"] and body.get("seed") == 5 else WRONG

    found = on_a_server(stub, pick, seed=5, lanes=[{"name": "greedy"}, {"name": "warm", "temperature": 0.9}])
    assert (found.lane, found.fix) == ("greedy", None)


@pytest.mark.parametrize("cut", [{"max_new_tokens": 3}, {"stop": [" Lyon"]}])
def test_cutting_the_reply_off_before_the_excluded_text_is_no_fix(stub, cut):
    def pick(body):
        return WRONG[:3] if body.get("stop") else WRONG

    found = on_a_server(stub, pick, expect={"excludes": "Lyon"}, lanes=[{"name": "whole"}, {"name": "cut"} | cut])
    assert (found.fix, found.headline.startswith('"cut" passes')) == (None, True)


def test_an_extra_body_that_a_passing_lane_lacks_is_found(stub):
    lanes = [{"name": "biased", "extra_body": {"logit_bias": {"7": 9}}}, {"name": "plain"}]
    found = on_a_server(stub, lambda body: WRONG if "logit_bias" in body else GOOD, lanes=lanes)
    assert (found.fix, found.verified, "extra_body" in found.headline) == ({"extra_body": None}, True, True)


def test_a_complaint_adds_to_what_was_expected_and_only_in_lanes_asked_the_same(stub):
    lanes = [{"name": "france"}, {"name": "other", "prompt": "Name a city.", "expect": {"contains": "Lyon"}}]
    settings = on(stub(answering(lambda _: WRONG)), **FRANCE | {"expect": {"matches": "^The"}}, lanes=lanes)
    *_, trace = against_expectation(
        workbench.run(workbench.Case(**settings)), "france", {"contains": "Paris"}, 30, RunContext()
    )
    kept = [each.expect for each in build_case(trace.case).resolved().values()]
    assert kept == [{"matches": "^The", "contains": ["Paris"]}, {"contains": "Lyon"}]
    assert [each.lane for each in trace.findings if each.code == CODE] == ["france"]


def test_a_system_prompt_is_not_blamed_if_any_rewording_of_it_passes(stub):
    found = on_a_server(stub, lambda body: WRONG if body["messages"][0]["content"] == "Hi." else GOOD, system="Hi.")
    assert (found.cause, found.fix) == ("undetermined", None)


def test_no_system_prompt_is_blamed_for_a_pass_that_also_needs_another_change(stub):
    def pick(body):
        return WRONG if body["messages"][1:] or body.get("stop") else GOOD

    found = on_a_server(stub, pick, system="Be brief.", stop=["Question:"], temperature=0)
    assert (found.cause, found.fix) == ("undetermined", None)

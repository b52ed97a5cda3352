"""`compare` as a user runs it, and what becomes of its result."""

import json
import re
from pathlib import Path

import pytest
from transformers import AutoTokenizer
from typer.testing import CliRunner

import workbench
from tests.reference.conftest import CODE, diagnosed, pair
from tests.support import models
from tests.support.models import merged
from tests.support.stock import check, faults, run
from tests.support.traces import made_lane, made_trace
from workbench.cli.commands import app
from workbench.diagnosis.diagnose import add_diagnoses
from workbench.engines.interface import RunContext
from workbench.export.export import Shareable
from workbench.export.formats import Format
from workbench.schema.audit import Audit, Predicting


def command(*arguments):
    return CliRunner().invoke(app, ["compare", *map(str, arguments)], catch_exceptions=False)


def test_an_adapter_stands_for_its_base_and_the_exit_code_tells(good, tmp_path):
    lora = models.adapter(tmp_path / "lora", good, scale=0.04)
    result = command(
        lora, merged(tmp_path / "twice", good, lora, lora), "--prompt", "Hi", "--json", "-o", tmp_path / "t.json"
    )
    assert (result.exit_code, json.loads(result.stdout)["diagnoses"][0]["cause"]) == (1, "merge")
    assert workbench.load_trace(tmp_path / "t.json").lanes[1].against.differences[0].bad == "factor 2.00"


def test_both_sides_take_the_dtype_and_the_limit(good, tmp_path):
    copy = models.with_json(tmp_path / "copy", good, "config.json")
    command(good, copy, "--prompt", "Hi", "--dtype", "bfloat16", "--max-new-tokens", 3, "-o", tmp_path / "t.json")
    lanes = workbench.load_trace(tmp_path / "t.json").lanes
    assert [(each.settings["dtype"], len(each.tokens)) for each in lanes] == [("bfloat16", 3)] * 2
    assert command(good, copy, "--dtype", "half precision").exit_code == 2


def test_a_healthy_pair_is_given_no_cause(good, tmp_path):
    result = command(
        good, models.with_json(tmp_path / "copy", good, "config.json"), "--prompt", "Hi", "-o", tmp_path / "t.json"
    )
    comment = Shareable(workbench.load_trace(tmp_path / "t.json")).export(Format.MARKDOWN).text
    # A random model has loud faults of its own, and those do get a cause.
    assert re.search(rf"(?m)^result \w+, {CODE}: no fault", result.stdout)
    assert f"`{CODE}` is only a note." in comment


def test_with_no_prompt_a_fault_that_only_a_long_one_shows_is_found(tiny, tmp_path):
    whole = models.tiny_model(tmp_path / "whole", "mistral", tiny, sliding_window=None, initializer_range=0.15)
    trace = workbench.compare(whole, models.with_json(tmp_path / "bad", whole, "config.json", sliding_window=400))
    assert ('"long" prompt' in trace.about, trace.diagnoses[0].where) == (True, "sliding_window")


def test_with_no_prompt_a_template_that_drops_the_tools_is_found(good, tmp_path):
    template = AutoTokenizer.from_pretrained(good).chat_template
    with_tools = Path(models.with_json(tmp_path, good, "config.json"))
    (with_tools / "chat_template.jinja").write_text("{% if tools %}{{ tools | tojson }}{% endif %}" + template)
    trace = workbench.compare(with_tools, good)
    found = next(each for each in trace.diagnoses if each.finding == CODE)
    assert ('"tools" prompt' in trace.about, found.cause) == (True, "template")


@pytest.mark.parametrize(
    ("side", "words"), [("no/such/folder", "not found"), ("http://127.0.0.1:9", "cannot be reached")]
)
def test_a_side_that_is_not_there_is_refused(good, side, words):
    result = command(good, side)
    assert (result.exit_code, words in result.stderr) == (2, True)


def test_what_the_audit_finds_of_the_same_defect_gets_the_same_cause_and_fix(original, tmp_path):
    trace, _ = diagnosed(original, models.with_json(tmp_path, original, "config.json", num_hidden_layers=1))
    *_, trace = add_diagnoses(trace, RunContext(), budget_s=600, lane="bad", code="missing-weights")
    assert [(each.finding, each.cause, each.verified) for each in trace.diagnoses] == [
        ("differs-from-reference", "config", True),
        ("missing-weights", "config", True),
    ]


def test_the_comment_has_the_stages_and_a_trace_without_text_has_no_diff(good, tmp_path):
    bad = models.with_json(tmp_path, good, "tokenizer.json", normalizer={"type": "Lowercase"})
    trace, _ = diagnosed(good, bad, prompt="ZEBRA crossing")
    comment = Shareable(trace).export(Format.MARKDOWN).text
    assert comment.index("### Diagnosis") < comment.index("### Findings") < comment.index("| tokens | **matters** |")
    assert "Z(" in Shareable(trace).export(Format.TRACE).text
    assert "Z(" not in Shareable(trace, with_text=False).export(Format.TRACE).text


def test_a_loop_that_the_reference_explains_is_not_blamed_on_the_sampler():
    settings = {
        "system": "You are a helpful assistant",
        "prompt": "What is the capital of France?",
        "dtype": "float32",
        "max_new_tokens": 48,
    }
    trace = workbench.diagnose(
        pair({"model": models.SMOL, "adapter": "planted:lora"}, "planted:merged-twice", **settings)
    )
    causes = {each.finding: each.cause for each in trace.diagnoses if each.lane == "bad"}
    assert causes == {CODE: "merge", "repetition-loop": "merge"}


def test_a_damaged_model_is_found_in_a_run_and_never_in_a_check():
    damaged = {"config": {"hidden_act": "relu"}, "max_new_tokens": 1, "dtype": "float32"}
    trace = run(models.SMOL, lanes=[{}, {"config": None}], **damaged)
    assert ("model-damaged" in faults(trace, "lane 1"), faults(trace, "lane 2")) == (True, [])
    assert faults(check(models.SMOL, **damaged)) == []


@pytest.mark.parametrize(
    ("bits", "found"), [({"English": 2.6, "code": 0.7}, []), ({"English": 2.6, "code": 3.0}, ["model-damaged"])]
)
def test_one_kind_of_text_that_a_model_predicts_is_enough(bits, found):
    assert faults(made_trace(made_lane([" a"], audit=Audit(predicting=Predicting(bits=bits))))) == found

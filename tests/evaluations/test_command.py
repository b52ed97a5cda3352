import csv
import json
import re
import shlex

import pytest
import yaml
from typer.testing import CliRunner

from tests.evaluations.files import BANGS, FORMATS, FOUND, chat, jsonl, prediction, saved, table
from tests.support.models import ROOT
from workbench import load_case
from workbench.cli.commands import app


def scan(*arguments):
    return CliRunner().invoke(app, ["scan", *map(str, arguments)], catch_exceptions=False)


def test_json_is_one_document_with_each_findings_code_row_and_file(tmp_path):
    result = scan(path := saved(tmp_path, FORMATS["pairs.jsonl"] + "oops\n"), "--json")
    document = json.loads(result.stdout, parse_constant=pytest.fail)
    assert result.exit_code == 1
    assert [(each["row"], each["code"]) for each in document["findings"]] == FOUND
    assert {(each["file"], each["severity"]) for each in document["findings"]} == {(str(path), "error")}
    assert document["counts"] == {"collapsed-distribution": 1, "empty-reply": 1}
    assert [bad["line"] for bad in document["bad_rows"]] == [5]
    assert "line 5 was not read" in result.stderr


@pytest.mark.parametrize(("reply", "verdict"), [("Fine.", "No fault shows"), ("程\ufffd", "Faults in 1 of 1 row")])
def test_without_an_error_the_exit_code_is_0(tmp_path, reply, verdict):
    result = scan(saved(tmp_path, jsonl([{"prompt": "a", "reply": reply}])))
    assert result.exit_code == 0
    assert verdict in result.stdout.splitlines()[-1]


def test_a_folder_is_read_throughout_and_what_is_not_predictions_is_named(tmp_path):
    (deep := tmp_path / "predictions" / "model").mkdir(parents=True)
    saved(deep, FORMATS["predictions.json"], "task.json")
    saved(tmp_path, FORMATS["pairs.csv"], "more.CSV")
    others = {
        "results.json": json.dumps({"accuracy": 50, "details": {"0": {"prompt": "a", "predictions": ""}}}, indent=4),
        "settings.json": '{"output": ""}',
        "summary.csv": "dataset,version,metric\ngsm8k,1,accuracy\n",
        "task.out": "loading",
    }
    for name, text in others.items():
        saved(tmp_path, text, name)
    document = json.loads(scan(tmp_path, deep, "--json").stdout)
    assert [each["file"] for each in document["files"]] == [str(tmp_path / "more.CSV"), str(deep / "task.json")]
    assert [each["file"] for each in document["skipped"]] == [str(tmp_path / name) for name in others]
    assert len(document["findings"]) == 4
    assert "4 files skipped" in scan(tmp_path).stdout


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["absent.json"], "No such file"),
        (["empty"], "no files"),
        (["rows.jsonl", "--row", 9], "its last is 3"),
        (["rows.jsonl", "--reply-column", "said"], "no column `said`"),
        (["rows.jsonl", "-o", "rows.jsonl"], "one of the files to scan"),
        (["rows.jsonl", "--model", "m"], "--row"),
    ],
)
def test_bad_input_is_refused_with_its_cause(tmp_path, monkeypatch, arguments, cause):
    monkeypatch.chdir(tmp_path)
    path = saved(tmp_path, FORMATS["pairs.jsonl"])
    (tmp_path / "empty").mkdir()
    result = scan(*arguments)
    assert (result.exit_code, result.stdout) == (2, "")
    assert cause in result.stderr
    assert path.read_text(encoding="utf-8") == FORMATS["pairs.jsonl"]


@pytest.mark.parametrize("names", [("left", "right"), ("response", "prediction"), ("output", "heron")])
def test_doubt_about_the_reply_column_names_the_option_that_ends_it(tmp_path, names):
    path = saved(tmp_path, jsonl([{"prompt": "When?", **dict.fromkeys(names, "At noon.")}]))
    assert "--reply-column" in scan(path).output
    chosen = scan(path, "--reply-column", names[1])
    assert (chosen.exit_code, "--reply-column" in chosen.output) == (0, False)


def test_text_stays_text_in_the_terminal_and_the_spreadsheet(tmp_path):
    rows = [("id", "prompt", "reply"), ("@id", "=1+1", "+\x1b[2J[bold]\ufffd."), ("\x1b[2J",)]
    result = scan(saved(tmp_path, table(rows), "\x1b[2J.csv"), "-o", tmp_path / "faults.csv")
    assert "\x1b" not in result.output
    assert "\\x1b[2J[bold]" in result.stdout
    with (tmp_path / "faults.csv").open(encoding="utf-8-sig", newline="") as file:
        (row,) = csv.DictReader(file)
    assert (row["id"], row["prompt"], row["reply"]) == ("'@id", "'=1+1", "'+\\x1b[2J[bold]\ufffd.")


@pytest.mark.parametrize("name", FORMATS)
def test_a_row_of_any_format_opens_as_a_case_that_loads(tmp_path, name):
    result = scan(saved(tmp_path, FORMATS[name], name), "--row", 1, "--model", "a/b", "-o", tmp_path / "case.yaml")
    case = load_case(tmp_path / "case.yaml")
    assert (result.exit_code, case.model, case.prompt, case.reported.output) == (0, "a/b", "9 times 8?", BANGS)


def case_of(tmp_path, text):
    result = scan(saved(tmp_path, text), "--row", 0)
    return yaml.safe_load(result.stdout), result.stderr


def test_an_lm_eval_case_keeps_the_requests_settings_and_says_what_it_lacks(tmp_path):
    case, notes = case_of(tmp_path, FORMATS["samples.jsonl"])
    assert [case[name] for name in ("template", "stop", "temperature", "max_new_tokens")] == ["raw", ["Q:"], 0, 32]
    assert "does not name the model" in notes
    case, notes = case_of(tmp_path, FORMATS["samples.jsonl"].replace("32", "999999"))
    assert "max_new_tokens" not in case
    assert "`max_new_tokens` is left out" in notes


def test_an_opencompass_case_has_the_turns_that_the_harness_sent(tmp_path):
    turns = [
        {"role": role, "prompt": text} for role, text in zip(["SYSTEM", "HUMAN", "BOT", "HUMAN"], "sabc", strict=True)
    ]
    case, _ = case_of(tmp_path, jsonl([prediction("", ["Fine.", BANGS, "Fine."]) | {"origin_prompt": turns}]))
    assert case["messages"] == [{"role": "system", "content": "s"}, *chat("a", "b"), {"role": "user", "content": "c"}]
    assert case["reported"]["output"] == BANGS


def test_a_conversation_opens_at_its_faulty_turn(tmp_path):
    turns = [{"role": "system", "content": "s"}, *chat("a", BANGS), *chat("b", "Sorry.")]
    case, _ = case_of(tmp_path, jsonl([{"model": "a/b", "messages": turns}]))
    assert (case["model"], case["system"], case["prompt"]) == ("a/b", "s", "a")


def test_the_manuals_commands_run(tmp_path, monkeypatch):
    (tmp_path / "assets").symlink_to(ROOT / "assets")
    monkeypatch.chdir(tmp_path)
    manual = (ROOT / "docs/scan.md").read_text(encoding="utf-8")
    results = [scan(*shlex.split(line)) for line in re.findall(r"(?m)^workbench scan (.*)$", manual)]
    assert [result.exit_code for result in results] == [1, 1, 0]
    assert set(re.search(r"(?s)```text\n(.*?)```", manual)[1].splitlines()) <= set(results[0].stdout.splitlines())

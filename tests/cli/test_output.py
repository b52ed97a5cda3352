"""`-o` loses nothing, and neither does a crash."""

import json

import pytest
from typer.testing import CliRunner

from tests.support.command import free_port, write_case
from tests.support.models import ROOT
from tests.support.stub_server import collapsed, healthy, stub_server
from workbench import load_trace, save_trace
from workbench.cli.commands import app
from workbench.diagnosis.search import Search
from workbench.schema.diagnosis import Diagnosis, Experiment

TRACE = ROOT / "assets" / "traces" / "four-lanes.json"


def command(*words):
    return CliRunner().invoke(app, list(map(str, words)))


@pytest.mark.parametrize(
    "words",
    [
        ("run", ROOT / "assets/cases/system-prompts.yaml"),
        ("check", "some/model"),
        ("import", ROOT / "assets/reports/flip.md"),
        ("report", TRACE, "--format", "markdown"),
        ("report", TRACE, "--format", "trace"),
        ("scan", ROOT / "assets/predictions/arithmetic.json"),
        ("scan", ROOT / "assets/predictions/arithmetic.json", "--row", 1),
    ],
    ids=lambda words: words[0],
)
def test_a_file_of_another_kind_is_never_replaced(tmp_path, words):
    (config := tmp_path / "config.json").write_text(content := json.dumps({"model_type": "llama"}))
    result = command(*words, "-o", config)
    assert (result.exit_code, config.read_text(), "was left as it is" in result.stderr) == (2, content, True)


@pytest.mark.parametrize("name", ["a.html", "a.md", "a.py", "a.json"])
def test_a_report_replaces_an_earlier_one(tmp_path, name):
    assert [command("report", TRACE, "-o", tmp_path / name).exit_code for _ in range(2)] == [1, 1]


def test_a_run_that_made_nothing_goes_beside_a_good_trace(tmp_path):
    with stub_server(healthy) as server:
        result = command(
            "run", write_case(tmp_path, endpoint=server.url, model="served", prompt="Hi"), "-o", tmp_path / "t.json"
        )
    assert f"Sending requests to {server.url}" in result.stderr
    down = write_case(tmp_path, endpoint=f"http://127.0.0.1:{free_port()}", model="served", prompt="Hi")
    command("run", down, "-o", tmp_path / "t.json")
    assert [load_trace(tmp_path / name).lanes[0].finish for name in ("t.json", "t-empty.json")] == ["stop", "error"]


def test_a_crash_in_diagnose_keeps_the_runs_trace(tmp_path, monkeypatch):
    monkeypatch.setattr(Search, "repeat", lambda _: {}["oops"])
    with stub_server(collapsed) as server:
        case = write_case(tmp_path, endpoint=server.url, model="served", prompt="Hi")
        assert isinstance(command("diagnose", case, "-o", tmp_path / "t.json").exception, KeyError)
    assert load_trace(tmp_path / "t.json").lanes[0].text.startswith("!!!!")


def test_a_scan_with_unread_rows_does_not_pass(tmp_path):
    (tmp_path / "rows.jsonl").write_text('{"prompt": "a", "reply": "Fine."}\n{"prompt": "b", "reply": null}\n')
    assert command("scan", tmp_path / "rows.jsonl").exit_code == 2


@pytest.mark.parametrize(
    ("cause", "state", "are_listed"),
    [("sampler", "done", False), ("undetermined", "done", True), ("sampler", "out of time", True)],
)
def test_skipped_experiments_are_only_counted_beside_a_cause(tmp_path, cause, state, are_listed):
    trace = load_trace(TRACE)
    skipped = [Experiment(name=f"change {at}", outcome="skipped", detail=f"reason {at}") for at in range(9)]
    found = Diagnosis(lane=trace.lanes[0].name, finding="repetition-loop", cause=cause, headline="h", state=state)
    trace.diagnoses = [found.model_copy(update={"experiments": skipped})]
    save_trace(trace, tmp_path / "trace.json")
    shown = command("show", tmp_path / "trace.json").stdout
    assert ("reason 8" in shown, "9 others" in shown) == (are_listed, not are_listed)

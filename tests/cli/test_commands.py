import json
import signal
import subprocess
import sys

import pytest

from tests.support.command import invoke, workbench, write_case
from tests.support.models import ROOT, SMOL
from tests.support.traces import made_lane, made_trace
from workbench import load_trace, save_trace
from workbench.analysis.catalogue import KINDS
from workbench.examples import EXAMPLES

pytestmark = pytest.mark.slow


def strict_json(text):
    return json.loads(text, parse_constant=pytest.fail)


def test_run_prints_one_json_document_and_show_prints_the_same(tiny_nan, tmp_path):
    ran = workbench("run", write_case(tmp_path, model=tiny_nan, prompt="Hi"), "--json", "-o", tmp_path / "trace.json")
    shown = workbench("show", tmp_path / "trace.json", "--json")
    assert (ran.returncode, shown.returncode) == (1, 1)
    assert strict_json(ran.stdout) == strict_json(shown.stdout) == strict_json((tmp_path / "trace.json").read_text())
    assert strict_json(ran.stdout)["findings"][0]["code"] == "nonfinite-logits"
    assert "Loading" in ran.stderr


def test_a_warning_is_explained_and_exits_0(tmp_path):
    result = invoke("run", write_case(tmp_path, tokenizer=SMOL, **EXAMPLES["stall"].settings))
    assert result.exit_code == 0
    assert "warning[text-held-back] as reported, tokens 4–" in result.stdout
    assert result.stdout.endswith("1 of 2 lanes has a fault\n")


def test_refusals_exit_2_with_a_message_and_nothing_on_standard_output(tmp_path):
    case = write_case(tmp_path, model=str(tmp_path), prompt="Hi")
    for arguments, words in [
        (["run", case, "--json"], "no config.json"),
        (["run", tmp_path / "absent.yaml"], "No such file"),
        (["run", case, "-o", tmp_path / "absent" / "trace.json"], "Cannot write"),
        (["run", case, "-o", case], "would overwrite the case"),
        (["run"], "--example"),
        (["run", "--example", "nope"], "There are: stall"),
        (["check", tmp_path], "no config.json"),
        (["show", case], "not a trace"),
        (["explain", "slow-steps"], "Did you mean `slow-step`?"),
    ]:
        result = invoke(*arguments)
        assert (result.exit_code, result.stdout) == (2, "")
        assert words in result.stderr


def test_check_takes_a_case_or_a_models_name(tiny, tiny_nan, tmp_path):
    healthy, broken = (
        invoke("check", write_case(tmp_path, model=tiny, prompt="Hi")),
        invoke("check", tiny_nan, "--json"),
    )
    assert (healthy.exit_code, broken.exit_code) == (0, 1)
    assert "top_k 50 library default" in " ".join(healthy.stdout.split())
    trace = strict_json(broken.stdout)
    assert (trace["findings"][0]["code"], trace["lanes"][0]["tokens"]["id"]) == ("nonfinite-weights", [])


def test_explain_covers_every_code():
    listing = invoke("explain").stdout
    for code, kind in KINDS.items():
        assert code in listing
        assert kind.next_step in " ".join(invoke("explain", code).stdout.split())


def test_model_text_cannot_drive_the_terminal(tmp_path):
    hostile = "\x1b]0;title\x07[red]x[/red]\x9b2J\r"
    save_trace(made_trace(made_lane([hostile, b"\xff"], name=hostile, error=hostile, finish="error")), tmp_path / "t")
    printed = invoke("show", tmp_path / "t").stdout
    assert not set(printed) & set("\x1b\x07\x9b\r")
    assert "\\x1b]0;title\\x07[red]x[/red]" in printed


def test_tokens_are_coloured_on_a_terminal():
    result = workbench(
        "show", ROOT / "assets/traces/four-lanes.json", env={"FORCE_COLOR": "1", "COLORTERM": "truecolor"}
    )
    assert "48;2;207;224;245m" in result.stdout


def test_ctrl_c_keeps_what_was_made(tmp_path):
    case = write_case(tmp_path, model=SMOL, prompt="Hi", force=" ".join(map(str, range(2000))))
    command = [sys.executable, "-m", "workbench", "run", case, "-o", tmp_path / "trace.json"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as process:
        assert "Generating\n" in process.stderr
        process.send_signal(signal.SIGINT)
        process.communicate(timeout=120)
    assert process.returncode == 130
    assert load_trace(tmp_path / "trace.json").lanes[0].finish == "cancelled"


@pytest.mark.parametrize(
    ("program", "absent"),
    [
        ("import workbench.cli.commands; workbench.load_trace('assets/traces/four-lanes.json')", "torch"),
        ("import workbench.engines.local.engine", "gradio"),
    ],
)
def test_heavy_libraries_are_imported_only_where_needed(program, absent):
    check = f"{program}; import sys; print({absent!r} in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", check], cwd=ROOT, text=True) == "False\n"

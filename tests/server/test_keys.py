"""A key goes where its owner said, and nowhere else."""

import subprocess
import sys

import pytest
from typer.testing import CliRunner

import workbench
from tests.server.conftest import PROMPT, case_for
from tests.support.command import write_case
from tests.support.stub_server import Status, chunk, ending, healthy
from workbench.cli.commands import app

KEY = "k-0123456789/abcdef"


@pytest.fixture
def asking(stub, tmp_path, monkeypatch):
    monkeypatch.setenv("MY_KEY", KEY)
    server = stub(healthy)
    return server, str(write_case(tmp_path, endpoint=server.url, model="served", prompt=PROMPT, api_key_env="MY_KEY"))


@pytest.mark.parametrize("flag", [None, "OTHER={url}", "MY_KEY=http://127.0.0.1:1"])
def test_a_case_cannot_send_a_variable_unasked(asking, flag):
    server, case = asking
    result = CliRunner().invoke(app, ["run", case, *(["--send-key", flag.format(url=server.url)] if flag else [])])
    assert (result.exit_code, server.keys) == (2, [])
    assert f"MY_KEY to {server.url}" in result.stderr
    with pytest.raises(workbench.WorkbenchError, match="Nothing was sent"):
        workbench.run(workbench.load_case(case))


@pytest.mark.parametrize(("answer", "sent"), [("y\n", {f"Bearer {KEY}"}), ("\n", set())])
def test_the_terminal_asks_and_a_server_lane_imports_no_torch(asking, answer, sent):
    server, case = asking
    command = [sys.executable, "-X", "importtime", "-m", "workbench", "diagnose", case, "--json"]
    result = subprocess.run(command, input=answer, capture_output=True, text=True)
    assert (result.returncode, set(server.keys)) == (0 if sent else 2, sent)
    assert f"MY_KEY to {server.url}. Send it?" in result.stderr
    assert KEY not in result.stdout + result.stderr
    assert not {"torch", "transformers"} & set(result.stderr.split())


def test_a_flag_allows_it_and_an_unset_variable_is_named(asking, monkeypatch):
    server, case = asking
    command = ["run", case, "--send-key", f"MY_KEY={server.url}/v1"]
    assert (CliRunner().invoke(app, command).exit_code, set(server.keys)) == (0, {f"Bearer {KEY}"})
    monkeypatch.delenv("MY_KEY")
    assert "MY_KEY, which is not set" in CliRunner().invoke(app, command).stderr


@pytest.mark.parametrize(
    "answer", [Status(401, {"error": f"Bad key {KEY}"}), [{"error": f"Bad {KEY}"}], [chunk(KEY), *ending()]]
)
def test_a_key_that_the_server_repeats_reaches_no_trace_and_no_other_host(stub, answer):
    server, other = stub(answer), stub(healthy)
    trace = workbench.run(case_for(server, lanes=[{}, {"endpoint": other.url}]), api_keys={server.url: KEY})
    assert (set(server.keys), set(other.keys)) == ({f"Bearer {KEY}"}, {None})
    saved = trace.model_dump_json()
    assert ("[key]" in saved, KEY in saved, KEY.encode().hex() in saved) == (True, False, False)


@pytest.mark.parametrize("setting", ["api_key_env", "api_key"])
def test_a_key_written_into_a_case_is_refused_and_not_repeated(tmp_path, setting):
    with pytest.raises(workbench.WorkbenchError, match="variable") as refusal:
        workbench.load_case(write_case(tmp_path, model="m", prompt="p", **{setting: KEY}))
    assert KEY not in str(refusal.value)

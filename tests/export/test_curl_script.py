"""A server lane's script is run against the server that the lane ran on."""

import os
import subprocess

import pytest

import workbench
from tests.support import stub_server as stub
from tests.support.command import free_port
from tests.support.stock import faults
from workbench.export.export import Shareable
from workbench.export.formats import Format

KEY = "an-ordinary-looking-value"
HOSTILE = "'\"; touch pwned; $(touch pwned) `touch pwned` \\' \\c %s\n\x1b[2J\x9b\u202e@/etc/hostname 程"
WORDS = [f" word{number}" for number in range(40)]

ANSWERS = {
    "nonfinite-logits": lambda body: stub.collapsed(body, logprob=None),
    "collapsed-distribution": stub.collapsed,
    "repetition-loop": lambda body: stub.saying(body, [" and", " round", " again"] * 99),
    "server-error": lambda _: [stub.chunk("So"), {"error": {"message": "the engine died \x1b[2J"}}],
    "stream-broken": lambda _: [stub.chunk("So"), stub.chunk(" far"), stub.CUT],
    "stream-buffered": lambda body: [2.5, b"".join(stub.event(each) for each in stub.saying(body, WORDS)[:-1])],
    "invalid-utf8": lambda body: stub.saying(body, ["A", " \udce7", " b", " and", " more"]),
    "empty-reply": lambda _: [stub.chunk("Hm", part="reasoning"), *stub.ending()],
}


def served(server, **settings):
    case = workbench.Case(
        **{"endpoint": server.url, "model": "served", "prompt": "Hi", "max_new_tokens": 90} | settings
    )
    return workbench.run(case, api_keys={server.url: KEY})


def execute(trace, folder, with_text=True, **env):
    file = Shareable(trace, with_text=with_text).export(Format.SCRIPT)
    (folder / file.file_name).write_text(file.text, encoding="utf-8")
    options = {"cwd": folder, "capture_output": True, "timeout": 60, "env": {"PATH": os.environ["PATH"]} | env}
    done = subprocess.run(["sh", "reproduce.sh"], **options)
    return file.text, (done.stdout + done.stderr).decode(errors="replace")


@pytest.mark.parametrize("code", ANSWERS)
def test_a_fault_shows_and_is_gone_once_the_server_is_fixed(code, tmp_path):
    with stub.stub_server(ANSWERS[code]) as server:
        trace = served(server)
        _, broken = execute(trace, tmp_path)
        server.answer = lambda body: stub.healthy(body, logprob=-0.5)
        _, fixed = execute(trace, tmp_path)
    assert code in faults(trace)
    assert f"FAULT SHOWED: {code}" in broken
    assert f"not seen: {code}" in fixed or "The reply differs from the recorded one" in fixed
    assert "FAULT SHOWED" not in fixed
    assert "\x1b" not in broken


def test_the_request_goes_as_it_was_sent_with_a_key_from_one_variable_only(tmp_path):
    with stub.stub_server(lambda body: stub.saying(body, [HOSTILE])) as server:
        trace = served(server, prompt=HOSTILE, lanes=[{"name": HOSTILE}])
        trace.lanes[0].settings["api_key_env"] = "OTHER_KEY"
        source, printed = execute(trace, tmp_path, OTHER_KEY="other")
        execute(trace, tmp_path, WORKBENCH_SERVER_KEY="mine")
    assert server.requests[-3:] == [trace.lanes[0].server.request] * 3
    assert server.keys[-2:] == [None, "Bearer mine"]
    assert [each for each in (KEY, "OTHER_KEY", "\x1b", "\x9b", "\u202e") if each in source + printed] == []
    assert not (tmp_path / "pwned").exists()


def test_a_script_that_could_not_ask_claims_nothing(tmp_path):
    with stub.stub_server(lambda _: stub.Status(500, {"error": "down"})) as server:
        trace = served(server)
        assert "FAULT SHOWED: server-error (HTTP status 500" in execute(trace, tmp_path)[1]
        server.answer = lambda _: stub.Status(401)
        assert "Nothing was checked: the server wants another key" in execute(trace, tmp_path)[1]
        assert "until BODY is filled in" in execute(trace, tmp_path, with_text=False)[1]
    trace.lanes[0].server.url = f"http://127.0.0.1:{free_port()}/v1/chat/completions"
    assert "Nothing was checked: the server cannot be reached" in execute(trace, tmp_path)[1]


@pytest.mark.parametrize("url", ["file:///model", "-K config", "http://127.0.0.1/$(id)/completions"])
def test_an_address_that_is_no_plain_url_is_refused(url):
    with stub.stub_server(stub.healthy) as server:
        trace = served(server)
    trace.lanes[0].server.url = url
    with pytest.raises(workbench.WorkbenchError, match="not a plain http or https URL"):
        Shareable(trace).export(Format.SCRIPT)

"""Every way that an exchange fails names its cause, keeps what came, and is tried once."""

import gzip
import itertools
import json

import pytest

import workbench
from tests.server.conftest import case_for, faults, served
from tests.support.command import free_port
from tests.support.stub_server import CUT, HANG, Status, chunk, ending, healthy
from workbench.engines.interface import RunContext
from workbench.policy.access import Access
from workbench.runner import stream
from workbench.schema.limits import MAX_FRAME_BYTES

SO_FAR = [chunk("One"), chunk(" two")]
TOO_LONG = "This model's maximum context length is 8 tokens. Reduce the messages or max_tokens."


@pytest.mark.parametrize(
    ("answer", "code", "words"),
    [
        (Status(401, {"error": "Unauthorized"}), "server-error", "wants a key"),
        (Status(404, {"message": "The model `served` does not exist."}), "server-error", "It serves: one, other"),
        (Status(400, {"object": "error", "message": TOO_LONG}), "server-error", "maximum context length"),
        (Status(500, "<h1>Oops</h1>"), "server-error", "HTTP 500"),
        (Status(500, "Unexpected error while computing logprobs: NaN"), "server-error", "computing logprobs"),
        (Status(400, "System role not supported"), "server-error", "System role"),
        (Status(503, {"error": {"message": "Loading model"}}), "server-error", "Loading model"),
        (Status(200, "<!doctype html>"), "stream-broken", "not a JSON object"),
        (Status(200, {"error": {"message": "out of memory"}}), "server-error", "out of memory"),
        ([*SO_FAR, {"error": {"message": "CUDA error"}}], "server-error", "under HTTP 200"),
        ([*SO_FAR, {"error": "a plain string"}], "server-error", "a plain string"),
        ([*SO_FAR, b"event: error\ndata: overloaded\n\n"], "server-error", "overloaded"),
        ([*SO_FAR, *ending("abort")], "server-error", "abort"),
        ([*SO_FAR, CUT], "stream-broken", "connection was cut"),
        ([*SO_FAR, chunk()], "stream-broken", "no finish_reason"),
        ([*SO_FAR, b'data: {"choices": [{"del'], "stream-broken", "cut short"),
        ([*SO_FAR, b"data: nonsense\n\n"], "stream-broken", "nonsense"),
        ([*SO_FAR, b"data: " + b"a" * (MAX_FRAME_BYTES + 1)], "stream-broken", "passed the limit"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_failure_names_its_cause_and_keeps_the_text(stub, answer, code, words):
    server = stub(answer, models=("one", "other"))
    lane, findings = served(server)
    assert (faults(findings), lane.finish, len(server.requests)) == ([code], "error", 1)
    assert words in findings[0].message
    assert lane.text == ("One two" if isinstance(answer, list) else "")


def test_a_refused_connection_is_named_and_other_lanes_go_on(stub):
    trace = workbench.run(case_for(stub(healthy), lanes=[{"endpoint": f"127.0.0.1:{free_port()}"}, {}]))
    assert [lane.finish for lane in trace.lanes] == ["error", "stop"]
    assert "connection was refused" in trace.findings[0].message


def test_a_server_lane_runs_though_the_local_one_cannot_load(stub, tmp_path):
    server = stub(healthy)
    trace = workbench.run(case_for(server, model=str(tmp_path), lanes=[{"endpoint": None}, {}]))
    assert ([lane.finish for lane in trace.lanes], faults(trace.findings)) == (["error", "stop"], ["lane-failed"])


def test_a_redirect_is_not_followed(stub):
    elsewhere = stub(healthy)
    _, findings = served(stub(Status(307, headers={"Location": f"{elsewhere.url}/v1/chat/completions"})))
    assert ("redirects" in findings[0].message, elsewhere.keys) == (True, [])


def test_keep_alives_do_not_put_off_the_time_out(stub):
    server = stub(lambda _: itertools.chain(SO_FAR, itertools.cycle([b": ping\n\n", chunk(), 0.05])))
    lane, findings = served(server, timeout=1.5)
    assert (faults(findings), lane.text, "timed out" in findings[0].message) == (["stream-broken"], "One two", True)
    assert server.left.wait(20)


def test_a_server_that_never_closes_after_the_end_is_healthy(stub):
    lane, findings = served(stub([*SO_FAR, chunk(finish_reason="stop"), HANG]))
    assert (findings, lane.finish) == ([], "stop")


def test_stop_closes_a_silent_connection_and_keeps_the_text(stub):
    server, seen = stub([*SO_FAR, HANG]), []
    for trace in stream(case_for(server), RunContext(Access(), should_stop=lambda: 2 in seen)):
        seen.append(len(trace.lanes[0].tokens))
    assert (trace.lanes[0].finish, trace.lanes[0].text, trace.findings) == ("cancelled", "One two", [])
    assert server.left.wait(20)


@pytest.mark.parametrize(("padding", "codes"), [(0, []), (MAX_FRAME_BYTES, ["stream-broken"])])
def test_a_compressed_reply_is_read_and_bounded(stub, padding, codes):
    body = gzip.compress(json.dumps(chunk("Hello", finish_reason="stop")).encode() + b" " * padding, 1)
    assert faults(served(stub(Status(200, body, {"Content-Encoding": "gzip"})), stream=False)[1]) == codes


@pytest.mark.parametrize(
    ("settings", "words"),
    [({"force": "x"}, "does not take `force`"), ({"endpoint": "http://me:secret@127.0.0.1:1"}, "no password")],
)
def test_what_a_server_lane_cannot_do_is_refused(stub, settings, words):
    with pytest.raises(ValueError, match=words):
        case_for(stub(healthy), **settings)

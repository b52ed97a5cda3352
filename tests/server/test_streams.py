"""Each server's way of writing a stream, as its source has it, gives true rows and no false alarm."""

import json
import threading

import pytest
from hypothesis import given
from hypothesis import strategies as st
from transformers import AutoTokenizer

import workbench
from tests.server.conftest import case_for, faults, served
from tests.support.models import SMOL
from tests.support.stub_server import (
    HEALTHY,
    Status,
    chunk,
    collapsed,
    ending,
    entry,
    event,
    healthy,
    saying,
)
from workbench.engines.server.assembler import ReplyAssembler
from workbench.engines.server.failures import ExchangeError
from workbench.engines.server.frames import read_frame
from workbench.engines.server.wire import EventStream
from workbench.schema.server import ServerExchange

# SmolLM2 spells " 程" as 20 e7, a8, 8b.
SPLIT_IDS, SPLIT_BYTES = [27709, 118, 229], ["20e7", "a8", "8b"]


def text_of(lane):
    return b"".join(lane.reply_bytes()).decode()


@pytest.mark.parametrize(
    ("ending_of_url", "path"),
    [("", "/v1/chat/completions"), ("/v1/", "/v1/chat/completions"), ("/v1/completions", "/v1/completions")],
)
def test_a_base_url_or_a_full_path_reaches_the_api(stub, ending_of_url, path):
    server = stub(healthy)
    lane, findings = served(server, endpoint=server.url + ending_of_url, system="Be brief")
    assert (server.paths, findings, lane.text.split(), lane.finish) == ([path], [], HEALTHY, "stop")
    assert "Be brief" in json.dumps(server.requests[0])


def test_what_the_server_does_not_show_is_null_and_listed(stub):
    lane, _ = served(stub(healthy), dtype="float16")
    assert {*lane.tokens.id, *lane.tokens.logprob, *lane.tokens.entropy, *lane.tokens.nonfinite} == {None}
    assert {"logprobs", "token ids", "the effect of dtype (a request cannot set it)"} <= set(lane.unobserved)
    assert lane.settings["dtype"] is None


@pytest.mark.parametrize("pieces", [["", "", " 程"], [" \ufffd", "\ufffd", "\ufffd"]], ids=["vLLM", "older vLLM"])
@pytest.mark.parametrize("tokenizer", [None, SMOL])
@pytest.mark.slow
def test_a_split_character_is_healthy_and_ids_give_its_true_bytes(stub, pieces, tokenizer):
    rows = zip(["", "", " 程"], pieces, SPLIT_IDS, strict=True)
    frames = [chunk(text, [entry(piece, -token / 1e5)], token_ids=[token]) for text, piece, token in rows]
    end = chunk("", [entry("<|im_end|>")], token_ids=[2])
    lane, findings = served(stub([*frames, end, *ending("stop", 5, 4)]), tokenizer=tokenizer)
    assert (faults(findings), lane.text, text_of(lane), lane.tokens.id) == ([], " 程", " 程", [*SPLIT_IDS, 2])
    assert lane.tokens.bytes[:3] == (SPLIT_BYTES if tokenizer else ["", "", " 程".encode().hex()])
    assert lane.tokens.logprob[:3] == [-token / 1e5 for token in SPLIT_IDS]


@pytest.mark.slow
def test_ids_tell_which_bytes_a_replacement_character_stands_for(stub):
    rows = [("a", 81), (" \ufffd", 27709), ("a", 81)]
    frames = [chunk(text, [entry(text)], token_ids=[token]) for text, token in rows]
    lane, findings = served(stub([*frames, *ending()]), tokenizer=SMOL)
    assert (lane.tokens.bytes, faults(findings)) == (["61", "20e7", "61"], ["invalid-utf8"])
    assert "0xe7" in findings[0].message


@pytest.mark.slow
def test_a_tokenizer_that_is_not_the_servers_is_set_aside(stub):
    frames = [chunk(f" {word}", [entry(f" {word}")], token_ids=[5000 + n]) for n, word in enumerate(HEALTHY)]
    lane, _ = served(stub([*frames, *ending()]), tokenizer=SMOL)
    assert text_of(lane).split() == HEALTHY
    assert "not the server's" in " ".join(lane.unobserved)


@pytest.mark.slow
def test_a_template_is_rendered_here_and_sent_as_a_plain_completion(stub):
    server, tokenizer = stub(healthy), AutoTokenizer.from_pretrained(SMOL)
    served(server, template=tokenizer.chat_template, tokenizer=SMOL, prompt="Hi")
    turns = [{"role": "user", "content": "Hi"}]
    assert server.requests[0]["prompt"] == tokenizer.apply_chat_template(
        turns, tokenize=False, add_generation_prompt=True
    )
    with pytest.raises(workbench.WorkbenchError, match="Set `tokenizer`"):
        served(server, template="qwen")


def test_text_that_lags_its_tokens_stays_with_them(stub):
    """With a stop string, vLLM keeps back that many characters."""
    words, whole, frames, sent = [f" {word}" for word in HEALTHY], "", [], 0
    for number, word in enumerate(words):
        whole += word
        frames.append(chunk(whole[sent : (sent := max(len(whole) - 7, 0))], [entry(word, -number)]))
    lane, findings = served(stub([*frames, chunk(whole[sent:], [entry(" STOP")]), *ending()]))
    assert [bytes.fromhex(each).decode() for each in lane.tokens.bytes] == [*words, " STOP"]
    assert (lane.tokens.logprob[:3], lane.tokens.part[-1], lane.text, findings) == ([0, -1, -2], "hidden", whole, [])


def test_a_token_that_llama_cpp_holds_for_a_stop_string_keeps_its_row(stub):
    held, then = (
        entry(text, id=token, top=[entry(own, id=token)]) for text, token, own in [("", 1, " a"), (" a b", 2, " b")]
    )
    lane, findings = served(stub([chunk("", [held]), chunk(" a b", [then]), *ending()]))
    assert (lane.tokens.id, lane.tokens.bytes, findings) == ([1, 2], ["2061", "2062"], [])


def test_a_token_that_is_spelt_otherwise_takes_its_frames_text(stub):
    texts, names = [" cat", "\n", " sat"], ["cat", "<0x0A>", "▁sat"]
    lane, _ = served(stub([*(chunk(text, [entry(name)]) for text, name in zip(texts, names, strict=True)), *ending()]))
    assert lane.tokens.bytes == [text.encode().hex() for text in texts]


def test_a_frame_of_several_tokens_gives_rows_without_sglangs_repeated_alternatives(stub):
    top = [entry("A", -0.2), entry("B", -2.0)]
    lane, findings = served(stub([chunk("A b", [entry("A", -0.2, top), entry(" b", -1.0, top)]), *ending()]))
    assert (lane.tokens.logprob, lane.tokens.rank) == ([-0.2, -1.0], [1, None])
    assert [lane.alternatives(0), lane.alternatives(1)] == [[(None, b"A", -0.2), (None, b"B", -2.0)], []]
    assert [(each.code, each.severity) for each in findings] == [("logprobs-unreliable", "note")]


def test_several_ids_with_one_text_are_one_row_with_no_id(stub):
    lane, _ = served(stub([chunk("Hello there", token_ids=[5, 6]), chunk("!", token_ids=[7]), *ending()]))
    assert (lane.tokens.id, text_of(lane)) == ([None, 7], "Hello there!")


def test_plain_completions_give_logprobs_in_columns(stub):
    logprobs = {"tokens": ["a", " b"], "token_logprobs": [-0.1, -3.0], "top_logprobs": [{"a": -0.1}, {" c": -0.2}]}
    lane, _ = served(stub([{"choices": [{"text": "a b", "logprobs": logprobs}]}, *ending()]), template="raw")
    assert (lane.tokens.logprob, lane.alternatives(1)) == ([-0.1, -3.0], [(None, b" c", -0.2)])


@pytest.mark.parametrize("field", ["reasoning", "reasoning_content"])
def test_reasoning_is_kept_apart_from_the_reply(stub, field):
    thinking = [chunk(f" {word}", part=field) for word in HEALTHY * 2]
    lane, findings = served(stub([*thinking, chunk("Go."), *ending()]))
    assert (lane.text, lane.reasoning.split(), findings) == ("Go.", HEALTHY * 2, [])
    assert lane.tokens.part == ["reasoning"] * len(thinking) + [None]
    _, findings = served(stub([*thinking, *ending("length")]))
    assert (faults(findings), "still reasoning" in findings[0].message) == (["reasoning-unclosed"], True)


@pytest.mark.parametrize("value", [None, float("nan")])
def test_a_null_logprob_is_nan_and_the_lane_leaves_early(stub, value):
    lane, findings = served(stub(lambda body: collapsed(body, logprob=value)))
    assert (faults(findings), lane.finish, len(lane.tokens)) == (["nonfinite-logits"], "collapsed", 32)
    assert lane.tokens.is_broken(0)


@pytest.mark.parametrize(
    "odd",
    [entry("a", -9999.0), entry("a", -3.4e38), entry("a", 0.0, [entry("a", 0.0), entry("b", 0.0)]), entry("a", 4.0)],
    ids=["vLLM's floor", "llama.cpp's floor", "Ollama's NaN", "over 1"],
)
def test_a_value_that_is_no_measurement_is_not_plotted(stub, odd):
    lane, findings = served(stub([chunk("a", [odd]), *ending()]))
    assert (lane.tokens.logprob, lane.tokens.is_broken(0), faults(findings)) == ([None], False, ["logprobs-unreliable"])


@pytest.mark.parametrize(
    ("pieces", "code", "finish"),
    [
        (["!"] * 8000, "collapsed-distribution", "collapsed"),
        (["Sure.", "!" * 60], "collapsed-distribution", "stop"),
        ([" I", " do", " not", " know", " that."] * 1600, "repetition-loop", "collapsed"),
        (["三", "\ufffd\ufffd", "。"], "invalid-utf8", "stop"),
        (["Hi", *["\n"] * 8000], "invisible-tokens", "collapsed"),
        ([], "empty-reply", "stop"),
    ],
)
def test_faults_are_found_from_text_alone_and_not_waited_out(stub, pieces, code, finish):
    lane, findings = served(stub(lambda body: saying(body, pieces)))
    assert (faults(findings), lane.finish) == ([code], finish)
    assert len(lane.tokens) < 1400


def test_a_long_table_of_zeros_is_neither_left_nor_flagged(stub):
    lane, findings = served(stub(lambda body: saying(body, ["[", *["0", ", "] * 300, "0]"])))
    assert (findings, lane.finish) == ([], "stop")


@pytest.mark.parametrize("pieces", [["a", "\udce7", "b"], ["\udce7", "\udca8\udc8b"]], ids=["stray", "across frames"])
def test_invalid_utf8_on_the_wire_is_a_finding(stub, pieces):
    lane, findings = served(stub([*map(chunk, pieces), *ending()]))
    assert (faults(findings), "e7" in lane.tokens.bytes) == (["invalid-utf8"], True)


@pytest.mark.parametrize("line_end", [b"\n", b"\r\n", b"\r"])
def test_a_character_or_a_line_end_cut_between_packets_is_healthy(stub, line_end):
    data = (b": ping\n\n" + event(chunk("程 {")) + event(chunk(finish_reason="stop"))).replace(b"\n", line_end)
    lane, findings = served(stub([data[index : index + 1] for index in range(len(data))]))
    assert (lane.text, findings) == ("程 {", [])


def test_a_held_stream_is_buffered_and_a_slow_start_is_not(stub):
    frames = [event(chunk(f" {word}")) for word in HEALTHY]
    assert faults(served(stub([1.2, b"".join(event(chunk(f" w{n}")) for n in range(40)), *ending()]))[1]) == [
        "stream-buffered"
    ]
    paced = [part for frame in frames for part in (frame, 0.03)]
    assert faults(served(stub([0.6, *paced, *ending()]))[1]) == []
    unstreamed = stub(lambda body: healthy(body | {"stream": False}))
    assert faults(served(unstreamed)[1]) == ["stream-buffered"]
    lane, findings = served(unstreamed, stream=False)
    assert (findings, lane.text.split(), lane.tokens.made_ms) == ([], HEALTHY, [None])


def test_a_refused_field_is_dropped_and_said(stub):
    def answer(body):
        if "logprobs" in body:
            return Status(400, {"error": {"message": "logprobs is not supported with tools + stream"}})
        return healthy(body)

    server = stub(answer)
    lane, findings = served(server, top_k=5)
    assert (findings, len(server.requests), list(lane.server.refused)) == ([], 2, ["logprobs"])
    assert lane.server.request == server.requests[1]
    assert {"top_logprobs", "top_k"} & set(lane.server.request) == {"top_k"}
    assert "logprobs (refused" in " ".join(lane.unobserved)


def test_fields_go_by_the_name_that_the_server_knows_or_are_listed(stub):
    llama, ollama = stub(healthy, owner="llamacpp"), stub(healthy, owner="library")
    served(llama, repetition_penalty=1.2)
    lane, _ = served(ollama, repetition_penalty=1.2)
    assert (llama.requests[0]["repeat_penalty"], "repetition_penalty" in ollama.requests[0]) == (1.2, False)
    assert "the effect of repetition_penalty (Ollama ignores it)" in lane.unobserved


def test_server_lanes_run_at_the_same_time(stub):
    together = threading.Barrier(3, timeout=20)
    server = stub(lambda body: (together.wait(), healthy(body))[1])
    trace = workbench.run(case_for(server, lanes=[{}, {}, {}]))
    assert [lane.finish for lane in trace.lanes] == ["stop"] * 3


_JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=4),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["token", "logprob", "id"]), inner),
    max_leaves=8,
)
_ENTRY = st.dictionaries(st.sampled_from(["token", "logprob", "bytes", "id", "top_logprobs"]), _JSON)


@given(st.binary(max_size=40), _JSON, st.lists(_ENTRY, max_size=3), _JSON)
def test_any_stream_gives_rows_or_our_own_error(noise, text, entries, ids):
    reply = ReplyAssembler("lane", ServerExchange(url="", streamed=True), None, lambda row: None)
    try:
        for data in EventStream().feed(event(chunk(text, entries, token_ids=ids)) + b"data: " + noise + b"\n\n"):
            reply.add(read_frame(data), 1.0)
    except ExchangeError as error:
        assert error.failure.kind in ("malformed", "error-frame")  # noqa: PT017 (either outcome is right)
    reply.close("stop")


@given(st.lists(st.tuples(st.text("ab 程", max_size=3), st.lists(st.text("ab 程\ufffd", max_size=2), max_size=3))))
def test_rows_that_were_shown_add_up_to_the_text_whatever_the_tokens_claim(frames):
    rows = []
    reply = ReplyAssembler("lane", ServerExchange(url="", streamed=True), None, rows.append)
    for text, tokens in frames:
        reply.add(read_frame(event(chunk(text, list(map(entry, tokens))))[6:]), 1.0)
    reply.close("stop")
    assert b"".join(row.data for row in rows if row.part is None).decode() == "".join(text for text, _ in frames)

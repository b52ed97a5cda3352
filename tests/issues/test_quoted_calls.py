"""A tool call that a report quotes is checked as a lane's is."""

import json

import pytest

from tests.support.reports import case, codes, told
from workbench.inputs.issues.reader import read_report

SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
TOOLS = [{"type": "function", "function": {"name": "weather", "parameters": SCHEMA}}]
REQUEST = json.dumps({"model": "org/tern-7b", "messages": [{"role": "user", "content": "Rain?"}], "tools": TOOLS})
END = json.dumps({"choices": [{"delta": {}, "finish_reason": "tool_calls"}]})


def report(*parts):
    return "# A call is wrong\n\n" + "\n\n".join([REQUEST, *parts])


def whole(*arguments, name="weather"):
    calls = [{"index": 0, "function": {"name": name, "arguments": each}} for each in arguments]
    return json.dumps({"choices": [{"message": {"tool_calls": calls}, "finish_reason": "tool_calls"}]})


def frame(**function):
    return "data: " + json.dumps({"choices": [{"delta": {"tool_calls": [{"index": 0, "function": function}]}}]})


@pytest.mark.parametrize(
    "parts",
    [
        [whole('{"city": "Oslo"')],
        [whole('{"town": "Oslo"}')],
        [frame(name="weather"), END],
        [frame(name="weather", arguments='{"city": '), frame(arguments='"Oslo"}}'), END],
    ],
)
def test_a_call_that_cannot_be_run_is_the_fault_and_no_empty_reply(parts):
    imported = read_report(report(*parts))
    assert codes(imported) == ["tool-call-invalid"]
    assert imported.case["reported"] == {"symptom": "A call is wrong"}
    assert "the broken output" not in imported.reply
    assert "(parser)" in imported.account["Likely causes"][0]


@pytest.mark.parametrize(
    ("parts", "said"),
    [
        ([whole('{"city": "Oslo"}', '{"city": "Rome"}')], "shows no fault"),
        ([whole("{}", name="left_out_of_the_list")], "shows no fault"),
        ([frame(name="weather", arguments='{"city": '), frame(arguments='"Oslo"}'), END], "shows no fault"),
        ([frame(name="weather", arguments='{"city": "Oslo"}')] * 2 + [END], "shows no fault"),
        ([frame(name="weather"), "and the last frame is:", END], "could not be read whole"),
        ([whole('{"city": "Os').replace('"tool_calls"}', '"length"}')], "could not be read whole"),
        ([whole('{"city": ...')], "could not be read whole"),
        ([frame(name="weather", arguments='{"ci')], "could not be read whole"),
        ([frame(arguments='lo"}'), END], "could not be read whole"),
        ([frame(name="weather", arguments='{"ci'), "...", END], "could not be read whole"),
    ],
)
def test_a_sound_call_or_a_part_of_one_is_no_fault(parts, said):
    assert f"the call {said}" in told(report(*parts), "Ignored")
    assert told(report(*parts), "In the quoted output") == ""


def test_the_request_with_the_broken_call_is_the_one_that_the_reference_runs():
    other = REQUEST.replace("Rain?", "Snow?")
    made = case("vllm serve org/tern-7b\n\n" + report(whole('{"city": "Oslo"}'), other, whole("{}")))
    assert made["lanes"][-1] == {"name": "local", "prompt": "Snow?"}


def test_a_key_that_a_stream_sends_in_pieces_is_never_quoted():
    pieces = [frame(name="weather", arguments='{"city": {"api_key": "Zq81mXv72'), frame(arguments='Lp09aBcD4"}}')]
    assert "Lp09aBcD4" not in repr(read_report(report(*pieces, END)))

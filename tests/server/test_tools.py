"""Tool calls and reasoning as they arrive from a server, and whose fault a broken one is."""

import json

import pytest

import workbench
from tests.server.conftest import PROMPT, case_for, faults, served
from tests.support.stub_server import Status, chunk, ending, healthy, saying
from tests.support.tools import ARGUMENTS, HERMES_CALL, TOOLS


def parsed_call(arguments):
    pieces = [{"name": "weather", "arguments": ""}, {"arguments": arguments[:9]}, {"arguments": arguments[9:]}]
    return [
        *(chunk([{"index": 0, "id": "c0", "function": each}], part="tool_calls") for each in pieces),
        *ending("tool_calls"),
    ]


def test_a_streamed_call_is_put_together_and_is_no_empty_reply(stub):
    lane, findings = served(stub(parsed_call(json.dumps(ARGUMENTS))), tools=TOOLS)
    assert [(call.name, call.arguments) for call in lane.tool_calls] == [("weather", ARGUMENTS)]
    assert faults(findings) == []


def test_arguments_that_do_not_fit_the_tool_are_invalid(stub):
    assert faults(served(stub(parsed_call('{"city": "Porto"}}')), tools=TOOLS)[1]) == ["tool-call-invalid"]


def test_a_call_left_in_the_text_is_the_parsers_fault_and_the_flag_is_named(stub):
    server = stub(lambda body: saying(body, HERMES_CALL.split(" ")), owner="vllm")
    (found,) = workbench.diagnose(case_for(server, tools=TOOLS)).diagnoses
    assert (found.finding, found.cause) == ("tool-call-unparsed", "parser")
    assert "--tool-call-parser hermes" in found.advice[-1]


def test_a_call_in_an_unknown_format_is_found_and_its_cause_stays_open(stub):
    server = stub(lambda body: saying(body, ["<|begin_function|>", "weather", " city=Porto"]), owner="vllm")
    (found,) = workbench.diagnose(case_for(server, tools=TOOLS)).diagnoses
    assert (found.finding, found.cause) == ("tool-call-unparsed", "undetermined")


@pytest.mark.parametrize(("raw", "cause"), [(HERMES_CALL, "parser"), (HERMES_CALL.replace("}}", "}"), "undetermined")])
def test_a_plain_completion_tells_the_parser_from_the_model(stub, raw, cause):
    def answer(body):
        return saying(body, [raw]) if "prompt" in body else parsed_call('{"city": "Por')

    server = stub(answer, owner="llamacpp", **{"apply-template": {"prompt": f"<user> weather: {PROMPT} <model>"}})
    (found,) = workbench.diagnose(case_for(server, tools=TOOLS)).diagnoses
    assert (found.finding, found.cause, found.verified) == ("tool-call-invalid", cause, False)


@pytest.mark.parametrize(
    "text", ["It is dry.\n</think>\n\nNo.", "<think>It is dry.</think>No.", "analysisIt is dry.assistantfinalNo."]
)
def test_thinking_in_the_content_has_leaked(stub, text):
    (found,) = workbench.diagnose(case_for(stub(lambda body: saying(body, [text]), owner="vllm"))).diagnoses
    assert (found.finding, found.cause) == ("reasoning-leaked", "parser")
    assert "--reasoning-parser" in found.advice[-1]


@pytest.mark.parametrize(
    ("opening", "raw", "expected"),
    [
        ("", "It is dry.", ("empty-reply", "parser")),
        ("<think>", "It is dry.", ("empty-reply", "undetermined")),
        ("<think>", HERMES_CALL, ("tool-call-unparsed", "parser")),
    ],
)
def test_reasoning_is_the_parsers_fault_if_none_was_opened_or_it_ends_in_a_call(stub, opening, raw, expected):
    def answer(body):
        return saying(body, [raw]) if "prompt" in body else [chunk(raw, part="reasoning"), *ending("stop")]

    server = stub(answer, owner="llamacpp", **{"apply-template": {"prompt": f"weather: {PROMPT} {opening}"}})
    (found,) = workbench.diagnose(case_for(server, tools=TOOLS if "<" in raw else None)).diagnoses
    assert (found.finding, found.cause) == expected


def test_reasoning_that_no_limit_ends_is_tried_without_thinking(stub):
    def answer(body):
        thinks = body.get("chat_template_kwargs", {}).get("enable_thinking", True)
        return [chunk("Let me see", part="reasoning"), *ending("length")] if thinks else saying(body, ["It is dry."])

    (found,) = workbench.diagnose(case_for(stub(answer))).diagnoses
    assert (found.cause, found.fix["chat_template_kwargs"]["enable_thinking"]) == ("undetermined", False)


def test_reasoning_up_to_the_limit_is_unclosed(stub):
    assert faults(served(stub([chunk("Let me see", part="reasoning"), *ending("length")]))[1]) == ["reasoning-unclosed"]


def test_the_new_settings_reach_the_request_and_null_removes_a_field(stub):
    sent = {
        "tools": TOOLS,
        "tool_choice": "auto",
        "min_p": 0.1,
        "presence_penalty": 0.5,
        "chat_template_kwargs": {"a": 1},
    }
    served(server := stub(healthy), extra_body={"logprobs": None, "top_logprobs": None, "user": "me"}, **sent)
    (request,) = server.requests
    assert request.items() >= (sent | {"user": "me"}).items()
    assert "logprobs" not in request


@pytest.mark.parametrize("body", [{"max_tokens": 10**6}, {"n": 50}])
def test_limits_apply_after_extra_body(body):
    with pytest.raises(ValueError, match="limit"):
        workbench.Case(model="m", prompt="Hi", extra_body=body)


@pytest.mark.parametrize(
    "refusal",
    [
        Status(400, {"error": {"message": 'Invalid JSON payload received. Unknown name "return_token_ids"'}}),
        Status(400, {"error": {"message": "Bad Request"}}),
        Status(403, {"error": {"message": "You are not allowed to request logprobs from this model"}}),
    ],
)
def test_a_field_that_we_add_never_fails_a_healthy_server(stub, refusal):
    field = "logprobs" if refusal.code == 403 else "return_token_ids"
    lane, findings = served(stub(lambda body: refusal if field in body else healthy(body)))
    assert (faults(findings), lane.finish, field in lane.server.refused) == ([], "stop", True)


@pytest.mark.parametrize(("counted", "cached", "found"), [(40, 0, ["prompt-truncated"]), (40, 260, []), (300, 0, [])])
def test_a_prompt_is_truncated_when_the_server_counted_too_few_tokens(stub, counted, cached, found):
    usage = {"prompt_tokens": counted, "completion_tokens": 1, "prompt_tokens_details": {"cached_tokens": cached}}
    server = stub([chunk("Yes", finish_reason="stop"), {"choices": [], "usage": usage}])
    assert faults(served(server, prompt="word " * 300)[1]) == found


def test_a_call_that_the_servers_own_limit_cuts_is_the_token_limits_fault(stub):
    whole = json.dumps(ARGUMENTS)
    server = stub(lambda body: parsed_call(whole if body.get("max_tokens", 16) > 16 else whole[:-4]))
    (found,) = workbench.diagnose(case_for(server, tools=TOOLS, max_new_tokens=None)).diagnoses
    assert (found.cause, found.verified, [*found.fix]) == ("token-limit", True, ["max_new_tokens"])


def test_a_prompt_or_a_change_that_makes_no_call_shows_nothing_about_a_broken_one(stub):
    def answer(body):
        calls = body["messages"][-1]["content"].startswith(PROMPT) and "presence_penalty" not in body
        return parsed_call(json.dumps(json.dumps(ARGUMENTS))) if calls else healthy(body)

    trace = workbench.diagnose(case_for(stub(answer), tools=TOOLS))
    (found,) = trace.diagnoses
    assert "encoded twice" in trace.findings[0].message
    assert (found.cause, found.fix, found.trigger) == ("undetermined", None, None)
    assert "the reply makes no call at all" in [each.detail for each in found.experiments]


def test_replies_in_plain_ascii_do_not_show_that_the_wording_breaks_characters(stub):
    def answer(body):
        return saying(body, ["MalmÃ¶", " and", " GÃ¶teborg"]) if PROMPT in str(body["messages"]) else healthy(body)

    (found,) = workbench.diagnose(case_for(stub(answer))).diagnoses
    assert (found.finding, found.cause, found.trigger) == ("mojibake", "undetermined", None)


def test_a_response_format_that_keeps_the_model_from_calling_is_named(stub):
    server = stub(
        lambda body: saying(body, ["{}"]) if "response_format" in body else parsed_call(json.dumps(ARGUMENTS))
    )
    body = {"response_format": {"type": "json_object"}, "user": "me"}
    case = case_for(server, tools=TOOLS, extra_body=body, temperature=0, expect={"calls": "weather"})
    (found,) = workbench.diagnose(case).diagnoses
    assert (found.cause, found.fix) == ("sampler", {"extra_body": {"response_format": None, "user": "me"}})


def test_a_call_in_pythons_quotes_is_named_as_such(stub):
    text = f"<tool_call>\n{ {'name': 'weather', 'arguments': {'city': 'Porto'}} }\n</tool_call>"
    _, findings = served(stub(lambda body: saying(body, [text])), tools=TOOLS)
    assert ["single quotes" in each.message for each in findings if each.code == "tool-call-invalid"] == [True]

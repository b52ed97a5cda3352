"""Tools and reasoning, with each family's real chat template as the judge of what a call looks like."""

import json
from functools import partial
from os.path import commonprefix

import pytest
from transformers import AutoTokenizer

import workbench
from tests.support.models import CHATML, real_template, tiny_model
from tests.support.small import ending_model
from tests.support.stock import Stock, case, faults, lane, only, run
from tests.support.tools import ARGUMENTS, CITY, HERMES_CALL, TOOLS, call_turn

FAMILIES = [
    "qwen2_5",
    "qwen3",
    "qwen3_coder",
    "llama3_1",
    "llama3_2",
    "mistral_large_4",
    "mistral_medium_3_5",
    "deepseekv3",
    "gptoss",
    "glm4moe",
]
ASKED = [{"role": "user", "content": "Will it rain?"}]
ABOUT_TAGS = "Qwen wraps its reasoning in `<think>` and `</think>`, and a call in `<tool_call>` tags."


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return ending_model(tmp_path_factory.mktemp("small"))


def stock_text(model, family, turns, **values):
    tokenizer = AutoTokenizer.from_pretrained(model)
    return tokenizer.apply_chat_template(turns, TOOLS, chat_template=real_template(family), tokenize=False, **values)


def as_taken_by(family):
    return json.dumps(ARGUMENTS) if family == "deepseekv3" else ARGUMENTS


def reply_findings(trace):
    return [code for code in faults(trace) if code.startswith(("tool-", "reasoning-", "empty-"))]


def forced(model, family, text, **settings):
    return run(model, template=real_template(family), messages=ASKED, force=text, max_new_tokens=None, **settings)


def test_a_call_under_other_keys_is_said_to_lack_its_name(model):
    trace = forced(model, "qwen2_5", '<tool_call>\n{"tool": "weather", "args": {}}\n</tool_call>', tools=TOOLS)
    assert only(trace, "tool-call-invalid").message.endswith('with "tool" and "args" but no "name".')


@pytest.mark.parametrize("family", FAMILIES)
def test_a_call_as_the_template_writes_it_is_read_back(model, family):
    prompt = stock_text(model, family, ASKED, add_generation_prompt=True)
    whole = stock_text(model, family, [*ASKED, call_turn(as_taken_by(family))])
    written = whole[len(commonprefix([prompt, whole])) :]
    if family == "deepseekv3":
        # Its template opens the reasoning of a new reply, and leaves it out of a past one.
        written = f"</think><{written}"
    trace = forced(model, family, written, tools=TOOLS)
    assert [(call.name, call.arguments) for call in trace.lanes[0].tool_calls] == [("weather", ARGUMENTS)]
    assert "weather" not in trace.lanes[0].text
    assert reply_findings(trace) == []


@pytest.mark.parametrize("family", FAMILIES)
def test_arguments_in_the_history_are_parsed_before_the_template_sees_them(model, family):
    result = {"role": "tool", "tool_call_id": "a1b2c3d4e", "content": "Dry"}
    turns = [*ASKED, call_turn(json.dumps(ARGUMENTS)), result]
    made = lane(model, template=real_template(family), messages=turns, tools=TOOLS, max_new_tokens=1)
    assert made.prompt_text == stock_text(
        model, family, [*ASKED, call_turn(as_taken_by(family)), result], add_generation_prompt=True
    )


@pytest.mark.parametrize(
    ("text", "code"),
    [
        ('{"name": "weather", "parameters": {"city": "Porto"}}', "tool-call-unparsed"),
        (HERMES_CALL.replace("weather", "climate"), "tool-call-invalid"),
        (HERMES_CALL.replace("3", '"three"'), "tool-call-invalid"),
        (HERMES_CALL.replace('"city"', '"town"'), "tool-call-invalid"),
        (HERMES_CALL.replace("}}", "}"), "tool-call-invalid"),
        ("<think>\nFirst I need to", "reasoning-unclosed"),
        ("It is dry there.\n</think>\n\nNo.", "reasoning-leaked"),
    ],
)
def test_a_broken_call_or_thought_is_found(model, text, code):
    assert reply_findings(forced(model, "qwen3", text, tools=TOOLS)) == [code]


@pytest.mark.parametrize(
    ("family", "text"),
    [
        ("qwen3", "<think>\nIt is dry there.\n</think>\n\nNo."),
        ("qwen3_thinking_2507", "It is dry there.\n</think>\n\nNo."),
        ("deepseek_r1_distill", "It is dry there.\n</think>\n\nNo."),
        (
            "gptoss",
            "<|channel|>analysis<|message|>It is dry there.<|end|><|start|>assistant<|channel|>final<|message|>No.",
        ),
    ],
)
def test_reasoning_is_split_from_the_answer(model, family, text):
    trace = forced(model, family, text)
    assert (trace.lanes[0].reasoning.strip(), trace.lanes[0].text.strip()) == ("It is dry there.", "No.")
    assert reply_findings(trace) == []


def test_a_reply_about_the_tags_is_healthy(model):
    trace = forced(model, "qwen3", ABOUT_TAGS, tools=TOOLS)
    assert (trace.lanes[0].text, reply_findings(trace)) == (ABOUT_TAGS, [])


def test_a_template_that_ignores_tools_or_a_keyword_is_reported(model):
    settings = {"tools": TOOLS, "chat_template_kwargs": {"enable_thinking": False}, "max_new_tokens": 1}
    ignoring = run(model, template=CHATML, **settings)
    assert only(ignoring, "template-mismatch").evidence["ignored"] == ["enable_thinking", "tools"]
    reading = run(model, template=real_template("qwen3"), **settings)
    assert reading.lanes[0].prompt_text.endswith("<think>\n\n</think>\n\n")
    assert "template-mismatch" not in faults(reading)


def test_min_p_samples_as_generate_does(tiny):
    settings = {"temperature": 1.5, "min_p": 0.2, "seed": 3}
    assert (
        lane(tiny, **settings).tokens.id
        == Stock(tiny).generate(**settings)
        != Stock(tiny).generate(temperature=1.5, seed=3)
    )


@pytest.mark.parametrize("name", ["presence_penalty", "frequency_penalty"])
def test_a_penalty_lowers_only_tokens_that_the_reply_holds(model, name):
    made = lane(model, max_new_tokens=150, **{name: 2})
    for index, token in enumerate(made.tokens.id):
        counts = {other: made.tokens.id[:index].count(other) for other in made.tokens.top_ids[index]}
        scores = {
            other: value - 2 * (counts[other] if name == "frequency_penalty" else bool(counts[other]))
            for other, _, value in made.alternatives(index)
        }
        assert token not in scores or scores[token] == pytest.approx(max(scores.values()), abs=1e-4)
    assert set(made.tokens.rank) != {1}


# Formats of no known family: what goes around the calls, and how one call is written.
OWN_FORMATS = {
    "name as a key": ("<|calls|>[", '{"{{ c.name }}": {{ c.arguments | tojson }}}', ", ", "]<|/calls|>"),
    "with an id": ("", "<call>{{ call.id }}<name>{{ c.name }}<with>{{ c.arguments | tojson }}</call>", "\n", ""),
    "no marker": ("", "Action: {{ c.name }}\nAction Input: {{ c.arguments | tojson }}", "\n", ""),
    "attributes": (
        "",
        '<use tool="{{ c.name }}" number="{{ loop.index }}">{% for k, v in c.arguments.items() %}<set key="{{ k }}">'
        "{{ v }}</set>{% endfor %}</use>",
        "",
        "",
    ),
    "a token for quotes": (
        "",
        "<go>call:{{ c.name }}{{ '{' }}{% for k, v in c.arguments.items() %}{{ k }}:"
        "{{ '<q>' + v + '<q>' if v is string else v | tojson }}{{ '' if loop.last else ',' }}{% endfor %}}<done>",
        "",
        "",
    ),
}
TWO_CALLS = [{"city": 'São "Paulo", days: 3}', "days": 2}, {"city": "[7", "days": 1}]


def with_own_format(name):
    opening, call, comma, closing = OWN_FORMATS[name]
    return (
        "{{ tools | tojson }}{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}{% if m.tool_calls %}"
        f"{opening}{{% for call in m.tool_calls %}}{{% set c = call.function %}}{call}"
        f"{{% if not loop.last %}}{{{{ {comma!r} }}}}{{% endif %}}{{% endfor %}}{closing}"
        "{% endif %}<|im_end|>\n{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
    )


def written_by(model, template, calls):
    turn = {"role": "assistant", "content": "", "tool_calls": [call_turn(each)["tool_calls"][0] for each in calls]}
    whole = AutoTokenizer.from_pretrained(model).apply_chat_template(
        [turn], TOOLS, chat_template=template, tokenize=False
    )
    return whole.partition("assistant\n")[2].partition("<|im_end|>")[0]


@pytest.mark.parametrize("name", OWN_FORMATS)
def test_a_format_of_no_known_family_is_learned_from_the_template(model, name):
    template = with_own_format(name)
    text = written_by(model, template, TWO_CALLS)
    trace = run(model, template=template, messages=ASKED, tools=TOOLS, force=text, max_new_tokens=None)
    assert [(call.name, call.arguments) for call in trace.lanes[0].tool_calls] == [
        ("weather", each) for each in TWO_CALLS
    ]
    assert (trace.lanes[0].text.strip(), reply_findings(trace)) == ("", [])


@pytest.mark.parametrize("name", ["with an id", "attributes", "a token for quotes"])
def test_a_call_in_a_learned_format_that_breaks_off_is_invalid(model, name):
    template = with_own_format(name)
    text = written_by(model, template, [{"city": "Porto", "days": 2}]).partition("rto")[0]
    trace = run(model, template=template, messages=ASKED, tools=TOOLS, force=text, max_new_tokens=None)
    assert "in the chat template's format" in only(trace, "tool-call-invalid").message


def test_a_call_in_another_format_than_the_learned_one_is_left_in_the_text(model):
    template = with_own_format("attributes")
    trace = run(model, template=template, messages=ASKED, tools=TOOLS, force=HERMES_CALL, max_new_tokens=None)
    assert only(trace, "tool-call-unparsed").message.endswith("Hermes's format, and the chat template uses another.")


@pytest.mark.parametrize(("more", "severities"), [({}, ["warning"]), ({"additionalProperties": True}, [])])
def test_an_argument_that_the_tool_does_not_list_is_a_warning_unless_it_takes_any(model, more, severities):
    tools = [{"type": "function", "function": TOOLS[0]["function"] | {"parameters": CITY | more}}]
    trace = forced(model, "qwen2_5", HERMES_CALL.replace('"days"', '"hours"'), tools=tools)
    assert [each.severity for each in trace.findings if each.code == "tool-call-invalid"] == severities


def test_a_template_with_tools_and_no_generation_prompt_is_mended_and_not_replaced(model, tmp_path):
    whole = with_own_format("with an id")
    template = whole.partition("{% if add_generation_prompt %}")[0]
    trace = workbench.diagnose(case(model, tools=TOOLS, max_new_tokens=2, tokenizer=saved(model, template, tmp_path)))
    (diagnosis,) = [each for each in trace.diagnoses if each.finding == "template-mismatch"]
    (fix,) = [each.change for each in diagnosis.experiments if "template" in (each.change or {})]
    render = partial(AutoTokenizer.from_pretrained(model).apply_chat_template, ASKED, TOOLS, add_generation_prompt=True)
    assert render(chat_template=fix["template"]) == render(chat_template=whole)


def saved(model, template, folder):
    AutoTokenizer.from_pretrained(model).save_pretrained(folder)
    (folder / "chat_template.jinja").write_text(template)
    return str(folder)


def result(call_id):
    return {"role": "tool", "tool_call_id": call_id, "content": "3"}


def two_calls(ids="ab"):
    (call,) = call_turn(ARGUMENTS)["tool_calls"]
    return {"role": "assistant", "content": "", "tool_calls": [call | {"id": each} for each in ids]}


@pytest.mark.parametrize(
    ("turns", "said"),
    [
        ([two_calls(), result("a")], 'no result follows for "b"'),
        ([result("a")], "follows a turn that calls no tool"),
        ([two_calls(), result("b"), result("a")], None),
        ([two_calls("aa"), result("a")], None),
        ([{"role": "assistant", "content": '[weather(city="Porto")]'}, result("a")], None),
        ([two_calls(), {"role": "tool", "content": "[3, 4]"}], None),
        ([{"role": "assistant", "content": HERMES_CALL}, result("a")], None),
    ],
)
def test_calls_and_results_that_do_not_pair_up_are_found(model, turns, said):
    trace = run(model, template=real_template("qwen2_5"), messages=ASKED + turns, tools=TOOLS, max_new_tokens=1)
    messages = [each.message for each in trace.findings if each.code == "tool-result-unpaired"]
    assert [said in each for each in messages] == [True] * bool(said)


def test_what_a_template_would_do_with_unconverted_messages_is_noted(model):
    def noted(arguments):
        turns = [*ASKED, call_turn(arguments), result("a1b2c3d4e")]
        trace = run(model, template=with_own_format("with an id"), messages=turns, max_new_tokens=1)
        return [each.message for each in trace.findings if each.code == "messages-converted"]

    assert noted(ARGUMENTS) == []
    (message,) = noted(json.dumps(ARGUMENTS))
    assert "\\" in message.partition("where this lane has")[0]


@pytest.mark.parametrize(
    ("word", "expect", "found"),
    [
        ("shipped", None, True),
        ("<answer>", None, False),
        ("<answer>", {"contains": "w"}, False),
        ("<answer>", {"contains": "is <answer>"}, True),
    ],
)
def test_a_word_that_is_a_special_token_is_missed_in_the_text(model, tmp_path, word, expect, found):
    tokenizer = AutoTokenizer.from_pretrained(model)
    tokenizer.add_tokens([word], special_tokens=True)
    tokenizer.save_pretrained(tmp_path / "tokenizer")
    own = tiny_model(tmp_path / "model", "llama", tmp_path / "tokenizer")
    trace = run(own, force=f"It is {word}.", expect=expect)
    assert trace.lanes[0].text == tokenizer.decode(trace.lanes[0].tokens.id, skip_special_tokens=True) == "It is ."
    assert ("word-skipped" in faults(trace)) == found

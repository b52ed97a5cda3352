"""One call, as each family of models writes it."""

import json

import pytest

from workbench.chat.call_formats import FORMATS, formats_of
from workbench.chat.tool_calls import call_in_another_format, find_calls

KINDS = {"city": {"type": "string"}, "days": {"type": "integer"}, "hourly": {"type": "boolean"}}
TOOLS = [{"type": "function", "function": {"name": "forecast", "parameters": {"type": "object", "properties": KINDS}}}]
CITY = "Köln, x: 1"
ARGUMENTS = {"city": CITY, "days": 3, "hourly": True}
JSON, WHOLE = json.dumps(ARGUMENTS), json.dumps({"name": "forecast", "arguments": ARGUMENTS})
PYTHON = f'[forecast(city="{CITY}", days=3, hourly=true)]'


def tags(form):
    return "".join(
        form.format(name, value if name == "city" else json.dumps(value)) for name, value in ARGUMENTS.items()
    )


DSML = '\n<｜DSML｜invoke name="forecast">' + tags('\n<｜DSML｜parameter name="{}" string="x">{}</｜DSML｜parameter>')
WRITTEN = {
    "Hermes": f"<tool_call>\n{WHOLE}\n</tool_call>",
    "Llama 3": f"<|python_tag|>{WHOLE}<|eom_id|>",
    "Python": PYTHON,
    "LFM2": f"<|tool_call_start|>{PYTHON}<|tool_call_end|>",
    "Qwen3-Coder": "<tool_call>\n<function=forecast>" + tags("\n<parameter={}>\n{}\n</parameter>") + "\n</function>",
    "Seed-OSS": "<seed:tool_call>\n<function=forecast>" + tags("<parameter={}>{}</parameter>") + "</function>",
    "GLM": "<tool_call>forecast" + tags("\n<arg_key>{}</arg_key>\n<arg_value>{}</arg_value>") + "\n</tool_call>",
    "Mistral": f"[TOOL_CALLS]forecast[ARGS]{JSON}",
    "DeepSeek V3": f"<｜tool▁call▁begin｜>function<｜tool▁sep｜>forecast\n```json\n{JSON}\n```<｜tool▁call▁end｜>",
    "DeepSeek V3.1": f"<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>forecast<｜tool▁sep｜>{JSON}<｜tool▁call▁end｜>",
    "DeepSeek V3.2": f"<｜DSML｜function_calls>{DSML}\n</｜DSML｜invoke>\n</｜DSML｜function_calls>",
    "DeepSeek V4": f"<｜DSML｜tool_calls>{DSML}\n</｜DSML｜invoke>\n</｜DSML｜tool_calls>",
    "gpt-oss": f"<|channel|>commentary to=functions.forecast <|constrain|>json<|message|>{JSON}<|call|>",
    "Gemma 4": f'<|tool_call>call:forecast{{city:<|"|>{CITY}<|"|>,days:3,hourly:true}}<tool_call|>',
    "Kimi K2": f"<|tool_call_begin|>functions.forecast:0<|tool_call_argument_begin|>{JSON}<|tool_call_end|>",
    "MiniMax M2": '<minimax:tool_call>\n<invoke name="forecast">'
    + tags('\n<parameter name="{}">{}</parameter>')
    + "\n</invoke>\n</minimax:tool_call>",
    "Command": f'<|START_ACTION|>[{{"tool_name": "forecast", "parameters": {JSON}}}]<|END_ACTION|>',
    "Llama 3.1": f"<function=forecast>{JSON}</function>",
    "Jamba": f"<tool_calls>[{WHOLE}]</tool_calls>",
    "Nemotron": f"<TOOLCALL>[{WHOLE}]</TOOLCALL>",
    "Granite": f"<|tool_call|>[{WHOLE}]",
    "Phi-4-mini": f"functools[{WHOLE}]",
    "InternLM": f"<|action_start|><|plugin|>\n{WHOLE}<|action_end|>",
}
every_format = pytest.mark.parametrize("form", FORMATS, ids=lambda each: each.name)


@every_format
def test_a_call_is_read_whole_in_its_own_format(form):
    (found,) = find_calls(text := WRITTEN[form.name], TOOLS)
    assert (found.format, found.span) == (form, range(len(text)))
    assert (found.call.name, json.loads(found.call.arguments)) == ("forecast", ARGUMENTS)


@every_format
def test_a_call_that_is_cut_off_is_never_taken_for_whole(form):
    text = WRITTEN[form.name]
    assert not any(each.call for end in range(text.index("hourly")) for each in find_calls(text[:end], TOOLS))


@every_format
def test_a_call_in_a_code_block_is_only_talked_about(form):
    assert find_calls(f"It looks like this:\n```\n{WRITTEN[form.name]}\n```", TOOLS) == []


@pytest.mark.parametrize("name", ["MiniMax M2", "DeepSeek V3.2"])
def test_two_calls_in_one_block_are_both_read(name):
    opening, *call, closing = WRITTEN[name].split("\n")
    found = find_calls("\n".join([opening, *call, *call, closing]), TOOLS)
    assert [json.loads(each.call.arguments) for each in found] == [ARGUMENTS] * 2


@pytest.mark.parametrize(
    "text",
    [
        "[print(x) for x in days]",
        "[forecast(city)]",
        "[forecast(days=n)]",
        "[Point(x=1, y=2)]",
        f"[forecast(days={10**400}+1j)]",
        f"{PYTHON} is how you would ask.",
    ],
)
def test_other_python_is_no_call(text):
    assert find_calls(text, TOOLS) == []


def test_json_inside_qwen3_coders_tags_is_no_call():
    (found,) = find_calls(f"<tool_call>\n<function=forecast>{JSON}</function>", TOOLS)
    assert (found.format.name, found.call) == ("Qwen3-Coder", None)


def test_a_template_that_describes_python_calls_may_also_write_json():
    assert formats_of('Use [func_name1(a=1)]. {"parameters": 1}') == ["Llama 3", "Python"]


@pytest.mark.parametrize(
    ("text", "is_a_call"),
    [
        (f'<|BEGIN_TOOL_CALLS|>[{{"id": "0", "tool": "forecast", "input": {JSON}}}]', True),
        (f"Let me look. <function_call> {WHOLE}", True),
        ("I could use the forecast tool, if you like.", False),
        ("#include <functional> lets forecast take any comparator.", False),
        ("Python prints <function forecast at 0x7f3a>.", False),
        ("[Tools used: forecast] It will rain.", False),
        ("Write `<tool_call>` and then forecast.", False),
        ('<function_call> {"name": "forecasts"}', False),
    ],
)
def test_an_unknown_format_shows_by_its_marker_and_a_tools_name(text, is_a_call):
    assert bool(call_in_another_format(text, TOOLS)) is is_a_call


@pytest.mark.parametrize(("written", "read"), [("1,000", "1,000"), ("0x1F", "0x1F"), ("null", None)])
def test_a_bare_value_stays_text_where_the_schema_takes_text_or_null(written, read):
    tools = [{"name": "f", "parameters": {"properties": {"a": {"type": ["string", "null"]}}}}]
    (found,) = find_calls(f"<function=f><parameter=a>{written}</parameter></function>", tools)
    assert json.loads(found.call.arguments) == {"a": read}

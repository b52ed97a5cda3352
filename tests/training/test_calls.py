"""Fine-tunes on rows with tool calls. Each is trained on what stock transformers renders."""

import json

import pandas
import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import workbench
from tests.support.models import adapter, tiny_model, with_json
from tests.support.small import ending_model
from tests.support.stock import case, faults, only, run
from workbench.inputs.training_rows import training_rows

TEMPLATE = (
    "{% for tool in tools or [] %}{{ tool.function.name }}: use it to ask about one thing.\n{% endfor %}"
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}{% for c in m.tool_calls or [] %}"
    '<tool_call>{"name": "{{ c.function.name }}", "arguments": {{ c.function.arguments | tojson }}}</tool_call>'
    "{% endfor %}<|im_end|>\n{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
TOOL = {"name": "sky", "parameters": {"type": "object", "properties": {"city": {"type": "string"}}}}
TOOLS = [{"type": "function", "function": TOOL}]
SHAPE = {"hidden_size": 64, "head_dim": 16, "initializer_range": 0.02}
CITIES = ("Oslo", "Lima")


def said(role, content):
    return {"role": role, "content": content}


def calling(*arguments):
    calls = [
        {"id": f"c{at}", "type": "function", "function": {"name": "sky", "arguments": each}}
        for at, each in enumerate(arguments)
    ]
    return said("assistant", "") | {"tool_calls": calls}


def rows(arguments=lambda city: {"city": city}, tools=TOOLS):
    return [{"messages": [said("user", city), calling(arguments(city))], "tools": tools} for city in CITIES]


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    return ending_model(tmp_path_factory.mktemp("base"), **SHAPE)


@torch.enable_grad()
def trained(folder, base, seen, template=TEMPLATE, steps=160):
    """On each row's last turn. It is saved with the sound template."""
    torch.manual_seed(0)
    tokenizer, model = AutoTokenizer.from_pretrained(base), AutoModelForCausalLM.from_pretrained(base)
    optimizer = torch.optim.Adam(model.parameters(), lr=5e-3)

    def ids(turns, tools, **values):
        return tokenizer.apply_chat_template(turns, tools, chat_template=template, **values)["input_ids"]

    pairs = [
        (ids(row["messages"], row["tools"]), len(ids(row["messages"][:-1], row["tools"], add_generation_prompt=True)))
        for row in seen
    ]
    for _ in range(steps):
        optimizer.zero_grad()
        for whole, start in pairs:
            model(torch.tensor([whole]), labels=torch.tensor([[-100] * start + whole[start:]])).loss.backward()
        optimizer.step()
    tokenizer.chat_template = TEMPLATE
    for each in (model, tokenizer):
        each.save_pretrained(folder)
    return str(folder)


def asked(model, base, given, **more):
    lanes = [{"name": "tuned", "model": model, "trained_on": given}, {"name": "base", "max_new_tokens": 1}]
    question = {} if "messages" in more else {"prompt": "Oslo"}
    return (
        {"model": base, "template": TEMPLATE, "lanes": lanes, "tools": TOOLS, "temperature": 0, "max_new_tokens": 128}
        | question
        | more
    )


def why_not_learned(model, base, given):
    return only(run(**asked(model, base, given)), "rows-not-learned").message


@pytest.fixture(scope="module")
def sound(base, tmp_path_factory):
    return trained(tmp_path_factory.mktemp("sound"), base, rows())


def test_a_sound_fine_tune_knows_its_calls_whether_the_rows_hold_objects_or_text(base, sound):
    for given in (rows(), rows(lambda city: json.dumps({"city": city})), rows(tools=None)):
        trace = run(**asked(sound, base, given))
        assert faults(trace, "tuned") == []
        assert only(trace, "rows-scored").evidence["loss"] < 0.1


def test_arguments_that_training_encoded_twice_are_the_cause_of_an_invalid_call(base, tmp_path):
    given = rows(lambda city: json.dumps({"city": city}))
    trace = workbench.diagnose(case(**asked(trained(tmp_path, base, given), base, given)))
    assert "encoded twice" in only(trace, "tool-call-invalid").message
    assert "parse them into objects" in only(trace, "rows-not-learned").message
    assert {each.finding: each.cause for each in trace.diagnoses}["tool-call-invalid"] == "training"


def test_a_stop_that_only_closes_a_call_is_the_cause_of_a_lost_second_call(base, tmp_path, short_reruns):
    tokenizer = AutoTokenizer.from_pretrained(base)
    tokenizer.add_tokens(["</tool_call>"])
    tokenizer.save_pretrained(tmp_path / "tokenizer")
    untrained = tiny_model(tmp_path / "base", "llama", tmp_path / "tokenizer", **SHAPE)
    row = {"messages": [said("user", "Both"), calling(*({"city": city} for city in CITIES))], "tools": TOOLS}
    stops = tokenizer.convert_tokens_to_ids(["<|im_end|>", "</tool_call>"])
    model = with_json(
        tmp_path / "model",
        trained(tmp_path / "tuned", untrained, [row], steps=250),
        "generation_config.json",
        eos_token_id=stops,
    )
    settings = {"prompt": "Both", "tools": TOOLS, "temperature": 0, "expect": {"calls": 'sky(city="Lima")'}}
    (diagnosis,) = workbench.diagnose(case(model, **settings, max_new_tokens=160)).diagnoses[-1:]
    assert (diagnosis.cause, diagnosis.fix) == ("stop-tokens", {"config": {"eos_token_id": stops[:1]}})


def test_rows_that_the_base_knows_as_well_are_not_called_unlearned(sound, tmp_path):
    lora = adapter(tmp_path, sound, scale=0.01)
    trace = run(sound, adapter=lora, trained_on=rows(), prompt="Oslo", tools=TOOLS, max_new_tokens=1)
    assert "show nothing" in only(trace, "rows-scored").message


def test_keys_that_a_table_filled_with_null_are_named(base, tmp_path):
    model = trained(tmp_path, base, rows(lambda city: {"city": city, "n": None}))
    assert "as null" in why_not_learned(model, base, rows())


def test_a_template_without_tojson_is_named(base, tmp_path):
    model = trained(tmp_path, base, rows(), TEMPLATE.replace(" | tojson", ""))
    assert "Python's `str`" in why_not_learned(model, base, rows())


def test_tools_that_training_never_passed_on_are_named(base, tmp_path):
    model = trained(tmp_path, base, rows(tools=None), steps=90)
    assert "with no tools in the prompt" in why_not_learned(model, base, rows())


def test_rows_whose_own_calls_do_not_fit_their_tools_are_named(base, tmp_path):
    given = rows(lambda city: {"city": [city]})
    assert "In row 1, in `city`" in why_not_learned(trained(tmp_path, base, given), base, given)


def test_after_a_tools_result_the_rows_answers_to_theirs_are_scored(base, tmp_path):
    given = [
        row | {"messages": [*row["messages"], said("tool", result), said("assistant", f"It is {result} degrees.")]}
        for row, result in zip(rows(), ("3", "25"), strict=True)
    ]
    trace = run(**asked(trained(tmp_path, base, given, steps=80), base, given, messages=given[0]["messages"][:-1]))
    assert (trace.lanes[0].text, faults(trace, "tuned")) == ("It is 3 degrees.", [])
    assert only(trace, "rows-scored").evidence["loss"] < 0.1


def test_results_out_of_order_are_put_in_the_order_of_their_calls(base, tmp_path, short_reruns):
    start = [said("user", "Both"), calling(*({"city": city} for city in CITIES))]
    seen = [
        {
            "messages": [*start, *(said("tool", each) for each in pair), said("assistant", f"Oslo {pair[0]}")],
            "tools": TOOLS,
        }
        for pair in (("AAAA", "zzzz"), ("zzzz", "AAAA"))
    ]
    late = [said("tool", "zzzz") | {"tool_call_id": "c1"}, said("tool", "AAAA") | {"tool_call_id": "c0"}]
    settings = {"messages": start + late, "tools": TOOLS, "temperature": 0, "expect": {"contains": "Oslo AAAA"}}
    trace = workbench.diagnose(case(trained(tmp_path, base, seen, steps=250), **settings))
    (diagnosis,) = [each for each in trace.diagnoses if each.finding == "expectation-failed"]
    assert (diagnosis.cause, diagnosis.verified) == ("template", True)
    assert [each.get("tool_call_id") for each in diagnosis.fix["messages"][2:]] == ["c0", "c1"]


CALL = {"name": "sky", "arguments": {"city": "Oslo"}}


@pytest.mark.parametrize(
    "record",
    [
        {"prompt": [said("user", "Oslo")], "completion": [calling({"city": "Oslo"})], "tools": TOOLS},
        {
            "conversations": [{"from": "human", "value": "Oslo"}, {"from": "function_call", "value": json.dumps(CALL)}],
            "tools": json.dumps([TOOL]),
        },
        {"messages": [said("user", "Oslo"), said("tool_call", json.dumps(CALL))], "tools": json.dumps(TOOLS)},
        {"query": "Oslo", "answers": json.dumps([CALL]), "tools": json.dumps([TOOL])},
        {"messages": [said("user", "Oslo"), said("assistant", None) | {"function_call": CALL}], "functions": [TOOL]},
    ],
)
def test_each_tools_form_of_a_call_is_read(record):
    (row,) = training_rows([record]).rows
    assert (row.question, row.tools) == ("Oslo", TOOLS)
    assert [(call.name, json.loads(call.arguments)) for call in row.calls] == [("sky", {"city": "Oslo"})]


@pytest.mark.parametrize("name", ["rows.parquet", "rows.jsonl.gz"])
def test_a_packed_file_gives_the_same_rows(tmp_path, name):
    table = pandas.DataFrame(rows())
    table.to_parquet(tmp_path / "rows.parquet")
    table.to_json(tmp_path / "rows.jsonl.gz", orient="records", lines=True)
    assert training_rows(str(tmp_path / name)) == training_rows(rows())

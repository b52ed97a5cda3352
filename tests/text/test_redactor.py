"""Every way out of the workbench masks the same keys, and leaves the same words."""

import json

import pytest

from tests.support.traces import made_lane, made_trace
from workbench import load_trace, save_trace
from workbench.export.export import Shareable
from workbench.export.formats import Format
from workbench.inputs.issues.reader import read_report

LABELLED = [
    ("api_key=KEY", "a8f3k2j9x7q1z5"),
    ('api_key="KEY"', "abcdefghijkl"),
    ("curl -u me:KEY", "opensesame"),
    ("--token KEY", "a8f3k2j9x7q1z5"),
    ("My key is KEY.", "a8f3k2j9x7q1z5"),
    ("AWS_SECRET_ACCESS_KEY=KEY", "wJalrXUtnFEMI/K7MDENG/bPxRfiCYEXAMPLE"),
    *(("Use KEY", f"{start}{'aB3' * 8}") for start in ("r8_", "pplx-", "glpat-", "xoxb-", "sk_live_")),
]
ORDINARY = [
    "this cookie: chocolate chip",
    "The key is self-attention, and the secret is internationalization",
    "password: required. token: utf8_encode. The key is 256-bit",
    "def login(password=None, api_key=api_key): key = sha256(secret)",
    "sort -u names:first",
]


def trace_of(prompt, reply):
    pieces = [reply[start : start + 3] for start in range(0, len(reply), 3)]
    trace = made_trace(made_lane(pieces, text=reply, settings={"model": "m", "prompt": prompt}))
    trace.case = {"model": "m", "prompt": prompt}
    return trace


def every_way_out(prompt, reply, folder):
    save_trace(trace_of(prompt, reply), folder / "trace.json")
    saved = load_trace(folder / "trace.json")
    body = json.dumps({"model": "m", "prompt": prompt})
    return [
        f"{saved.case['prompt']} {b''.join(saved.lanes[0].reply_bytes()).decode()} {saved.lanes[0].text}",
        Shareable(trace_of(prompt, reply)).export(Format.MARKDOWN).text,
        repr(read_report(f"{body}\n{json.dumps({'choices': [{'text': reply}]})}").case),
    ]


@pytest.mark.parametrize(("text", "key"), LABELLED)
def test_a_key_is_masked_also_where_the_reply_repeats_it(text, key, tmp_path):
    assert [
        key in out
        for out in every_way_out(text.replace("KEY=", "Key=").replace("KEY", key), f"I got {key} now", tmp_path)
    ] == [False] * 3


@pytest.mark.parametrize("text", ORDINARY)
def test_ordinary_words_stay(text, tmp_path):
    assert [text in out for out in every_way_out(text, "Fine", tmp_path)] == [True] * 3


def test_saving_keeps_paths_and_the_drawn_seed_and_export_removes_home_folders(tmp_path):
    trace = trace_of("Route GET /home/index", "See /home/ada/x")
    trace.lanes[0].name, trace.lanes[0].settings["seed"] = "lane 1", 77
    save_trace(trace, tmp_path / "trace.json")
    assert load_trace(tmp_path / "trace.json").model_dump() == trace.model_dump()
    assert Shareable(trace, homes=False).case().text == "model: m\nprompt: Route GET /home/index\nseed: 77\n"
    assert "/home/" not in Shareable(trace).export(Format.MARKDOWN).text


def test_full_width_spaces_in_a_prompt_are_imported_as_typed():
    prompt = "请续写：\n\u3000\u3000春天来了。\n\u3000\u3000OK"
    script = f'model = AutoModelForCausalLM.from_pretrained("o/m")\nprompt = """{prompt}"""\n'
    script += 'inputs = tokenizer(prompt, return_tensors="pt")\nmodel.generate(**inputs)'
    assert read_report(script).case["prompt"] == prompt

"""What is typed is what runs, and a case that fills the form comes out as it went in."""

import json

import pytest

from workbench.examples import EXAMPLES
from workbench.inputs.cases import build_case
from workbench.schema.errors import WorkbenchError
from workbench.web.form.whole import Form, case_of, form_of

PICTURE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AA", "detail": "low"}}
AWKWARD = [
    {"seed": 2**64 - 1, "config": {"rope_theta": 1.0, "name": "1"}, "stop": [2, "2", "\n"], "force": [1, 2]},
    {"expect": {"contains": "a\nb", "json": False}, "system": "", "adapter": ["a/b", "c/d"]},
    {"expect": {"contains": "a", "json": {"type": "object"}}, "tool_choice": {"type": "function"}},
    {"tools": [{"function": {"parameters": {"2": 1.0, "1": 1}, "name": "f"}, "type": "function"}]},
    {"prompt": None, "messages": [{"role": "user", "content": [{"type": "text", "text": "a"}, PICTURE]}]},
    {"system": "A", "dtype": "float16", "lanes": [{"system": None, "dtype": None}, {"prompt": "Own"}]},
    {"prompts": ["two\nlines", {"prompt": "a", "expect": {"ends": True}}], "reported": {"symptom": "slow"}},
]


def in_effect(case):
    lanes = [
        {name: value for name, value in each.model_dump().items() if value is not None}
        for each in case.resolved().values()
    ]
    for lane in (each for each in lanes if isinstance(each.get("expect", {}).get("contains"), str)):
        lane["expect"] |= {"contains": [lane["expect"]["contains"]]}
    return [json.dumps(sorted(each.items())) for each in lanes], case.prompts


@pytest.mark.parametrize("settings", [*AWKWARD, *(each.case.model_dump(mode="json") for each in EXAMPLES.values())])
def test_a_case_passes_through_the_form_unchanged(settings):
    case = build_case({"model": "m", "prompt": "Hi"} | settings)
    # A browser has only one kind of number.
    held = json.loads(form_of(case.model_dump(mode="json")).model_dump_json(), parse_int=float)
    assert in_effect(build_case(case_of(Form(**held)))) == in_effect(case)


def typed(**boxes):
    return case_of(Form(shared=boxes, lanes=[{}]))


@pytest.mark.parametrize(
    ("text", "read"),
    [
        ("https://huggingface.co/team/heron-7b?library=transformers", {"model": "team/heron-7b"}),
        ("hf.co/team/heron/tree/refs%2Fpr%2F2", {"model": "team/heron", "revision": "refs/pr/2"}),
        ("https://huggingface.co/team/heron/blob/main/config.json", {"model": "team/heron"}),
        ("https://huggingface.co/team/heron/resolve/main/q/a.gguf?download=true", {"model": "team/heron/q/a.gguf"}),
        (' "C:\\my models\\heron" ', {"model": "C:\\my models\\heron"}),
    ],
)
def test_a_name_is_read_as_people_paste_it(text, read):
    assert typed(model=text) == read | {"lanes": [{}]}


def test_a_comma_parts_adapters_but_not_a_path(tmp_path):
    (folder := tmp_path / "lr=1e-4,r=8").mkdir()
    assert [typed(adapter=[each])["adapter"] for each in (str(folder), "a/b, c/d")] == [str(folder), ["a/b", "c/d"]]
    with pytest.raises(WorkbenchError, match="a folder inside"):
        typed(adapter=["https://huggingface.co/team/lora/tree/main/checkpoint-500"])

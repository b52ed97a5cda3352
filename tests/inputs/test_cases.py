import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from workbench import Case, WorkbenchError, load_case
from workbench.inputs.settings_text import format_settings
from workbench.web.form.whole import case_of, form_of

BASE = "model: m\nprompt: 你好\n"
CLEAN = BASE + "temperature: 0\nlanes:\n  - name: a\n    system: Be brief\n"


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("cases") / "case.yaml"

    def read(content):
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_case(path)

    return read


def test_a_lane_overrides_inherits_and_restores(read):
    lanes = read(BASE + "adapter: lora\nforce: x\nlanes: [{}, {adapter: null}, {prefix: y, seed: 3}]").resolved()
    assert [(name, each.adapter, each.force, each.seed) for name, each in lanes.items()] == [
        ("lane 1", "lora", "x", None),
        ("lane 2", None, "x", None),
        ("lane 3", "lora", None, 3),
    ]


def test_values_stay_as_they_were_typed(read):
    text = "model: m\nprompt: 1.10\nrevision: 0123\nforce: 007\ntop_p: 1e-1\nstop: [2, '3', no]\nlanes: [{name: off}]"
    ((name, lane),) = read(text).resolved().items()
    assert (name, lane.prompt, lane.revision, lane.force) == ("off", "1.10", "0123", "007")
    assert (lane.top_p, lane.stop) == (0.1, [2, "3", "no"])


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.encode("utf-16-le"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("  ", "\t"),
        CLEAN.replace("temperature: ", "temperature:\xa0"),
        f"```yaml\n{CLEAN}```\n",
        f"---\n# a comment\n\n{CLEAN}\n\n",
        json.dumps({"model": "m", "prompt": "你好", "temperature": 0, "lanes": [{"name": "a", "system": "Be brief"}]}),
    ],
)
def test_files_as_people_save_them_read_like_clean_ones(read, saved):
    assert read(saved) == read(CLEAN)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (BASE + "temprature: 1", "`temprature` is not a setting. Did you mean `temperature`?"),
        (
            BASE + "lanes: [{}, {max_tokens: 1}]",
            "lane 2: `max_tokens` is not a setting. Did you mean `max_new_tokens`?",
        ),
        (BASE + "dtype: float61", "`dtype` is 'float61': should be 'auto', 'float32'"),
        (BASE + "temperature: .nan", "`temperature`"),
        (BASE + "temperature: -1", "greater than or equal to 0"),
        (BASE + "max_new_tokens: 16385", "16384"),
        (BASE + "lanes: [" + "{}," * 9 + "]", "the limit is 8"),
        (BASE + "lanes: [{name: a}, {name: a}]", 'two lanes are named "a"'),
        (BASE + "lanes: [{}, {prompt: ' '}]", 'lane "lane 2": the prompt is empty'),
        (BASE + "trust_remote_code: true", "a case cannot turn remote code on"),
        (BASE + "attention: someone/kernel", "`attention`"),
        (BASE + "endpoint: ftp://x", "should be a URL"),
        (BASE + "mode: quick", "'exact' or 'fast'"),
        (BASE + "template: no-such-name", "Jinja text"),
        (BASE + "force: a\nprefix: b", "not both"),
        (BASE + 'force: {"a": 1}', "in quotes"),
        (BASE + "prompt: again", "line 3: not valid YAML: `prompt` is given twice"),
        (BASE + "system: a: b", "line 3"),
        (BASE + "system: !!python/name:os.getcwd", "not valid YAML"),
        (BASE + 'system: "\\ud800"', "surrogate"),
        ("model: m", "the prompt is empty"),
        ("prompt: p", "no `model`"),
        ("just words", "should hold settings"),
        ("[" * 5000, "nested too deeply"),
        ('{"format": 1, "lanes": []}', "is a trace"),
        (b"prompt: caf\xe9", "not UTF-8 text: line 1"),
        (" \n", "is empty"),
    ],
)
def test_a_bad_case_is_refused_with_its_cause(read, text, words):
    with pytest.raises(WorkbenchError) as refused:
        read(text)
    assert words in str(refused.value)


def test_a_folder_beside_the_case_is_found(tmp_path):
    (tmp_path / "lora").mkdir()
    (tmp_path / "case.yaml").write_text("model: team/model\nprompt: p\nlanes: [{adapter: lora}]")
    (lane,) = load_case(tmp_path / "case.yaml").resolved().values()
    assert (lane.model, lane.adapter) == ("team/model", str(tmp_path / "lora"))


TEXT = st.one_of(st.text(), st.sampled_from(["null", "12", "1e3", "~", " a ", "a,b", "line\r\n", "<<"]))
OVERRIDES = {
    "system": st.none() | TEXT,
    "prefix": st.none() | TEXT | st.lists(st.integers(0, 99), max_size=3),
    "stop": st.lists(st.integers(0, 99) | TEXT.filter(bool), max_size=3),
    "temperature": st.none() | st.floats(0, 5),
    "adapter": st.sampled_from([None, "a", "a,b", ["a", "b"]]),
    "merge_adapter": st.booleans(),
}
SETTINGS = st.fixed_dictionaries({}, optional=OVERRIDES)


@given(shared=SETTINGS, lanes=st.lists(SETTINGS, max_size=3))
def test_a_case_survives_being_saved_and_being_put_in_the_form(read, shared, lanes):
    case = Case(model="m", prompt="p", lanes=lanes, **shared)
    assert read(format_settings(case.model_dump())) == case
    in_effect = [
        [dict(lane) for lane in each.resolved().values()]
        for each in (case, Case(**case_of(form_of(case.model_dump(mode="json")))))
    ]
    assert in_effect[0] == in_effect[1]


def test_a_tool_calls_arguments_keep_their_types(read):
    case = read("model: m\nmessages: [{role: assistant, content: null, tool_calls: [{n: 1, ok: true, s: '2'}]}]")
    assert case.messages[0].tool_calls == [{"n": 1, "ok": True, "s": "2"}]

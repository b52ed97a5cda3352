"""A stranger may paste anything."""

import json
import os
import sys
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.import_time import HOSTILE, hostile_text
from tests.issues import test_commands, test_configs, test_requests
from tests.support.reports import SAMPLES, case, codes, told
from workbench.inputs.issues.reader import read_report
from workbench.inputs.settings_text import format_settings, parse_settings
from workbench.schema.case import Lane
from workbench.schema.errors import WorkbenchError
from workbench.schema.limits import MAX_PASTE_BYTES

BODY = """-d '{"model": "m", "prompt": "Hi"}'"""
CURL = f"curl http://h/v1/completions {BODY}"
REPORTS = [path.read_text(encoding="utf-8") for path in sorted(SAMPLES.iterdir())]
REPORTS += [test_configs.SCRIPT, test_requests.CLIENT + test_requests.CREATE, test_requests.FIRST * 2]
REPORTS += [
    "Fine in transformers 4.1.0, bad in vLLM.\ndocker run -p 1:8000 vllm/vllm-openai --model o/m --hf-overrides '{}'",
    "llm:\n  image: vllm/vllm-openai\n  ports: [1:8000]\n  command: [--model, o/m, --seed, 1]\n\nExpected: Yes",
    'FROM a.gguf\nPARAMETER stop "a"\n```\nollama run m "a"\n>>> b\nc\n```\nlm_eval -a pretrained=o/m -b 2',
    test_commands.HF + 'e = LLM("o/n", stop=[1])\ne.generate(["B"], SamplingParams(top_k=1, stop="a"))',
]


@pytest.mark.parametrize("key", ["skiKSI-7f3a9c01", "correcthorsebatterystaple", "aGVsbG8+d29ybGQ/MQ=="])
@pytest.mark.parametrize(
    "text",
    [
        f'{CURL} -H "Authorization: Bearer KEY"',
        f"{CURL} -H 'x-api-key:KEY'",
        f"{CURL} -u me:KEY",
        f"curl 'http://h/v1/completions?key=KEY' {BODY}",
        f'{CURL} -H ^"authorization: Bearer KEY^"',
        f"export OPENAI_API_KEY=KEY\n{CURL}",
        f"vllm serve m --api-key KEY\n{CURL}",
        f"My key is KEY.\n{CURL}",
        'k = "KEY"\nc = OpenAI(base_url="http://h/v1", api_key=k)\nc.completions.create(model="m", prompt="Hi")',
        'c = OpenAI(api_key="KEY")\nc.completions.create(model="m", prompt="Hi")',
        'm = AutoModel.from_pretrained("o/m", token="KEY")',
        "model_name_or_path: o/m\nhf_hub_token: KEY",
        "docker run -e HF_TOKEN=KEY -e VLLM_API_KEY=KEY vllm/vllm-openai --model o/m --api-key KEY",
        "lm_eval --model_args pretrained=o/m,api_key=KEY",
    ],
)
def test_a_key_reaches_nothing_even_where_the_report_repeats_it(text, key):
    echoed = f'{text}\n\nIt fails with KEY, see\n{{"choices": [{{"text": "bad KEY {"!" * 200}"}}]}}'
    imported = read_report(echoed.replace("KEY=", "key=").replace("KEY", key))
    assert key not in repr(imported)
    assert "api_key_env" not in json.dumps(imported.case)


def test_keys_are_known_by_their_shape_and_under_escapes():
    text = f'curl http://me:pw@h/v1/completions {BODY}\n{{"choices": [{{"text": "\\u0073k-abcdef123456"}}]}}'
    text += "\nI used hf_" + "aB1" * 11
    assert [key for key in ("abcdef123456", "aB1aB1", "pw@") if key in repr(read_report(text))] == []
    assert "A key" in told(text, "Still needed")


def test_words_about_tokens_and_keys_stay_in_the_prompt():
    prompt = "The bearer of the key: who? token: apple. Use max_tokens=100000 and a task-list-for-today."
    assert case(CURL.replace("Hi", prompt))["prompt"] == prompt


def test_importing_touches_no_file_variable_or_host(tmp_path, monkeypatch):
    (tmp_path / "body.json").write_text('{"model": "from-disk", "prompt": "x"}')
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("BASE", "http://from-environment")
    text = 'curl $BASE/v1/completions -d @body.json\n__import__("os").remove("body.json")\nx = (1 2)\n' + REPORTS[0]
    events, listening = [], [False]
    sys.addaudithook(lambda name, details: listening[0] and events.append((name, details)))
    # The second round finds every codec loaded.
    for listening[0] in (False, True):
        made = [read_report(each) for each in (text, *REPORTS)]
    listening[0] = False
    touched = [(name, details) for name, details in events if name.startswith(("open", "os.", "socket", "exec", "sub"))]
    assert [each for each in touched if each[1][0] != ""] == []
    assert "from-" not in repr(made[0])
    assert os.listdir() == ["body.json"]  # noqa: PTH208


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("x" * (MAX_PASTE_BYTES + 1), "over the limit"),
        ('{"messages": ' + "[" * 5_000, "nests brackets"),
        ("a = 'xx'\n" + "a = a + a\n" * 60, "grow without bound"),
        ("a = 'x' * 999999999999", "grow without bound"),
    ],
    ids=["size", "depth", "doubling", "product"],
)
def test_what_would_exhaust_the_machine_is_refused(text, words):
    with pytest.raises(WorkbenchError, match=words):
        read_report(text)


def test_an_output_of_nothing_but_brackets_is_a_finding_and_not_nesting():
    assert codes(read_report("model_name_or_path: a/b\n\nOutput:\n```\n" + "[" * 500 + "\n```"))


def healthy_or_refused(text):
    with suppress(WorkbenchError):
        imported = read_report(text)
        comments = "".join(f"# {line}\n" for lines in imported.account.values() for line in lines)
        assert "\x1b" not in comments
        assert comments.count("\n") == sum(map(len, imported.account.values()))
        for made in (imported.case, imported.replay or {}):
            json.dumps(made, allow_nan=False)
            try:
                saved = parse_settings(comments + format_settings(made), "case")
            except WorkbenchError as error:
                raise AssertionError(error) from error
            for level in (*saved.pop("lanes", []), saved):
                Lane.model_validate(level)


def test_hostile_text_gives_a_result_or_a_refusal():
    for opening, repeated in HOSTILE:
        healthy_or_refused(hostile_text(opening, repeated, 1_000))


PIECES = st.sampled_from([*"{}[]()\"'`\\\n:,=#“”\x1b\x85\u2028\ud800", "null", "1e999", "[]", "{}", "...", "```", "-1"])
EDITS = st.lists(st.tuples(st.integers(0, 1_500), st.integers(0, 30), PIECES | st.text(max_size=3)), max_size=6)


@settings(max_examples=300)
@given(st.sampled_from(REPORTS), EDITS)
def test_a_damaged_report_gives_valid_settings_or_a_refusal(text, edits):
    for at, length, piece in edits:
        at %= len(text) + 1
        text = text[:at] + piece + text[at + length :]
    healthy_or_refused(text)

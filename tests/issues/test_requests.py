import json
import shlex
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.reports import case, codes, holds, lanes, told
from workbench.inputs.issues.reader import read_report

URL = "http://10.0.0.5:8000/v1/chat/completions"
PROMPT = 'What\'s "C:\\tmp" & 程序?'
BODY = json.dumps(
    {"model": "m", "messages": [{"role": "user", "content": PROMPT}], "max_tokens": 9}, ensure_ascii=False
)
EXPECTED = {"model": "m", "prompt": PROMPT, "max_new_tokens": 9, "endpoint": "http://10.0.0.5:8000/v1"}
FOR_CMD = subprocess.list2cmdline([BODY])
FIRST = f"""curl {URL} -d '{{"temperature": 0, "model": "m", "messages": [
  {{"role": "system", "content": "Be kind and brief"}}, {{"role": "user", "content": "Hi"}}]}}'
"""


def answer(text, finish="stop"):
    return json.dumps({"choices": [{"message": {"role": "assistant", "content": text}, "finish_reason": finish}]})


@pytest.mark.parametrize(
    "command",
    [
        f"curl {URL} -H 'Content-Type: application/json' -d {shlex.quote(BODY)}",
        f"(base) me@box ~ % curl -sS -X POST \\ \n  --data-raw {shlex.quote(BODY)} \\\n  --url '{URL}' | jq .",
        f"root@box:/# curl -x http://proxy:1/ {URL} \\\n> -d{shlex.quote(BODY)}",
        f"# curl {URL}\n-H 'a: b'\n--json {shlex.quote(BODY)}",
        f"命令是`curl {URL} \\ -d {shlex.quote(BODY)}`，然后出错",
        f"curl {URL} -d {json.dumps(BODY, ensure_ascii=False)}",
        "curl " + URL + " --data-binary $'" + BODY.replace("\\", "\\\\").replace("'", "\\'") + "'",
        f"curl {URL} -d '{BODY}'",
        f"curl {URL} -d ‘{BODY}’",
        f"curl {URL} -d @- <<'EOF'\n{BODY}\nEOF",
        f"body.json:\n{BODY}\n\ncurl {URL} -d @body.json",
        f"export BASE=http://10.0.0.5:8000\ncurl $BASE/v1/chat/completions -d {shlex.quote(BODY)}",
        f'C:\\Users\\me>curl {URL} ^\nMore? -H "a: b" ^\nMore? -d {FOR_CMD}',
        f'curl ^"{URL}^" ^\n  --data-raw ' + "".join("^" * (each in '"{}\\&') + each for each in FOR_CMD),
        f"PS C:\\> curl.exe {URL} `\n>> -d '" + BODY.replace("'", "''") + "'",
        f"curl {URL} -d '" + BODY.replace("'", "''") + "'",
        f"curl.exe {URL} -d '" + FOR_CMD[1:-1].replace("'", "''") + "'",
        f'curl.exe {URL} `\n -d "' + BODY.replace('"', '`"') + '"',
        f"$body = @'\n{BODY}\n'@\nInvoke-RestMethod -Uri {URL} -Method Post -Body $body",
        f"> I send this to <{URL}>:\n> ```json\n> {BODY}\n> ```",
        f"import requests\npayload = {BODY}\nrequests.post('{URL}', json=payload)",
    ],
)
def test_one_request_however_it_is_quoted(command):
    assert lanes(f"Es geht nicht.\r\n\r\n{command}\n\nThat's all.") == [EXPECTED]


@given(st.text(st.characters(codec="utf-8"), min_size=1, max_size=30).filter(str.strip), st.booleans())
def test_any_prompt_survives_the_shells_quoting(prompt, for_cmd):
    body = json.dumps({"model": "m", "messages": [{"role": "user", "content": prompt}]})
    carets = "".join("^" * (each in '"^&|<>') + each for each in subprocess.list2cmdline([body]))
    assert case(f"curl {URL} -d {carets if for_cmd else shlex.quote(body)}")["prompt"] == prompt


@pytest.mark.parametrize(
    "fragment",
    [
        '"messages": [{"role": "system", "content": "Be brief"}, {"role": "user", "content": "Hi"}]\n}\'',
        '{"role": "system", "content": "Be brief"},',
        '{"role": "system", "content": "Be brief"},\n{"role": "user", "content": "Hi"}\n]}\'',
        'Avec `"content": "Be brief"` ça casse.',
        r'\"messages\":[{\"role\":\"system\",\"content\":\"Be brief\"},{\"role\":\"user\",\"content\":\"Hi\"}]}"',
        "{“role”: “system”, “content”: “Be brief”}",
        'curl ... -d \'{..., "messages": [{"role": "system", "content": "Be brief"}, '
        '{"role": "user", "content": "Hi"}]}\'',
    ],
)
def test_a_fragment_becomes_a_lane_with_the_rest_from_before(fragment):
    first, second = lanes(f"{FIRST}\nPero así falla:\n\n{fragment}")
    holds(first, system="Be kind and brief", temperature=0)
    assert second == first | {"system": "Be brief"}


def test_a_whole_second_request_inherits_only_the_address():
    first, second = lanes(f'{FIRST}\n{{"model": "n", "messages": [{{"role": "user", "content": "Yo"}}]}}')
    assert second == {"model": "n", "prompt": "Yo", "endpoint": first["endpoint"]}


def test_other_json_and_commented_commands_are_no_lanes():
    config = '{"bos_token_id": 1, "temperature": 0.7, "top_p": 0.8, "transformers_version": "4.37.0"}'
    old = '# curl http://old/v1/completions \\\n#  -d \'{"model": "old", "prompt": "x"}\''
    assert lanes(f"{old}\n{FIRST}\ngeneration_config.json:\n{config}") == lanes(FIRST)


def test_each_answer_goes_to_its_request_and_is_checked():
    imported = read_report(f'{FIRST}{answer("Hello")}%\n\n"temperature": 2\n\n{answer("!" * 99)[:-60]}')
    assert codes(imported) == ["collapsed-distribution"]
    assert set(imported.case["reported"]["output"]) == {"!"}
    assert [each.get("reported") for each in imported.case["lanes"]] == [{"output": "Hello"}, None]


def test_a_streams_frames_are_one_output():
    frames = [json.dumps({"choices": [{"delta": {"content": piece}}]}) for piece in ("你", "\ufffd", "好吗")]
    imported = read_report(FIRST + "".join(f"data: {frame}\n\n" for frame in frames) + "data: [DONE]")
    assert (imported.case["reported"]["output"], codes(imported)) == ("你\ufffd好吗", ["invalid-utf8"])


def test_a_plain_completion_is_raw_and_servers_spellings_are_mapped():
    body = '{"model": "m", "prompt": "1,", "top_k": -1, "stop": "\\n", "stop_token_ids": [7], "n": 2, "stream": false}'
    text = f"curl localhost:9/v1/completions -d '{body}'"
    holds(lanes(text)[0], template="raw", top_k=0, stop=["\n", 7], endpoint="http://localhost:9/v1", stream=None)
    assert "n: no setting" in told(text, "Ignored")


def test_ollamas_own_api_and_a_base_without_a_version():
    text = """curl http://h:11434/api/generate -d '{"model": "q:7b", "prompt": "Hi", "options": {"num_predict": 5}}'"""
    assert lanes(text) == [{"model": "q:7b", "prompt": "Hi", "max_new_tokens": 5, "endpoint": "http://h:11434/v1"}]
    assert case(f"curl https://h/chat/completions -d '{BODY}'")["endpoint"] == "https://h/chat/completions"


def test_a_placeholder_address_and_a_bad_value_leave_a_partial_case():
    text = (
        """curl http://<ip>:8000/v1/completions -d '{"model": "m", "prompt": "x", "top_p": 7, "max_tokens": 99999}'"""
    )
    holds(case(text), endpoint=None, top_p=None, max_new_tokens=16_384)
    assert "`endpoint`" in told(text, "Still needed")
    assert "top_p: its value is refused" in told(text, "Ignored")


def test_only_an_error_of_unstreamed_answers_turns_streaming_off():
    assert case(FIRST + "ValueError: Out of range float values are not JSON compliant")["stream"] is False


def test_a_prompt_about_errors_and_versions_is_not_the_reporters_set_up():
    made = case(FIRST.replace("Hi", "Why CUDA out of memory on my A100 with torch 2.1.0?"))
    assert "reported" not in made


def test_requests_past_the_limit_of_lanes_are_named_as_ignored():
    text = "\n".join(FIRST.replace("Hi", f"Hi {number}") for number in [0, *range(10)])
    assert [each["prompt"] for each in lanes(text)] == [f"Hi {number}" for number in range(8)]
    assert "first 8" in told(text, "Ignored")


CLIENT = 'from openai import OpenAI\nbase = os.getenv("HOST", "http://h:1") + "/v1"\nclient = OpenAI(base_url=base)\n'
CREATE = (
    'client.chat.completions.create(model="m", extra_body={"top_k": 5},\n'
    '    messages=[{"role": "system", "content": system},  # it\'s this one\n'
    '              {"role": "user", "content": [{"type": "text", "text": "Hi"}]}])\n'
)


@pytest.mark.parametrize(
    "script",
    [
        f'{CLIENT}system = "A"\nr = {CREATE}Und dann:\nsystem = "B"\nprint({CREATE})',
        f'{CLIENT}for system in ["A", "B"]:\n    r = {CREATE}',
        f'{CLIENT}async def ask(system="A"):\n    return await {CREATE}\nask()\nask(system="B")',
        f'{CLIENT}system = "A"\n{CREATE}\nWith this:\n\nmessages=[{{"role": "system", "content": "B"}}, '
        '{"role": "user", "content": "Hi"}],',
        f'{CLIENT}system = "A"\n{CREATE}\nWith this:\n\n{{"role": "system", "content": "B"}},',
        "".join(f">>> {line}\n" for line in f'{CLIENT}system = "A"\n{CREATE}system = "B"\n{CREATE}'.splitlines()),
    ],
)
def test_sdk_calls(script):
    shared = {"model": "m", "prompt": "Hi", "top_k": 5, "endpoint": "http://h:1/v1"}
    assert lanes(f"Не работает (совсем):\n```python\n{script}\n```") == [shared | {"system": each} for each in "AB"]


def test_the_old_sdk_and_the_answer_that_the_new_one_prints():
    text = (
        'openai.api_base = "http://h:1/v1"\nopenai.Completion.create(model="m", prompt=f"{2} + {3} =")\n'
        "ChatCompletion(id='1', choices=[Choice(finish_reason='length', message=ChatCompletionMessage(content='5'))])"
    )
    holds(case(text), endpoint="http://h:1/v1", prompt="2 + 3 =", template="raw", reported={"output": "5"})


def test_what_a_script_computes_is_needed_and_not_guessed():
    text = 'c = OpenAI(base_url=os.environ["URL"])\nc.chat.completions.create(model=pick(), messages=load(), seed=1)'
    assert case(text) == {"seed": 1}
    assert [line.split("`")[1] for line in told(text, "Still needed").splitlines()] == ["model", "prompt", "endpoint"]


@pytest.mark.parametrize(
    ("form", "asked"),
    [
        ('"json"', {"type": "json_object"}),
        ('{"type": "object"}', {"type": "json_schema", "json_schema": {"name": "reply", "schema": {"type": "object"}}}),
    ],
)
def test_ollamas_format_is_asked_for_in_openais_words(form, asked):
    body = f'{{"model": "heron", "prompt": "Tide?", "format": {form}}}'
    case = read_report(f"curl http://localhost:11434/api/generate -d '{body}'").case
    assert case["extra_body"] == {"response_format": asked}

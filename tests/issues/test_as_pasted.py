"""Reports that were cut, commented on or filed in a form, as real ones are."""

import json

import pytest

from tests.support.reports import case, codes, holds, lanes, told
from workbench.inputs.issues.reader import read_report

YAML = "model_name_or_path: acme/tuned\ntemplate: qwen\n\n"
BANGS = "!" * 60
BODY = '{"model": "m", "messages": [{"role": "user", "content": "Hi"}]}'
CURL = f"curl http://localhost:8000/v1/chat/completions -d '{BODY}'\n"
SCRIPT = 'tok = AutoTokenizer.from_pretrained("org/m")\nmodel = AutoModelForCausalLM.from_pretrained("org/m")\n'
CANNOT_DECODE = "UnicodeDecodeError: 'utf-8' codec can't decode bytes in position 0-1: unexpected end of data"


def answer(**message):
    return CURL + json.dumps({"choices": [{"message": {"role": "assistant", "content": None} | message}]})


@pytest.mark.parametrize(("frame", "streamer"), [("text = decode(ids)", "strict"), ("rows = json.load(file)", None)])
def test_the_last_frames_of_a_traceback_are_neither_prompt_nor_symptom(frame, streamer):
    frames = f'    for part in bot.chat([query]):\n  File "/home/kim/app.py", line 9, in chat\n    {frame}\n'
    holds(
        case(f"It dies.\n\n{frames}{CANNOT_DECODE}\n"),
        prompt=None,
        streamer=streamer,
        reported={"symptom": "It dies.", "error": CANNOT_DECODE},
    )


@pytest.mark.parametrize("cut", ["...", " …", "... (8166 times)", "[...]"])
def test_a_broken_reply_that_the_reporter_cut_short_is_still_broken(cut):
    imported = read_report(answer(content=BANGS + cut))
    assert (codes(imported), imported.case["reported"]["output"]) == (["collapsed-distribution"], BANGS)


def test_a_healthy_reply_keeps_its_dots():
    assert case(answer(content="Well..."))["reported"]["output"] == "Well..."


def test_an_answer_without_content_is_judged_by_its_reasoning_or_its_tool_call():
    assert codes(read_report(answer())) == ["empty-reply"]
    assert codes(read_report(answer(reasoning=BANGS))) == ["collapsed-distribution"]
    assert "reported" not in case(answer(tool_calls=[{"function": {"name": "f"}}]))


def test_the_prompt_is_the_one_that_the_broken_reply_answers():
    chat = f"User: first\nAssistant: Fine.\n\nUser: second\nAssistant: {BANGS}\n\nUser: third\nAssistant: Fine.\n"
    assert case(YAML + chat)["prompt"] == "second"


def test_the_expected_output_is_no_part_of_the_prompt():
    assert case(f"{YAML}Prompt: “Time?”\nExpected output: Three.\nActual output: {BANGS}")["prompt"] == "Time?"


def test_escaped_json_filed_as_expected_is_the_output_of_a_stall_only():
    wall = json.dumps({"rules": json.dumps({"a": 1, "b": 2})})
    form = f"{YAML}### Expected Behavior\n\n{wall}\n"
    assert case(f"It stalls at a backslash.\n\n{form}")["reported"]["output"] == wall
    assert "output" not in case(f"It is wrong.\n\n{form}")["reported"]


def test_a_forms_fields_and_leftovers_of_code_are_not_the_symptom():
    form = "### Type\n\nI changed the code.\n\n### Environment\n\nPython: 3.11\nNVIDIA driver: 535\n\n"
    form += "### Bug\n\nIt loops.\n\n"
    code = f"{SCRIPT}# model = model.half()\nwith torch.no_grad():\n    model.generate()\n"
    assert case(form + code)["reported"]["symptom"] == "It loops."


def test_what_is_commented_out_is_not_read():
    old = "# " + CURL.replace('"m"', '"old"')
    assert [each["model"] for each in lanes(f"{old}root@box:/srv# {CURL}")] == ["m"]
    assert "model" not in case(f"# path='org/old-7b'\n{CANNOT_DECODE}")


def test_a_quoted_word_before_a_fragment_is_not_its_key():
    text = f'{CURL}\nWithout "AI":\n\n  "prompt": "Ho",\n  "temperature": 0\n'
    holds(lanes(text)[1], prompt="Ho", temperature=0)


def test_an_address_may_start_with_a_variable_of_the_report():
    text = f"export URL=http://localhost:30000\ncurl $URL/v1/chat/completions -d @- <<EOF\n{BODY}\nEOF\n"
    assert case(text)["endpoint"] == "http://localhost:30000/v1"


def test_a_name_is_never_said_to_be_on_the_hub():
    assert "acme/tuned is taken for a Hub id, unchecked" in told(YAML, "Assumed")


def test_a_key_in_a_chinese_sentence_is_dropped():
    assert "abc123def456" not in str(read_report(f"我的key是 abc123def456，输出不对。\n{CURL}"))


def test_of_branches_that_set_one_name_the_first_is_taken_and_said():
    text = f"if cuda:\n    most = 5\nelse:\n    most = 9\n{SCRIPT}model.generate(max_new_tokens=most)"
    assert case(text)["max_new_tokens"] == 5
    assert "sets most under a condition" in told(text, "Assumed")


def test_changes_in_place_and_format_are_followed():
    lines = [
        'turns = [{"role": "user", "content": "{{{}}} {b}".format("a", b=2)}]',
        'turns.insert(0, {"role": "system", "content": "S"})',
        'options = {"top_k": 1}',
        'options.update({"top_k": 5}, top_p=0.5)',
        "model.generate(tok.apply_chat_template(turns), **options)",
    ]
    holds(case(SCRIPT + "\n".join(lines)), system="S", prompt="{a} 2", top_k=5, top_p=0.5)


def test_a_generation_config_keeps_what_an_update_leaves():
    text = "config = GenerationConfig(top_k=1)\nconfig.update(top_p=0.5)\nmodel.generate(generation_config=config)"
    holds(case(SCRIPT + text), top_k=1, top_p=0.5)


def test_a_computed_prompt_is_not_said_to_be_the_one_before_it():
    text = SCRIPT + 'model.generate(**tok("warm up"))\nmodel.generate(**tok(file.read()))'
    assert 'In script 2: `prompt` "warm up"' in told(text, "Assumed")


def test_the_prompt_that_a_script_echoes_is_not_replayed_twice():
    text = f'{SCRIPT}model.generate(**tok("My dog"))\n\nOutput: My dog{BANGS}'
    assert read_report(text).replay["force"] == BANGS


def test_a_call_that_is_not_read_is_listed_with_its_settings():
    text = f"{SCRIPT}run = Turbo(model)\nrun('Hi', top_p=0.9)\nmodel.config.eos_token_id = 2"
    assert all(words in told(text, "Ignored") for words in ("`run` with top_p", "model.config.eos_token_id"))


def test_a_block_that_gave_nothing_is_listed():
    assert "block at line 7" in told(f"{YAML}With this:\n\n```\n- '-c'\n- 9\n```", "Ignored")


def test_a_block_with_a_log_in_it_is_not_the_output():
    text = f"{YAML}The output:\n```\nA banner\nLoading checkpoint shards: 100%\nAll set\n```"
    assert "output" not in case(text).get("reported", {})


def test_an_output_from_prose_is_always_said_to_be_assumed():
    assert "taken for the broken reply" in told(f"{YAML}Output: {BANGS}", "Assumed")


def test_a_card_in_a_comment_is_not_the_reporters():
    assert "reported" not in case(f"dtype = None # Float16 for Tesla T4\n{SCRIPT}")


@pytest.mark.parametrize(
    "moved", ["tok('Hi').to(model.device)", "{k: v.cuda() for k, v in tok('Hi').items()}", "tok('Hi')['input_ids']"]
)
def test_the_ids_are_followed_back_to_their_text(moved):
    assert case(f"{SCRIPT}ids = {moved}\nmodel.generate(ids)")["prompt"] == "Hi"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('{"model": "heron:cloud", "response": "", "done": true}', {"model": "heron:cloud"}),
        ("Model: `heron-v2-FP4` (a copy of acme/heron-7b)", {"model": "heron-v2-FP4"}),
        (f"{YAML}- Prompt: see `in.txt`\n- Output: see `out.txt`", {"prompt": None, "reported": None}),
        (f"{YAML}```\nUser: Hi\nheron-2: Ho\n```", {"prompt": "Hi"}),
        (f"{YAML}- [x] I run on an H100", {"reported": None}),
        ("vllm serve acme/heron-", {"model": None}),
        ("vllm serve ./${name} --served-model-name ${name}", {"model": None}),
        (f"I call `AutoModel.from_pretrained()` and `model.generate()`:\n{SCRIPT}", {"lanes": None}),
        (f"{YAML}```python\nprompt: str = ''\n```", {"prompt": None}),
        ('swift infer --model o/m\n```\n>     "k_proj",\n>     "v_proj"\n```', {"prompt": None}),
        (f"{SCRIPT}model.generate(torch.tensor([tok.encode('Hi')]))", {"prompt": "Hi"}),
        ("llama-server -ngl 9 --jinja", {"endpoint": "http://localhost:8080/v1"}),
        ("[Bug] acme/heron-7b works in vLLM but loops in SGLang", {"reference": "vLLM"}),
        ('from mlx_lm.utils import *\nm, t = load("o/m")\ngenerate(m, t, prompt="Hi")', {"prompt": "Hi"}),
    ],
)
def test_what_a_report_only_hints_at(text, expected):
    holds(case(text), **expected)


def test_another_packages_number_is_no_version_of_the_one_before_it():
    assert case(f"{YAML}It loops on sglang==0.5.2 and kernels==0.3.9")["reported"]["versions"] == {"sglang": "0.5.2"}


def test_an_answer_without_a_fault_is_the_broken_one_only_as_an_assumption():
    assert "shows no fault" in told(answer(content="Ho"), "Assumed")
    assert "output" not in case(f"The same request works when it is sent directly.\n{answer(content='Ho')}")["reported"]

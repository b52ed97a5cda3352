import pytest

from tests.support.reports import case, holds, told
from workbench.inputs.issues.reader import read_report
from workbench.schema.errors import WorkbenchError

YAML = "model_name_or_path: org/m\ntemplate: qwen\n\n"
BANGS = "!" * 60
CANNOT_DECODE = "UnicodeDecodeError: 'utf-8' codec can't decode bytes in position 0-1: unexpected end of data"


def traceback(error, frame="text = decode(ids)", lead=""):
    lines = ["Traceback (most recent call last):", '  File "app.py", line 4, in f', f"    {frame}", error]
    return "".join(f"{lead}{line}\n" for line in lines)


@pytest.mark.parametrize(
    ("text", "streamer", "meaning"),
    [
        (traceback(CANNOT_DECODE), "strict", "before a character is whole"),
        (traceback(CANNOT_DECODE, lead="ERROR 01-02 [x.py:3] "), "strict", "before a character is whole"),
        ("报错 " + CANNOT_DECODE.replace("'", "’"), "strict", "before a character is whole"),
        ("[json.exception.type_error.316] incomplete UTF-8 string; last byte: 0xE7", "strict", "whole"),
        (traceback(CANNOT_DECODE, "rows = json.load(file)"), None, "no fault of generation"),
        (traceback("UnicodeEncodeError: 'gbk' codec can't encode character '\\ufffd' in 0"), "per-token", "alone"),
        (traceback("_queue.Empty", "value = self.text_queue.get(timeout=9)"), "transformers", "timeout"),
        (traceback("RuntimeError: probability tensor contains either `inf`, `nan` or element < 0"), None, "NaN"),
    ],
)
def test_a_known_error_sets_its_streamer_and_says_what_it_means(text, streamer, meaning):
    assert case(text).get("streamer") == streamer
    assert meaning in told(text, "What the error means")


def test_code_in_a_traceback_is_not_the_reporters_script():
    text = YAML + traceback("KeyError: 'x'", 'model = AutoModel.from_pretrained("other/m")')
    holds(case(text), model="org/m", lanes=None, reported={"symptom": "KeyError: 'x'", "error": "KeyError: 'x'"})


@pytest.mark.parametrize(
    "text",
    [
        "",
        "It is slow. Please help!!!!!!",
        "torch==2.3.1\ntransformers==4.42.4",
        "I tried curl and it's fine. x = 3",
        traceback("ModuleNotFoundError: No module named 'peft'"),
        '{"name": "x", "temperature": 21.5}',
    ],
)
def test_text_with_nothing_usable_is_refused_with_what_can_be_read(text):
    with pytest.raises(WorkbenchError, match=r"(?s)curl.*LLaMA-Factory.*OpenCompass"):
        read_report(text)


@pytest.mark.parametrize(
    "words",
    [
        "Wenn ich „Was ist 7 mal 8?“ frage, bricht es ab.",
        "Quand je demande « Was ist 7 mal 8? », tout plante.",
        "「Was ist 7 mal 8?」と聞くと落ちます。",
        'Kun kirjoitan "Was ist 7 mal 8?", se kaatuu.',
        "Prompt > Was ist 7 mal 8?",
        "**Prompt:** Was ist 7 mal 8?",
        'It prints "x y" when I ask:\n```\nWas ist 7 mal 8?\n```',
        "用户：Was ist 7 mal 8?\n助手：56",
    ],
)
def test_the_prompt_is_found_in_prose(words):
    assert case(f"{words}\n\n{traceback(CANNOT_DECODE)}")["prompt"] == "Was ist 7 mal 8?"


@pytest.mark.parametrize(
    "words", ['It prints "hello there" and stops.', "问题：模型卡住了", "The input `max_new_tokens` is ignored."]
)
def test_other_words_are_not_taken_for_a_prompt(words):
    assert "prompt" not in case(YAML + words)


@pytest.mark.parametrize(
    ("words", "output"),
    [
        (f"Tulos on tämä\n\n```\n{BANGS}\n```", BANGS),
        (f"输出全是{BANGS}，为什么", BANGS),
        (f"Expected output:\n```\nParis\n```\nWhat I see:\n> {BANGS}", BANGS),
        ("La salida es:\n\n```text\nHola\n\nmundo\n```", "Hola\n\nmundo"),
        ('Se pysähtyy tähän:\n{"a":"{\\"b\\":1}"}', '{"a":"{\\"b\\":1}"}'),
        ("It answers “caf\ufffd noir” to everything.", "caf\ufffd noir"),
        ("Output of pip list:\n```\ntorch  2.3.1\npeft  0.1.0\n```", None),
        ("The output:\n```\nINFO 01-02 loading\n100%|████████████████████| 4/4\n```\n" + "-" * 70, None),
        ("Problem:\nIt is slow on my machine.", None),
    ],
)
def test_the_quoted_output(words, output):
    assert case(YAML + words).get("reported", {}).get("output") == output


def test_the_symptom_is_the_prose_without_the_forms_boilerplate():
    text = (
        "### Reminder\n\n- [x] I have read the README.\n\n### System Info\n\nPackage    Version\n-------  -------\n"
        "accelerate   0.30.1\nsentence-transformers 3.0.0\ntorchvision 0.18.0\n\n### Reproduction\n\n"
        f"(env) me@box:~$ llamafactory-cli chat a.yaml\n\n{YAML}It stalls on 2x RTX 3090.\n\n"
        "### Others\n\n_No response_"
    )
    assert case(text)["reported"] == {
        "symptom": "It stalls on 2x RTX 3090.",
        "versions": {"accelerate": "0.30.1"},
        "gpu": "RTX 3090",
    }


@pytest.mark.parametrize(
    ("line", "gpu"),
    [
        ("GPU 0: NVIDIA A100-SXM4-80GB", "NVIDIA A100-SXM4-80GB"),
        ("|   0  Tesla V100-PCIE-32GB     Off |", "Tesla V100-PCIE-32GB"),
        ("显卡是两张4090，", "4090"),
        ("- GPU number: 8\nport: 3090", None),
    ],
)
def test_the_gpu(line, gpu):
    assert case(f"{line}\n\n{YAML}").get("reported", {}).get("gpu") == gpu


@pytest.mark.parametrize(
    ("words", "model"),
    [
        ("The model hangs on GPU-12ab34cd-56ef-7b-90.", None),
        ("# phi3 rambles\n\nOllama 0.3 was fine.", "phi3"),
        ("The model rambles in Ollama 2.", None),
        ("It rambles: https://huggingface.co/org/wren-plus", "org/wren-plus"),
        ("# Gemma 3 rambles\n\norg/wren-2b is fine, and org/gemma-3-4b-GGUF:Q4_0 is not.", "org/gemma-3-4b-GGUF:Q4_0"),
    ],
)
def test_the_model_that_prose_names(words, model):
    assert case(words).get("model") == model


def test_a_wrapped_sentence_gets_no_full_stop_in_the_symptom():
    assert case("My model answers\nwell at first\nThen it stops")["reported"]["symptom"] == (
        "My model answers well at first. Then it stops"
    )


def test_a_setting_in_prose_keeps_all_its_digits_and_the_titles_counts():
    text = "# org/m-7b varies at temperature=0\n\nI set temperature = 0, seed = 4294967294 and tool_choice=required."
    holds(case(text), temperature=0, seed=4294967294)
    assert "tool_choice required" in told(text, "Ignored")


@pytest.mark.parametrize(
    ("words", "prompt"),
    [
        ('I ask "Name a river" and it answers correctly.', None),
        ("```\nUser: Hi\nEve: Hello\nUser: Bye\n```", "Hi"),
        ("```\nUser:\n[1700000000] eval: n_past = 3, n_left = 1\n```", None),
    ],
)
def test_a_prompt_is_not_one_that_works_nor_a_log_nor_anothers_turn(words, prompt):
    assert case(YAML + words).get("prompt") == prompt

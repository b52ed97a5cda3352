"""What works, what fails and what was expected, and what comes of a report that shows little."""

import pytest

from tests.support.reports import SAMPLES, case, codes, holds, lanes, told
from workbench.inputs.issues.reader import read_report

LOAD = 'm = AutoModelForCausalLM.from_pretrained("o/m")\n'
SCRIPT = f'```python\ntok = AutoTokenizer.from_pretrained("o/m")\n{LOAD}m.generate(**tok("Hi"))\n```\n'
VLLM = '```python\nLLM("o/m").generate("Hi")\n```\n'
CURL = """curl http://h/v1/completions -d '{"model": "m", "prompt": "Hi"}'\n\n"""


@pytest.mark.parametrize(
    ("text", "reference"),
    [
        (f"This works:\n{SCRIPT}This does not:\n{VLLM}", "script"),
        (f"Garbage from this:\n{SCRIPT}But this is fine:\n{VLLM}", "vLLM"),
        (f"The first one loops and the second is fine.\n{SCRIPT}\n{VLLM}", None),
        (f"The first reply is fine. Later ones loop in each of these scripts.\n{SCRIPT}\n{VLLM}", None),
        (f"With transformers, all is correct, while vLLM gives noise.\n{VLLM}\n{SCRIPT}", "script"),
        (f"transformers 推理正常，vllm 输出乱码。\n{VLLM}\n{SCRIPT}", "script"),
        (f"{SCRIPT}This works here, but after the export Ollama gives nonsense.", "script"),
        (f"My fine-tuned model should work in both.\n{SCRIPT}\n{VLLM}", None),
        (f"It doesn't work in transformers or vLLM.\n{SCRIPT}\n{VLLM}", None),
    ],
)
def test_what_is_said_to_work_is_the_reference(text, reference):
    assert case(text).get("reference") == reference


def test_two_engines_in_prose_are_a_lane_and_its_reference():
    text = 'org/m-7b works in transformers and not in Ollama.\n\nPrompt: "Hi"'
    assert [(each.get("endpoint"), each["reference"]) for each in lanes(text)] == [
        ("http://localhost:11434/v1", "transformers"),
        (None, "transformers"),
    ]


def test_a_request_to_an_unknown_server_gets_no_reference_from_a_passing_word():
    holds(case(f"The example in the SGLang docs works.\n\n{CURL}"), reference=None, lanes=None)


def test_that_the_base_model_works_says_nothing_of_the_run():
    assert "said to work" not in str(read_report("The base model is fine in vLLM.\n```\nvllm serve /tuned\n```"))


def test_a_broken_output_belongs_to_the_run_that_fails_wherever_it_stands():
    made = case(f"{VLLM}This is fine:\n{SCRIPT}And the first printed:\n```\n{'!' * 40}\n```")
    assert (made["reference"], made["reported"]["output"]) == ("script", "!" * 40)


def test_a_report_that_shows_only_what_works_is_said_to():
    text = f'This request is fine:\n{CURL}{{"choices": [{{"text": "Hello"}}]}}'
    assert "output" not in case(text).get("reported", {})
    assert "Ask for the one that fails" in told(text, "What works and what does not")


def test_requests_that_ask_different_things_have_no_reference():
    assert "reference" not in case((SAMPLES / "flip.md").read_text(encoding="utf-8"))


@pytest.mark.parametrize(
    ("words", "version"),
    [
        ("transformers version: 4.40.1 (good) / 5.1.0 (garbage)", "5.1.0"),
        ("It works with transformers==4.40.1 but fails with transformers==5.1.0.", "5.1.0"),
        ("It broke when I upgraded transformers from 4.40.1 to 5.1.0.", "5.1.0"),
        ("Upgrading transformers from 5.1.0 to 5.2.0 fixed it.", "5.1.0"),
        ("transformers==5.1.0\n\nNo such problem with transformers 4.40.1.", "5.1.0"),
        ("Downgrading to transformers 4.40.1 helps.", None),
        ("transformers==5.1.0\ntransformers 5.1.0 loads fine on Ubuntu 22.04.1, but it loops.", "5.1.0"),
        ("用老版本的transformers(4.40.1)推理就没问题，新版本乱码", None),
    ],
)
def test_of_two_versions_the_broken_one_is_kept(words, version):
    made = case(f"{words}\n{SCRIPT}")
    assert made.get("reported", {}).get("versions", {}).get("transformers") == version
    holds(made, dtype="auto", lanes=None)


@pytest.mark.parametrize(
    ("words", "expect"),
    [
        ('Expected: an answer like "Yes" or "No"', {"matches": "Yes|No"}),
        ("Expected output: Paris.", {"contains": "Paris"}),
        ("**Expected result:**\n```\nParis\n```", {"contains": "Paris"}),
        ('### Expected behavior\n\n{"city": "Paris"}', {"json": True}),
        ("### Expected behavior\n\nThe model should stop after its answer.", {"ends": True}),
        ("### Expected behavior\n\nA coherent reply.", None),
        ("### Expected behavior\n\nThe server handles inputs", None),
        ("Expected output:\n```\n['Hi there']\n```", None),
        ('Expected: no "???" in it', None),
        ('It should answer "Paris is it".', None),
        ('I expected this:\n```\n{"choices": [{"text": "Paris"}]}\n```', None),
        ("With the old build the output is correct:\n```\nParis\n```", None),
    ],
)
def test_an_expectation_is_offered_and_is_never_the_output(words, expect):
    made = case(CURL + words)
    assert (made.get("expect"), made.get("reported", {}).get("output")) == (expect, None)


def test_loose_settings_fill_a_lane_that_shows_no_call_and_are_listed_otherwise():
    loose = "My settings:\n```\nmax_new_tokens=7,\ndo_sample=False,\n```\nI also tried top_k=3.\n\n"
    holds(case(loose + LOAD), max_new_tokens=7, temperature=0, top_k=None)
    assert "top_k 3" in told(loose + LOAD, "Ignored")
    holds(case(loose + SCRIPT), max_new_tokens=None)
    assert "max_new_tokens 7" in told(loose + SCRIPT, "Ignored")


@pytest.mark.parametrize(
    ("text", "code"),
    [
        (
            "It says it again:\n" + "The ferry leaves at noon from the north pier, weather allowing.\n\n" * 4,
            "repetition-loop",
        ),
        ("```\n<|im_start|>assistant\nYes.<|im_end|>\n<|im_start|>user\nAnd?\n```", "missed-stop"),
        ("{'message': {'content': None, 'reasoning_content': 'Let me see'}}", "empty-reply"),
        ('No tool_calls, it emits:\n\n    <tool_call>{"name": "f", "arguments": {}}</tool_call>', "tool-call-unparsed"),
        ("!" * 80, "collapsed-distribution"),
    ],
)
def test_an_output_alone_is_a_result(text, code):
    assert codes(read_report(text)) == [code]


@pytest.mark.parametrize(
    ("words", "output"),
    [
        ('It stops at `{"response": "<li>`', "<li>"),
        ("The output is wrong:\nThis is my command:\nollama run m:1b", None),
        ("`my tool` output:\n```\nall is well\n```", None),
        ("Output:\n```\nWithout the flag:\nA B C\nWith the flag:\n)%<\n```", None),
        ("A short one is fine. For a long one it prints:\n```\nsol fa\n```", "sol fa"),
        ("Fine in MLX, bad in vLLM.\n\nMLX output:\n```\ndo re\n```\nvLLM output:\n```\nsol fa\n```", "sol fa"),
        ("Expected: do re\nActual: sol fa", "sol fa"),
        ("Expected: do re\nActual: the response is blank", None),
        ("The model says:\n\nsome run m\n> hi\nsol fa", "sol fa"),
        ("**Expected**\n\n_Actual output:_ sol fa", "sol fa"),
        ("The output is:\n\n![shot](a.png)\n\nAny ideas?", None),
        ("The output breaks with this template:\n```\n<|im_start|>user\nA<|im_end|>\n<|im_start|>assistant\n```", None),
    ],
)
def test_only_the_reply_is_taken_for_the_output(words, output):
    assert case(words).get("reported", {}).get("output") == output


def test_settings_in_a_column_are_read_and_those_in_a_comment_are_not():
    text = "For org/m-7b:\n\n    top_k      64\n\n```\nexport A=1\n# export VLLM_ATTENTION_BACKEND=XFORMERS\n```"
    assert (case(text)["top_k"], told(text, "Flags that often cause faults")) == (64, "")


def test_prose_alone_gives_the_model_the_title_and_a_reply_that_asks_for_the_rest():
    imported = read_report("[Bug]: org/m-7b rambles, @someone\n\nvllm==0.9.1")
    holds(imported.case, model="org/m-7b")
    assert imported.case["reported"]["symptom"] == "org/m-7b rambles, @someone"
    asked = [word in imported.reply for word in ("command", "prompt", "broken output", "exact name", "version", "@")]
    assert asked == [True, True, True, False, False, False]


def test_the_tail_of_a_wrapped_sentence_does_not_introduce_the_run():
    words = "After merging it only gives nonsense here. The very same checkpoint answers\nwell in the card's script."
    text = f"{words}\n\n```sh\nllama-cli -m tuned.gguf -p Hello\n```"
    assert "said to work. Ask" not in str(read_report(text))
    assert "said to work. Ask" in str(read_report(text.replace(words, "This works well.")))


def test_a_modelfile_that_mends_the_fault_is_said_to_work():
    text = "It loops. The issue was resolved by using a file containing\n```\nFROM heron:7b\nPARAMETER stop END\n```"
    assert any("said to work" in line for line in read_report(text).account["What works and what does not"])


def test_a_word_for_the_fault_is_no_prompt():
    assert "prompt" not in read_report("模型的输出与输入问题无关，属于典型的“胡言乱语”").case


def test_a_logged_conversation_gives_its_prompt_and_its_reply():
    turns = '{"role": "user", "content": "Tide?"}, {"role": "assistant", "content": "!!!!!!!!"}'
    case = read_report(f'See the log of heron:7b.\n```\n"messages": [{turns}]\n```').case
    assert (case["prompt"], case["reported"]["output"]) == ("Tide?", "!!!!!!!!")


def test_words_that_point_down_judge_the_run_below():
    runs = [
        f"I get {what} with this\n```\nllama-cli -m m/{file} -p Hi\n```\n"
        for what, file in [("good output", "a.gguf"), ("garbage", "b.gguf")]
    ]
    assert read_report("".join(runs)).case["reported"]["model"] == "m/b.gguf"


def test_a_prefill_is_no_reply():
    turns = '{"role": "user", "content": "Tide?"}, {"role": "assistant", "content": "The tide is"}'
    assert "output" not in read_report(f'heron:7b is wrong if I prefill:\n{{"messages": [{turns}]}}').case["reported"]

"""An output is a whole piece of the paste, and what the case leaves out is said."""

from textwrap import indent

import pytest

from tests.support.reports import case, holds, told
from workbench.inputs.issues.reader import read_report

TITLE = "# org/m-7b gives garbage\n\n"
COMPARED = "What works and what does not"
SCRIPT = 'm = AutoModelForCausalLM.from_pretrained("/m/merged")\nm.generate(**tok("Name a bird."))\n'
DEPLOY = "swift deploy --adapters /m/lora --temperature 0 --tensor-parallel-size 2"
TURNS = "Ahoy 7\n\n" + "Human:\nAhoy 7\n\nAssistant:\nAhoy 7\n\n" * 9 + "Human:\nAho"
ECHO = "Name a bird.Name a  bird.Name a bird."


@pytest.mark.parametrize(
    ("text", "output"),
    [
        (f"Final output: {TURNS}\n\nCan anyone help?", TURNS),
        (f"It gives this\nvex Tarn plo{'/' * 40}", f"vex Tarn plo{'/' * 40}"),
        (f"{SCRIPT}\nOutput: {ECHO}", ECHO),
        (f"{SCRIPT}\n输出：\n我是一只猫。", "我是一只猫。"),
        (f"It prints `{'<pad>' * 3}`.\n\nThe reply is `{'<pad>' * 12}`", "<pad>" * 12),
        ("I ask 'hi' and it answers 'HiLaLaLaLaLa' and so on", "HiLaLaLaLaLa"),
        ("_The output drifts:_\n`sol fa mi`", "sol fa mi"),
        ("Sometimes it prints !!!!!!! for me", "!!!!!!!"),
        ("Unmerged it is fine:\nOutput: do re\nMerged it is wrong:\nOutput: sol fa", "sol fa"),
    ],
)
def test_an_output_is_whole_and_as_pasted(text, output):
    assert case(TITLE + text)["reported"]["output"] == output


@pytest.mark.parametrize("text", ["Output:\nI attach a picture.", "The output is junk, help me !!!!!!!"])
def test_the_reporters_own_words_are_no_output(text):
    assert "output" not in case(TITLE + text)["reported"]


def test_an_output_with_no_fence_and_a_removed_echo_are_pointed_out():
    said = told(f"{SCRIPT}\nOutput: Name a bird. sol fa", "Assumed")
    assert all(words in said for words in ("taken for an echo", "Check where it starts and ends"))
    assert "Check where" not in told(f"{SCRIPT}\nOutput:\n```\nsol fa\n```", "Assumed")


def test_a_terminals_reply_ends_before_the_next_run_and_an_older_release_is_no_lane():
    runs = "ollama run m:1b\n>>> Hi\nplo vex\n\nAfter the rollback:\nollama -v\n\nollama run m:1b\n>>> Ho\nHello."
    made = case(text := f"```\n{runs}\n```")
    holds(made, prompt="Hi", lanes=None, reported={"output": "plo vex"})
    assert all(words in told(text, "Ignored") for words in ('"Ho"', '"Hello."'))


def test_each_run_asks_its_own_question():
    made = case("```\nollama run a:1b\n>>> Hi\nplo\nollama run b:1b\n>>> Ho\nvex\n```")
    assert [each["prompt"] for each in made["lanes"]] == ["Hi", "Ho"]


def test_a_terminals_thinking_is_not_sent_as_a_turn():
    made = case("```\nollama run m:1b\n>>> Hi\nThinking...\nHm.\n...done thinking.\n\nHello.\n>>> Ho\nplo\n```")
    assert made["messages"][1] == {"role": "assistant", "content": "Hello."}


def test_a_verdict_between_two_runs_judges_both():
    text = f"# It is wrong\n\n{DEPLOY}\n\nThat is fine.\n\nThe folder alone is wrong\n\n{SCRIPT}"
    made = case(text)
    assert (made["reference"], [each.get("model") for each in made["lanes"]]) == ("ms-swift", [None, "/m/merged"])


def test_runs_that_nothing_judges_are_said_to_be_in_doubt():
    assert "Which of the runs fail was not found" in told(f"{DEPLOY}\n\n{SCRIPT}", COMPARED)


@pytest.mark.parametrize(
    ("text", "heading", "words"),
    [
        ("I set OLLAMA_KEEP_WARM to false.", "Ignored", "OLLAMA_KEEP_WARM to false"),
        ("model_name_or_path: o/m\n\nI trained with the alpaca template.", "Ignored", "the alpaca template"),
        ("I trained a LoRA on it.", "Ignored", "no lane loads an adapter"),
        ("So does wren-13b.", "Ignored", "no lane has: wren-13b"),
        (f"It prints:\n```\n{'!' * 40}\n```\nLater:\n```\n{'tide and ' * 40}\n```", "Ignored", "output at line 9"),
        ("As a GGUF it works. But here it loops.", COMPARED, "As a GGUF it works. But here it loops."),
    ],
)
def test_what_is_seen_and_not_used_is_listed(text, heading, words):
    assert words in told(TITLE + text, heading)


def test_a_denied_word_of_praise_is_no_praise():
    assert told(f"{TITLE}模型无法正常停止", COMPARED) == ""


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("# Gemma4-UD-IQ3_XS gives garbage", {"model": "Gemma4-UD-IQ3_XS"}),
        ("It loops.\n```\ntrainer go \\\n  --model runs/step-9 \\\n  --epochs 2\n```", {"model": "runs/step-9"}),
        (f"{TITLE}I pass [{{'role': 'user', 'content': 'Hi'}}]", {"prompt": "Hi"}),
        (f"{TITLE}_Input example:_\n`Name a bird.`", {"prompt": "Name a bird."}),
        ("m = HuggingFacewithChatTemplate(path='/m/a')", {"model": "/m/a", "dtype": "float16"}),
    ],
)
def test_a_model_or_prompt_in_an_odd_place(text, expected):
    holds(case(text), **expected)


def test_what_was_not_found_is_not_said_to_be_absent():
    assert read_report("My model loops.").account["Still needed"][0] == "`model`: none was found in the report."


@pytest.mark.parametrize(
    ("text", "model"),
    [
        ("# gemma2 2b is fine, but gemma3 0.3b loops", "gemma3 0.3b"),
        ("org/m-7b works in transformers. It loops elsewhere. I embed with org/e-1b.", "org/m-7b"),
        ("Garbage from Tern2\u20117B today", "Tern2-7B"),
        ("Garbage from Llama 3.2 (1B) today", "Llama 3.2 (1B)"),
        ("It loops. I got it from org/Tern-7B\n\nModel: Tern-7B", "org/Tern-7B"),
        ("# Tern-7b loops\n\nI run Tern2-7B-Chat.", "Tern2-7B-Chat"),
    ],
)
def test_the_model_is_the_one_that_fails_by_its_fullest_name(text, model):
    assert case(text)["model"] == model


def test_an_unknown_programs_prompt_is_taken_only_where_it_is_clear():
    one, other = (f'```\npython demo.py --prompt "Name a {each}."\n```\n' for each in ("bird", "fish"))
    assert case(TITLE + one)["prompt"] == "Name a bird."
    assert case(f"{TITLE}This works:\n{one}This loops:\n{other}")["prompt"] == "Name a fish."
    assert "prompt" not in case(TITLE + one + other)


def test_a_row_of_predictions_gives_its_reply_and_no_json_is_expected():
    row = '```json\n{"predict": "%s", "label": "x"}\n```\n'
    made = case(f"{TITLE}Output:\n{row % 'sol_fa'}\nExpected output:\n{row % 'sol fa'}")
    assert (made["reported"]["output"], made.get("expect")) == ("sol_fa", None)


def test_a_fence_inside_an_output_does_not_end_it():
    reply = "Try this.\n```python\nfly()\n```\nThen land, land, land"
    assert case(f"{TITLE}Output:\n```\n{reply}\n```\nThanks.")["reported"]["output"] == reply
    reply = "```markdown\nA map\n\n```\n| north |\n| north |"
    assert case(f"{TITLE}Output:\n\n{indent(reply, '    ')}\n\nThanks.")["reported"]["output"] == reply


def test_a_system_prompt_is_not_the_users():
    text = f'{TITLE}I set the system prompt to some text (e.g., "Speak like a sailor").'
    assert "prompt" not in case(text)
    assert "Speak like a sailor" in told(text, "Ignored")


def test_a_loop_in_open_reasoning_keeps_the_reasoning():
    reply = "<think>\nA bird is wanted.\n\nPerhaps a tern.\n\n" + "la " * 80 + "la"
    assert case(f"{TITLE}See below.\n\n{reply}")["reported"]["output"] == reply


def test_two_set_ups_are_not_mixed():
    text = f"{TITLE}Seen on a T4 with vllm 0.6.1.\n\nSeen on an H100 with vllm 0.7.2."
    assert "gpu" not in case(text)["reported"]
    assert "H100, T4" in told(text, "Ignored")
    assert "0.6.1 and 0.7.2, the case keeps the first. Check which fails." in told(text, "Assumed")


def test_a_hub_id_beside_its_local_copy_is_listed_and_not_asked_for():
    text = "It loops with org/m-7b-GGUF\n```\nllama-cli -m /m/org_m-7b-GGUF_f16.gguf -p Hi\n```"
    assert "org/m-7b-GGUF" in told(text, "Ignored")
    assert "a link" not in read_report(text).reply


@pytest.mark.parametrize(
    ("text", "heading", "words"),
    [
        ("I use the q5_k_s file.", "Ignored", "no lane loads: q5_k_s"),
        ("I run llamafactory-cli chat mine.yaml", "Ignored", "no config of it was found"),
        ("model_name_or_path: /m/base\ndo_train: true\nfinetuning_type: full\noutput_dir: o", "Assumed", "/m/base"),
        ("Backend pt is fine, but it loops here:\nswift infer --model /m --infer_backend vllm", COMPARED, "test vLLM"),
    ],
)
def test_what_a_lane_cannot_hold_is_said(text, heading, words):
    assert words in told(TITLE + text, heading)

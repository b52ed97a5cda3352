"""Reports of a few sentences, which say most things in passing."""

import pytest

from tests.support.reports import causes
from workbench.inputs.issues.reader import read_report


def test_a_sentence_goes_on_after_a_command_in_it():
    text = "I start it (`llama-server -m owl-7b.gguf --port 9000`), and the reply loops after a few lines."
    assert "the reply loops after a few lines" in read_report(text).case["reported"]["symptom"]
    assert "sampler" in causes(text)


@pytest.mark.parametrize(("said", "overflows"), [("It is as before!!!!", False), ("All I see is !!!!", True)])
def test_exclamation_marks_after_a_word_are_the_reporters_own(said, overflows):
    assert ("fp16-overflow" in causes(f"I fine-tuned acme/owl-7b with LoRA. {said}")) == overflows


@pytest.mark.parametrize("said", ["fails to emit an EOS token", "doesn't produce eos", "goes on indefinitely"])
def test_other_words_for_a_reply_that_does_not_end(said):
    assert causes(f"The model acme/owl-7b {said}.")[0] == "stop-tokens"


def test_a_fused_model_is_a_merge_and_a_fused_kernel_is_none():
    assert "merge" in causes("The fused model of acme/owl-7b writes garbage.")
    assert "merge" not in causes("With the fused MoE kernel, acme/owl-7b writes garbage.")


def test_what_it_replies_to_a_question_needs_no_quotation_marks():
    text = "acme/owl-7b ignores me. When asked about rivers, it replies:\n\nGood morning to you, dear friend.\n"
    case = read_report(text).case
    assert (case.get("prompt"), case["reported"]["output"]) == (None, "Good morning to you, dear friend.")


def test_chinese_roles_on_lines_of_their_own_are_a_chat():
    case = read_report("acme/owl-7b is wrong:\n\n```\n用户\nName a river.\nAI 助手\nMount Fuji.\n```\n").case
    assert (case["prompt"], case["reported"]["output"]) == ("Name a river.", "Mount Fuji.")


def test_turns_that_the_model_made_up_stay_in_its_reply():
    reply = "The Nile.\nuser\nName a mountain.\nassistant\nMount Fuji."
    case = read_report(f'acme/owl-7b never stops.\n\nPrompt: "Name a river."\n\nOutput:\n```\n{reply}\n```\n').case
    assert (case["prompt"], case["reported"]["output"]) == ("Name a river.", reply)


def test_a_reply_that_repeats_over_three_paragraphs_is_whole():
    paragraph = "First I have to think about what the user wants me to draw on the page. " * 2
    reply = "\n\n".join([paragraph.strip()] * 3)
    imported = read_report(f"acme/owl-7b fails with many repetitions:\n{reply}\n\nAny ideas?")
    assert imported.case["reported"]["output"] == reply
    assert [each.code for each in imported.findings] == ["repetition-loop"]


def test_line_breaks_and_then_dots_are_an_empty_reply():
    imported = read_report('acme/owl-7b is broken. The output is:\n```\n"\\n\\n\\n\\n\\n..."\n```\n')
    assert [each.code for each in imported.findings] == ["empty-reply"]


@pytest.mark.parametrize(
    ("text", "model"),
    [
        ("Replies repeat. I tuned llama-3.2-3B instruct on letters.", "llama-3.2-3B instruct"),
        ("Garbage after the merge.\n\n```yaml\nbase_model: /srv/owl2\nmicro_batch_size: 2\n```", "/srv/owl2"),
        ("Garbage.\n\n```yaml\nbase_model: acme/owl-7b\nmodel: me/owl-tuned\n```", "me/owl-tuned"),
    ],
)
def test_the_model_has_its_whole_name(text, model):
    assert read_report(text).case["model"] == model

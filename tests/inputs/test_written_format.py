"""A format that is written into one prompt."""

import pytest

from workbench.chat.written_format import format_around, inside

QUESTION = "Translate: [a] > b\nThe second line"


@pytest.mark.parametrize(
    "around",
    [
        ("A preamble.\n\n### Instruction:\n", "\n\n### Response:\n"),
        ("<|im_start|>system\nBe brief.<|im_end|>\n<|im_start|>user\n", "<|im_end|>\n<|im_start|>assistant\n"),
        ("<s>[INST] ", " [/INST]"),
        ("", "\nAnswer:"),
    ],
)
def test_the_whole_question_is_left_when_the_format_is_taken_off(around):
    prompt = QUESTION.join(around)
    assert (format_around([prompt]), inside(prompt, around)) == (around, QUESTION)


def test_a_plain_question_has_no_format():
    assert format_around([QUESTION]) is None

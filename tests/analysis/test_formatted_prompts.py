"""A prompt that is in a template already, or has a system prompt, speaks of a chat and still asks for none."""

import pytest

from tests.support.replies import codes

ANSWER = "The ferry leaves at noon."
PREAMBLE = "A chat between a traveller and an artificial intelligence assistant. The assistant is polite. "


@pytest.mark.parametrize(
    ("prompt", "next_turn"),
    [
        (PREAMBLE + "### Human: When does it go? ### Assistant:", " ### Human: And back?"),
        (PREAMBLE + "### Human: When does it go? ### Assistant:", "\n\nHuman: And back?\n\nAssistant: At six."),
        (PREAMBLE + "USER: When does it go? ASSISTANT:", " USER: And back?"),
        ("Transcript of a dialog, where the User talks to an assistant named Bob.\nUser: When?\nBob:", "\nBob: Bye."),
        ("Current conversation:\nHuman: When does it go?\nAI:", " Human: And back?"),
        ("用户：几点开船？\n小海：", "\n用户：回程呢？"),
        ("You are a friendly chat assistant.\nWhen does it go?", "\nUser: And back?"),
        (PREAMBLE + "\nWhen does it go?", "\nUSER: And back?"),
        (
            "<|im_start|>system\nChat with the user.<|im_end|>\n<|im_start|>user\nWhen?<|im_end|>\n"
            "<|im_start|>assistant\n",
            "\n<|im_start|>user\nAnd back?",
        ),
    ],
)
def test_an_invented_turn_is_found(prompt, next_turn):
    assert codes(ANSWER, prompt) == []
    assert codes(ANSWER + next_turn, prompt) == ["missed-stop"]


@pytest.mark.parametrize(
    "prompt",
    [
        PREAMBLE + "### Human: Write a dialogue between a user and a bot. ### Assistant:",
        "You are a friendly chat assistant.\nWrite a short conversation with a user.",
        "A conversation between a user and an AI assistant.\nMake it funny",
        "Continue this conversation for a few more turns.",
        "Make up a sample chat history for testing my app.",
    ],
)
def test_a_dialogue_that_was_asked_for_is_healthy(prompt):
    assert codes("It was a wet day.\n\nHuman: When does it go?\n\nAssistant: At noon.", prompt) == []


def test_a_speaker_in_code_is_healthy():
    reply = "Send it this text.\n```\nHuman: Hello\n```\nThen wait."
    assert codes(reply, PREAMBLE + "### Human: How do I call it? ### Assistant:") == []


def test_a_label_in_mid_line_is_no_heading():
    assert codes("船は正午に出ます。 ###質問: 帰りは？", "船はいつ出ますか") == ["missed-stop"]
    assert codes("船は正午に出ます。\n\n### 質問: 帰りは？", "船はいつ出ますか") == []


@pytest.mark.parametrize(
    "reply", ["Host: localhost\nUser: root", "These are the defaults.\nUser: root\nPassword: none"]
)
def test_a_field_that_is_named_like_a_speaker_is_healthy(reply):
    assert codes(reply, "User: What is the default login?\nAssistant:") == []

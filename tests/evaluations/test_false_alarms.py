"""What a harness saves beside or around a reply is no fault of the model."""

import pytest

from tests.evaluations.files import BANGS, jsonl, scanned

FORMATTED = "<|im_start|>system\nBe brief.<|im_end|>\n<|im_start|>user\nWhy?<|im_end|>\n<|im_start|>assistant\n"
REPLY = "Because the river rose in the night."


@pytest.mark.parametrize(
    ("column", "value"),
    [("model_input", FORMATTED), ("sent", FORMATTED), ("whole", f"{FORMATTED}{REPLY}<|im_end|>")],
)
def test_a_column_of_formatted_prompts_is_not_checked_as_replies(tmp_path, column, value):
    rows = [{"question": "Why?", column: value, "output": REPLY}] * 3
    assert scanned(tmp_path, jsonl(rows)).faults == []


def test_a_column_that_holds_another_reply_after_the_prompt_is_checked(tmp_path):
    rows = [{"question": "Why?", "whole": FORMATTED + BANGS, "output": REPLY}]
    assert "collapsed-distribution" in {each.code for each in scanned(tmp_path, jsonl(rows)).faults}


def chat(content):
    return {"messages": [{"role": "user", "content": "Why?"}, {"role": "assistant", "content": content}]}


def test_a_wrapped_reply_is_read_or_refused_and_never_taken_for_empty(tmp_path):
    scan = scanned(tmp_path, jsonl([chat({"answer": REPLY}), chat({"answer": BANGS}), chat({"said": REPLY})]))
    assert [(each.row, each.code) for each in scan.faults] == [(1, "collapsed-distribution")]
    assert ["`said`" in each.problem for each in scan.files[0].bad_rows] == [True]


@pytest.mark.parametrize(
    ("history", "column"),
    [
        (["## Question:\n\nWhy?\n\nAnswer briefly."], "chat_history"),
        (["Good morning."], "question"),
        ([FORMATTED], "question"),
    ],
)
def test_the_prompt_is_the_question_with_its_instructions_around_it(tmp_path, history, column):
    rows = [{"question": "Why?", "chat_history": history, "output": REPLY}]
    assert scanned(tmp_path, jsonl(rows)).files[0].columns.prompt == column

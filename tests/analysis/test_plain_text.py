import argparse
import inspect
import json
import textwrap

import pytest
from hypothesis import given
from hypothesis import strategies as st

from workbench.analysis.periods import closing_repeats, inner_repeats
from workbench.analysis.plain_text import text_findings

OPENING = "The harbour wakes before dawn, when the first boats come in. "
PARAGRAPH = " ".join(f"Step {number} is to check the valve and note the gauge." for number in range(12)) + "\n"
CHORUS = "Oh the rain, the rain comes down\nOver every roof in town\nAnd I will wait for you\n\n"

BROKEN = {
    "only exclamations": ("!!!!!!!!", "collapsed-distribution"),
    "exclamations after an opening": (OPENING + "!" * 40, "collapsed-distribution"),
    "one letter": ("G" * 31, "collapsed-distribution"),
    "one Chinese character": ("答案是" + "的" * 50, "collapsed-distribution"),
    "a special token": (OPENING + "<unk>" * 20, "collapsed-distribution"),
    "a special token with spaces": ("<s> " * 20, "collapsed-distribution"),
    "dots without end": (OPENING + "." * 900, "collapsed-distribution"),
    "short words": ("I am so. " * 14, "repetition-loop"),
    "exclamations that are left again": ("!" * 300 + OPENING, "collapsed-distribution"),
    "a word": (OPENING + "the " * 40, "repetition-loop"),
    "a sentence, cut short": (OPENING + ("I am sorry, I cannot do that. " * 6)[:-9], "repetition-loop"),
    "a sentence, ended": (OPENING + "I am sorry, I cannot do that. " * 12 + "</s>", "repetition-loop"),
    "a paragraph that repeats parts of itself": ((PARAGRAPH * 4)[:-30], "repetition-loop"),
    "a Chinese phrase": ("好的，" + "我们来看一下这个问题，" * 9, "repetition-loop"),
    "a loop that is left again": (OPENING + "and then it rained, " * 40 + "and that was all.", "repetition-loop"),
    "a replacement character": ("三加五等于\ufffd\ufffd。", "invalid-utf8"),
    "nothing but replacement characters": ("\ufffd" * 200, "invalid-utf8"),
    "a broken word beside a mention": ("U+FFFD shows in caf\ufffd here.", "invalid-utf8"),
    "a lone surrogate": ("caf\udce9 au lait", "invalid-utf8"),
    "an unfinished character": ("这是一个\ufffd", "truncated-character"),
    "nothing": ("", "empty-reply"),
    "blanks": (" \n\u200b", "empty-reply"),
    "an end token and padding": ("</s><pad><pad>", "empty-reply"),
    "line breaks": (OPENING + "\n" * 60, "invisible-tokens"),
    "zero-width spaces": (OPENING + "\u200b" * 16 + "Done.", "invisible-tokens"),
    "a ChatML turn": ("84.<|im_end|>\n<|im_start|>user\nAnd 9 times 8?", "missed-stop"),
    "a Llama turn": ("84.<|eot_id|><|start_header_id|>assistant<|end_header_id|>\n\nYes", "missed-stop"),
    "a Mistral turn": ("84.</s> [INST] Thanks [/INST]", "missed-stop"),
    "a plain turn": ("84.<|endoftext|>Human: Write a poem", "missed-stop"),
    "a new document": ("84.<|endoftext|>The council met on Tuesday to discuss", "missed-stop"),
}
HEALTHY = {
    "excitement": "Wow!!! That is great!!!!!!!!",
    "a table": "| a | b |\n|---|---|\n" + "| 0 | n/a |\n" * 40,
    "a rule": "Results\n" + "=" * 120,
    "zeros": json.dumps([[0.0] * 12] * 12),
    "zeros to the end": "0, " * 150 + "0",
    "a googol": "1" + "0" * 100,
    "escaped zeros": 'b"' + "\\x00" * 200 + '"',
    "base64": "UklGR" + "A" * 800 + "==",
    "emoji": "Happy birthday " + "🎉" * 40 + "👨‍👩‍👧" * 10,
    "a flag": "🏴\U000e0067\U000e0062\U000e0073\U000e0063\U000e0074\U000e007f",
    "Chinese laughter": "哈哈哈哈哈哈哈哈，太好笑了！！！",
    "a refrain": OPENING + CHORUS * 4,
    "a banner": "!" * 40 + "\n! Mind the step\n" + "!" * 40,
    "ASCII art": "+" + "-" * 30 + "+\n" + ("|" + " " * 30 + "|\n") * 20 + "/\\" * 30,
    "one letter": "A",
    "an end token": "84.<|im_end|>",
    "a batch's padding": "84.<|im_end|>" + "<|endoftext|>" * 90,
    "padding with token 0": "84.<|eot_id|>" + "!" * 90,
    "a template in a fence": "Like so:\n```\nHi<|im_end|>\n<|im_start|>user\n```",
    "a quoted conversation": "It renders <|im_start|>system\nHi<|im_end|>\n<|im_start|>user\nHello",
    "a marker named in prose": "Each turn ends with <|im_end|> and the next one begins on a new line.",
    "struck-out HTML": "<s>ten</s>nine pounds, for this week and the next one only",
    "reasoning, then the answer": "Easy.<|end|><|start|>assistant<|channel|>final<|message|>It is 84.",
    "U+FFFD named": "Decoders show \ufffd (U+FFFD) for bad bytes.",
}


def codes(text, cut_off=None):
    return [(finding.code, finding.severity) for finding in text_findings(text, cut_off=cut_off)]


@pytest.mark.parametrize(("text", "code"), BROKEN.values(), ids=BROKEN)
def test_a_broken_reply_gets_its_code_and_no_other(text, code):
    assert [finding.code for finding in text_findings(text)] == [code]


@pytest.mark.parametrize("text", HEALTHY.values(), ids=HEALTHY)
def test_a_healthy_reply_raises_nothing(text):
    assert codes(text) == codes(text, cut_off=False) == []


@pytest.mark.parametrize("module", [argparse, inspect, textwrap, json.decoder])
def test_real_code_raises_nothing_wherever_it_is_cut(module):
    source = inspect.getsource(module)
    assert not [at for at in range(0, len(source) - 99, 97) if codes(source[at : at + 1500], cut_off=True)]


def test_how_the_reply_ended_decides_the_severity():
    assert codes(CHORUS * 4, cut_off=True) == [("repetition-loop", "error")]
    assert codes(CHORUS * 9, cut_off=False) == [("repetition-loop", "warning")]
    assert codes("程\ufffd", cut_off=True) == [("truncated-character", "warning")]
    assert codes("程\ufffd", cut_off=False) == [("truncated-character", "error")]


def test_the_span_is_in_characters_and_there_is_no_lane():
    (finding,) = text_findings("程序 " + "!" * 50)
    assert finding.evidence["characters"] == [3, 53]
    assert (finding.lane, finding.start, finding.end) == (None, None, None)


pieces = st.sampled_from(["a", "ab ", "!", "\n", "<|im_end|>", "<unk>", "\ufffd", "\ud800", "\x1b", "程", "0, "])
stretches = st.lists(st.tuples(st.lists(pieces, max_size=4).map("".join), st.integers(1, 150)), max_size=5)
texts = stretches.map(lambda parts: "".join(unit * times for unit, times in parts))


@given(texts, st.sampled_from([None, True, False]))
def test_any_text_gives_findings_that_lie_inside_it_and_can_be_printed(text, cut_off):
    for finding in text_findings(text, cut_off=cut_off):
        start, end = finding.evidence["characters"]
        assert 0 <= start <= end <= len(text)
        assert finding.message.isprintable()
        assert json.loads(finding.model_dump_json())["code"] == finding.code


@given(texts)
def test_a_repeat_is_periodic_and_cannot_be_made_longer(text):
    for repeat in (*closing_repeats(text), *inner_repeats(text, 8)):
        start, end, period = repeat.span.start, repeat.span.stop, len(repeat.unit)
        assert text[start : end - period] == text[start + period : end]
        assert start == 0 or text[start - 1] != text[start - 1 + period]
        assert end == len(text) or text[end] != text[end - period]

import re

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from tests.export.samples import format_1, saying
from tests.support.traces import made_lane, made_trace, words
from workbench import Trace
from workbench.export.export import Shareable
from workbench.export.formats import Format
from workbench.schema.limits import MAX_LANES, MAX_NEW_TOKENS

GITHUB = MarkdownIt("commonmark").enable(["table", "strikethrough"])
OUR_HTML = re.compile(r"</details>|<details( open)?><summary>[\w ,]+(<code>workbench run</code>)?</summary>")
TRICKS = [
    *(
        "```",
        "````\n",
        "`",
        "~~~",
        "|",
        "\\",
        "\\|",
        "\n",
        "\n\n",
        "\r",
        " ",
        "    ",
        "# ",
        "- ",
        "1. ",
        "---",
        "> ",
        "=",
    ),
    *("@octocat", "&#64;octocat", "#12", "![x](http://a.invalid/x.png)", "<img src=x>", "</details>", "<!--", "[^1]"),
    *("www.a.invalid", "https://a.invalid", "$x$", ":tada:", "**", "_", "\x1b[2J", "\u202e", "a", "程"),
]


def comment(trace):
    return Shareable(trace).export(Format.MARKDOWN).text


def blocks(text):
    return [token.content for token in GITHUB.parse(text) if token.type == "fence"]


def test_a_comment_holds_verdict_evidence_experiments_fix_prompt_settings_and_versions():
    trace = format_1()
    trace.environment["gpu"] = "Tesla V100"
    text = comment(trace)
    for words_in in ("3 of 4 lanes have a fault", "nonfinite 49152", "| unchanged rerun | fault stays |", "Tesla V100"):
        assert words_in in text
    assert "transformers 5.27.1" in text
    assert "| `dtype` | `float16` | case |" in text
    prompt = bytes.fromhex("".join(trace.lanes[0].prompt_bytes)).decode()
    assert {prompt + "\n", "dtype: bfloat16\n", f"{trace.lanes[0].prompt_ids}\n"} <= set(blocks(text))
    assert "Cut to fit" not in text


@settings(max_examples=40)
@given(st.lists(st.sampled_from(TRICKS), min_size=1, max_size=8).map("".join))
def test_text_adds_no_markup_mention_link_or_image(trick):
    def outline(text):
        return [token.type for token in GITHUB.parse(text) if not token.type.startswith("paragraph")]

    trace, harmless = saying(f"{trick}x{trick}"), saying("harmless")
    trace.about = harmless.about = None
    trace.findings = [each.model_copy(update={"message": trick + "x"}) for each in trace.findings[:1]]
    harmless.findings = harmless.findings[:1]
    text = comment(trace)
    # Two tricks can join into an address with a password, and masking that adds a remark.
    assume("[key]" not in text)
    assert outline(text) == outline(comment(harmless))
    assert not {"\x1b", "\u202e", "\r"} & set(text)
    for token in GITHUB.parse(text):
        assert token.type != "html_block" or OUR_HTML.fullmatch(token.content.strip())
        for child in token.children or ():
            assert child.type in ("text", "code_inline", "strong_open", "strong_close")
            assert child.type != "text" or not re.search(r"[@#$<]|www\.|://|:tada:", child.content)
    rows = re.findall(r"<tr>(.*?)</tr>", GITHUB.render(text).partition("<th>Facts")[2], re.DOTALL)
    assert "first in" in rows[0].split("<td>")[3]


@pytest.mark.parametrize("filler", ["word ", "`😀\x00"])
@pytest.mark.slow
def test_the_largest_run_fits_and_says_what_was_cut(filler):
    lane = made_lane(words(MAX_NEW_TOKENS), prompt_ids=list(range(50_000)))
    prompts = [f"start {number} {filler * (70_000 // len(filler))} end" for number in range(MAX_LANES)]
    lanes = [
        lane.model_copy(update={"name": f"lane {number}", "prompt_bytes": [prompt.encode().hex()]})
        for number, prompt in enumerate(prompts)
    ]
    text = comment(Trace(lanes=lanes, case={"prompt": prompts[0]}))
    assert 30_000 < len(text.encode("utf-16-le")) // 2 <= 65_536
    assert "part of a prompt;" in text.splitlines()[-1]
    assert "part of a reply" in text.splitlines()[-1]
    assert sum(block.startswith("start") and block.endswith("end\n") for block in blocks(text)) == MAX_LANES
    assert "characters cut" in text


def test_a_cut_reply_keeps_its_fault():
    pieces = words(MAX_NEW_TOKENS)
    pieces[9_000] = b"\xff"
    assert "w8999‹ff› w9001" in comment(made_trace(made_lane(pieces)))


def test_any_number_of_findings_and_experiments_fits():
    trace = saying("@long " * 400)
    trace.diagnoses[0].experiments *= 40
    trace.findings, trace.diagnoses = trace.findings * 80, trace.diagnoses * 12
    text = comment(trace)
    assert len(text) <= 65_536
    assert re.search(r"\d+ of the findings", text.splitlines()[-1])

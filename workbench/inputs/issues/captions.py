"""Outputs that a report sets side by side, told apart by the few words above each."""

import re
from collections.abc import Iterator
from itertools import pairwise

from workbench.analysis.plain_text import text_findings
from workbench.inputs.issues import keywords as words
from workbench.inputs.issues import prose
from workbench.inputs.issues.draft import MOST_KEPT
from workbench.inputs.issues.judgements import Said, said
from workbench.inputs.issues.passages import Passage, is_of_a_log, is_of_a_machine
from workbench.inputs.issues.paste import Paste
from workbench.inputs.issues.tools import engines_in

_LONGEST = 48
_VERSION = re.compile(r"\d+\.\d+\.\d+|\bb\d{4,5}\b")
_CHANGE = r"(?:merg|export|conver|quantiz|fus|upgrad|updat|sav|dpo|grpo)"
_BEFORE = re.compile(rf"(?i)\bbefore (?:the )?{_CHANGE}|^\W*before\W*$|(?:合并|导出|转换|量化|升级)之?前")
_AFTER = re.compile(rf"(?i)\bafter (?:the )?{_CHANGE}|^\W*after\W*$|(?:合并|导出|转换|量化|升级)[之以]?后")
# "With PEFT I get" blames nothing.
_GOT = re.compile(r"(?i)^(?!\W*(?:with|in|on|using|from) ).*\b(?:I|we) (?:get|got)\b|actual|实际")
_IN_ONE_LINE = re.compile(
    r"(?:[-*] )?(?P<caption>[^`:：]{2,48}?)(?:\**(?:：|:\** )[* ]*| (?=`))(?:`(?P<span>[^`]+)`\.?|(?P<text>\S.*?))\s*"
)
_A_SCORE = re.compile(r"(?i)\d ?%|(?:accuracy|score|loss|ppl|perplexity|准确率)\W{0,3}\d")
_A_TURN = re.compile(r"(?i)(?:user|human|assistant|ai|用户|助手) ?[:：]")
_OF_A_RESULT = re.compile(
    r"(?i)\b(?:get|got|gives|says|outputs?|repl(?:y|ies)|responses?|answers?)$|(?:结果|输出|回答)$"
)


def caption_of(at: int, paste: Paste) -> str:
    """The words before a text on its line, or else on the line above it, its dialogue or its fence."""
    lines = paste.text[max(0, at - 400) : at].split("\n")
    worded = (each for each in reversed(lines) if re.search(r"\w", re.sub(r"```\w*", "", each)))
    line = next((each for each in worded if not _A_TURN.match(each)), "")
    return line.rpartition(". ")[2]


def verdict(caption: str, engines: tuple[list[str], list[str]], versions: dict[str, str]) -> Said | None:
    """`engines` are those said to work and to fail. `versions` are those that fail."""
    named, (good, bad) = {*engines_in(caption)}, engines
    if len(caption) > _LONGEST:
        return None
    if meaning := said(caption):
        return meaning
    if _AFTER.search(caption) or _GOT.search(caption) or set() < named <= {*bad}:
        return Said.FAILS
    if _BEFORE.search(caption) or set() < named <= {*good}:
        return Said.WORKS
    return Said.FAILS if {*_VERSION.findall(caption)} & {*versions.values()} else None


def which_run(caption: str) -> str:
    """The engine or release that it names, if any."""
    return " ".join([*engines_in(caption), *_VERSION.findall(caption)]) if len(caption) <= _LONGEST else ""


def side_by_side(passages: list[Passage]) -> Iterator[Passage]:
    """Neighbouring blocks or lines, each after a caption that says which run it is of. Or one broken line."""
    blocks = [each for each in passages if each.set_off or each.is_introduced]
    for pair in pairwise(blocks):
        if all(map(_is_captioned_text, pair)) and pair[0].lead != pair[1].lead:
            yield from pair
    lines = [each for passage in passages[:MOST_KEPT] for each in _lines_of(passage)]
    for one, other in pairwise(lines):
        if one and other and one.lead != other.lead and any(_says_which(each.lead) for each in (one, other)):
            yield from (one, other)
    yield from (each for each in lines if each and _says_which(each.lead) and text_findings(each.text))


def _lines_of(passage: Passage) -> list[Passage | None]:
    lines = passage.lines[:MOST_KEPT] if passage.language in prose.TEXT_LANGUAGES else []
    return [_as_a_block(line[:2_000], passage) for line in lines]


def _as_a_block(line: str, passage: Passage) -> Passage | None:
    """A line that holds a caption and then a reply, as a block under that caption."""
    if not (found := _IN_ONE_LINE.fullmatch(line)):
        return None
    caption, text = found["caption"].strip("* "), found["span"] or found["text"]
    if not any(each.search(caption) for each in (_OF_A_RESULT, _BEFORE, _AFTER)) or words.OF_THE_SET_UP.search(caption):
        return None
    is_words = " " in text or not text.isascii() or passage.set_off
    if not is_words or is_of_a_log(text) or is_of_a_machine(text) or _A_SCORE.search(text):
        return None
    is_described = not found["span"] and words.DESCRIBING.search(text) and not text_findings(text)
    return None if is_described else Passage(passage.at, f"{caption}:", lines=[text])


def _says_which(lead: str) -> bool:
    return bool(said(lead) or engines_in(lead) or any(each.search(lead) for each in (_VERSION, _BEFORE, _AFTER, _GOT)))


def _is_captioned_text(block: Passage) -> bool:
    lead = block.lead
    if not (_says_which(lead) and block.is_introduced and len(lead) <= _LONGEST) or block.mixed:
        return False
    if words.OF_THE_SET_UP.search(lead) or prose.speaks_of_asking(lead) or block.language not in prose.TEXT_LANGUAGES:
        return False
    is_described = not block.set_off and words.DESCRIBING.search(block.text)
    is_of_figures = 8 * sum(map(str.isdigit, block.text)) > len(block.text) > 20
    return not (
        is_described or is_of_figures or any(is_of_a_log(each) or is_of_a_machine(each) for each in block.lines)
    )

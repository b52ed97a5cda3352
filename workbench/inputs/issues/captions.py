"""Outputs that a report sets side by side, told apart by the few words above each."""

import re
from collections.abc import Iterator
from itertools import pairwise

from workbench.inputs.issues import keywords as words
from workbench.inputs.issues import prose
from workbench.inputs.issues.judgements import Said, said
from workbench.inputs.issues.passages import Passage, is_of_a_log, is_of_a_machine
from workbench.inputs.issues.paste import Paste
from workbench.inputs.issues.tools import engines_in

_LONGEST = 48
_VERSION = re.compile(r"\d+\.\d+\.\d+|\bb\d{4,5}\b")
_CHANGE = r"(?:merg|export|conver|quantiz|fus|upgrad|updat|sav)"
_BEFORE = re.compile(rf"(?i)\bbefore (?:the )?{_CHANGE}|(?:合并|导出|转换|量化|升级)之?前")
_AFTER = re.compile(rf"(?i)\bafter (?:the )?{_CHANGE}|(?:合并|导出|转换|量化|升级)[之以]?后")
_GOT = re.compile(r"(?i)\b(?:I|we) (?:get|got)\b|actual|实际")


def caption_of(at: int, paste: Paste) -> str:
    """The words before a text on its line, or else on the line above it or above its fence."""
    lines = paste.text[max(0, at - 400) : at].split("\n")
    line = next((each for each in reversed(lines) if re.search(r"\w", re.sub(r"```\w*", "", each))), "")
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
    """Neighbouring blocks of plain words, each under a caption that says which run it is of."""
    blocks = [each for each in passages if each.set_off or each.is_introduced]
    for pair in pairwise(blocks):
        if all(map(_is_captioned_text, pair)) and pair[0].lead != pair[1].lead:
            yield from pair


def _is_captioned_text(block: Passage) -> bool:
    lead = block.lead
    says_which = said(lead) or engines_in(lead) or any(each.search(lead) for each in (_VERSION, _BEFORE, _AFTER, _GOT))
    if not (says_which and block.is_introduced and len(lead) <= _LONGEST) or block.mixed:
        return False
    if words.OF_THE_SET_UP.search(lead) or prose.speaks_of_asking(lead) or block.language not in prose.TEXT_LANGUAGES:
        return False
    is_described = not block.set_off and words.DESCRIBING.search(block.text)
    is_of_figures = 8 * sum(map(str.isdigit, block.text)) > len(block.text) > 20
    return not (
        is_described or is_of_figures or any(is_of_a_log(each) or is_of_a_machine(each) for each in block.lines)
    )

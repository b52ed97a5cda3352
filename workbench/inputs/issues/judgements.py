"""What the reporter says works, what fails, and what is only wished for."""

import re
from collections.abc import Iterator
from enum import Enum, auto

from workbench.inputs.issues.keywords import (
    FAILING,
    IN_ANOTHER_PLACE,
    LOOKS_BACK,
    NO_FAULT,
    OF_ANOTHER_MODEL,
    WISHING,
    WORKING,
)
from workbench.inputs.issues.passages import is_of_a_machine
from workbench.inputs.issues.paste import TAKEN, Paste
from workbench.inputs.issues.tools import engines_in

_CONTRAST = re.compile(
    r"(?i)[.!?](?:\s|$)|[;。；！？]|\b(?:but|while|whereas|however|yet|unlike)\b| / |但|而|(?<=正常) "
    r"|\((?=(?:it |this )?(?:work(?:s|ed)|fail(?:s|ed)|br(?:eaks|oke))\b)|[(（](?=v?\d+\.\d+\.\d+ ?[^\d\W])"
)
_DOES_NOT = re.compile(r"(?i) ?(?:\S+ ){1,3}(?:do|does|did|is|are)(?:n['’]t| not)\W*")
_PART = re.compile(r"[,，]|\band\b")
_LONGEST_LINE, _LOOK_BACK, _CAPTION_LENGTH = 1_000, 6_000, 16


class Said(Enum):
    WORKS = auto()
    FAILS = auto()
    WISHED = auto()


def said(words: str) -> Said | None:
    if NO_FAULT.search(words):
        return Said.WORKS
    cues = ((WISHING, Said.WISHED), (FAILING, Said.FAILS), (WORKING, Said.WORKS))
    return next((meaning for cue, meaning in cues if cue.search(words)), None)


def clauses(line: str) -> Iterator[tuple[str, Said | None]]:
    """A clause that judges nothing, such as "With vLLM,", shares the judgement of its neighbour."""
    meaning = None
    for statement in _CONTRAST.split(line[:_LONGEST_LINE]):
        # "A gives garbage, but B doesn't" says of B only that it is the other way round.
        if meaning is Said.FAILS and _DOES_NOT.fullmatch(statement):
            yield statement, (meaning := Said.WORKS)
            continue
        parts = [(part, said(part)) for part in _PART.split(statement)]
        meaning = next((each for _, each in parts if each), None)
        for part, own in parts:
            yield part, (meaning := own or meaning)


def last_sentence(words: str) -> str:
    return re.split(r"[.!?] |。(?=.)", words)[-1]


def said_around(found: re.Match[str]) -> Said | None:
    """By the clause that holds it."""
    before = found.string[max(0, found.start() - _LONGEST_LINE // 2) : found.start()].rpartition("\n")[2]
    line = before + TAKEN + found.string[found.end() : found.end() + _LONGEST_LINE // 2].partition("\n")[0]
    return next((meaning for words, meaning in clauses(line) if TAKEN in words), None)


def said_before(paste: Paste, at: int, since: int = -1, engine: str = "") -> Said | None:
    """Of what stands at `at`: by the words that introduce it after `since`, or else by its section's heading.

    Words that name only other engines than `engine` say nothing of it.
    """
    start = max(0, at - _LOOK_BACK, paste.text.find("\n", since, at) + 1 if since >= 0 else 0)
    if (beside := re.search(r"\s# (.+)", paste.line_around(at)[1])) and (meaning := said(beside[1])):
        return meaning
    lines = zip(paste.text[start:at].split("\n"), paste.rest()[start:at].split("\n"), strict=True)
    for line, unread in reversed(list(lines)):
        # A title judges the report, and no one run in it.
        if line.startswith("# ") and paste.text.startswith(f"{line}\n\n"):
            break
        words = unread.partition(TAKEN)[0].strip(" *_#/`")
        is_markup = re.match(r"\s*(?:```|~~~|</?(?:details|p)\b)", line)
        if is_markup or not re.search(r"\w", words) or is_of_a_machine(words):
            continue
        meanings = [meaning for clause, meaning in clauses(words) if meaning and _may_be_of(engine, clause)]
        # The tail of a wrapped sentence is short too.
        is_a_tail = words[0].islower() and re.search(rf"[a-z,] ?\n{re.escape(line[:200])}", paste.text[start:at])
        is_of_another = LOOKS_BACK.match(words) or OF_ANOTHER_MODEL.search(words) or IN_ANOTHER_PLACE.search(words)
        is_short = len(words) < 40 and not (is_a_tail or is_of_another or "==" in words)
        # A sentence may also run on into the block, with no colon.
        leads_in = words.endswith((":", "：", " containing", " using", " like this", " the following"))
        introduces = leads_in or is_short or re.match(r"(?i)the (?:same|following) [^.]*\.$", words)
        if meanings and introduces and (len(set(meanings)) == 1 or leads_in):
            # Only the last sentence introduces what follows.
            last = last_sentence(words)
            return meanings[-1] if said(last) or (len(words) < 80 and len(last) < _CAPTION_LENGTH) else None
        # A caption such as "Output:" belongs to the sentence above it.
        is_a_caption = len(words) < _CAPTION_LENGTH and not re.match(r"(?i)actual|got|but|instead|实际", words)
        if not (is_a_caption or re.match(r"\s*(?:#|//)[^#]", line)):
            break
    return Said.WORKS if paste.is_in_a_remedy(at) else None


def _may_be_of(engine: str, clause: str) -> bool:
    return not engine or engine in (engines_in(clause) or [engine])

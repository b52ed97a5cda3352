"""Where a report's prose and blocks hold what the model wrote."""

import re
import textwrap
from collections.abc import Iterator
from enum import Enum, auto
from itertools import groupby, islice

from workbench.analysis.catalogue import COLLAPSED_DISTRIBUTION, REPETITION_LOOP
from workbench.analysis.plain_text import text_findings
from workbench.analysis.text_finding import characters_of
from workbench.inputs.issues import keywords as words
from workbench.inputs.issues import prose
from workbench.inputs.issues.draft import MOST_KEPT
from workbench.inputs.issues.judgements import Said, said
from workbench.inputs.issues.loose_json import unescaped
from workbench.inputs.issues.passages import Passage, is_of_a_log, is_of_a_machine

# Rules, progress bars, ellipses and placeholders are made of the other characters.
_RUN = re.compile(r"([^\s\w=*#~`.\-─━═|+^█▉…。]|[A-EG-WYZ1-8])\1{15,}+|(<unk>|<unused\d+>|\[PAD\])(?> ?\2){2,}")
_CAPTION = re.compile(r"(?i)\W*(?:result|output|before|after|with|without|good|bad)\b.*:\W*")
# A list of tools, or what a server says about a reply.
_OF_THE_API = re.compile(
    r"""(?s)\A\W*type["']: ["']function.*["']description["']:|["'](?:choices|prompt_tokens)["']:"""
)
_SHELLS = ("shell", "sh", "bash", "log")
# The last thing that llama.cpp logs before it writes.
_BEFORE_A_REPLY = re.compile(r"generate: n_ctx|sampling parameters:|image decoded ")
# As Python prints a text, or a batch of one.
_PRINTED = re.compile(r"""\s*\[?(['"])((?>(?:(?!\1)[^\\\n]|\\.)*))\1\]?\s*""")
_NAMES_A_FAULT = re.compile("|".join(words.SYMPTOMS[each] for each in ("collapse", "garbage", "loop")), re.IGNORECASE)


class Evidence(Enum):
    """Why a text may be the output."""

    # The report calls it one, so it needs no fault.
    CALLED = auto()
    # It stands apart, so any fault will do.
    SET_APART = auto()
    # It is a piece of a log or a sentence, so it needs a fault that only a model makes.
    SCRAP = auto()


Candidate = tuple[int, str, Evidence]


def candidates(passages: list[Passage]) -> Iterator[Candidate]:
    for each in prose.labelled(passages, "output"):
        text = "\n".join(next((run for is_log, run in _runs(each.text.split("\n"))[:1] if not is_log), []))
        yield each.at, text, Evidence.SET_APART if each.why else Evidence.CALLED
    names_a_fault = any(_NAMES_A_FAULT.search(each.text) for each in passages if not each.set_off)
    for index, passage in enumerate(passages):
        lead, at, is_a_block = passage.lead[-200:], passage.at, passage.set_off or passage.is_introduced
        is_a_prompt = passage.is_introduced and prose.speaks_of_asking(lead[-16:])
        if ((is_a_block or passage.heading) and prose.is_of_what_works(lead)) or is_a_prompt:
            continue
        if _OF_THE_API.search(passage.text[:400]):
            continue
        if is_a_block and not passage.set_off:
            # Nothing marks where a reply ends here, so the paragraphs that go on repeating belong to it.
            texts = [each.text for each in passages[index : index + 12] if not each.set_off]
            repeats = [end for end, text in enumerate(texts) if any(each.startswith(text) for each in texts[:end])]
            yield from [(at, "\n\n".join(texts[: end + 1]), Evidence.SET_APART) for end in repeats[-1:]]
        caption, _, rest = passage.text.partition("\n")
        # A comment may judge the rest of its block.
        judged = passage.set_off and caption.startswith("# ") and not rest.startswith("#") and said(caption)
        if judged and not is_of_a_machine(rest):
            yield from [(at, rest, Evidence.CALLED)] * (judged is Said.FAILS and not is_of_a_log(rest))
        elif is_a_block and (evidence := _as_a_whole(passage)):
            printed = _PRINTED.fullmatch(text := textwrap.dedent(passage.text).strip("`“”"))
            yield at, unescaped(printed[2]) if printed else text, evidence
        elif passage.language in (*prose.TEXT_LANGUAGES, *_SHELLS):
            yield from _in_a_log(passage)
        if not passage.set_off:
            yield from _in_sentences(passage, alone=len(passages) == 1)
        # A log may underline a warning with "!".
        if names_a_fault or not passage.set_off:
            evidence = Evidence.CALLED if names_a_fault else Evidence.SCRAP
            yield from ((at, run[0], evidence) for run in map(_RUN.search, passage.lines) if run)


def _runs(lines: list[str]) -> list[tuple[bool, list[str]]]:
    """Each after whether it is surely no reply."""
    runs = groupby(
        lines, lambda line: is_of_a_log(line) or bool((label := words.LABEL.match(line)) and label["prompt"])
    )
    return [(is_log, list(run)) for is_log, run in runs]


def _as_a_whole(block: Passage) -> Evidence | None:
    """`None` for one that is partly a log, a command or a dialogue, or is the reporter's code."""
    lead, text, lines = block.lead[-200:], block.text, block.lines[:40]
    is_data = re.match(r"""\s*+[{\[]\s*+["'{]""", text)
    is_a_log = is_of_a_log(lines[0]) or sum(map(is_of_a_log, lines)) > len(lines) // (2 if is_data else 8)
    if block.mixed or is_a_log or words.OF_THE_SET_UP.search(lead) or words.LABEL.search(text):
        return None
    is_code = not is_data and 5 * sum(map(is_of_a_machine, lines)) >= len(lines)
    if not is_data and block.language not in (*prose.TEXT_LANGUAGES, *_SHELLS):
        return None
    # Outside a block, a colon as often introduces a description.
    shows_a_fault = _NAMES_A_FAULT.search(lead[-40:]) and not words.DESCRIBING.search(text)
    is_marked = block.set_off or words.QUOTATION.fullmatch(text) or shows_a_fault
    holds_several = sum(bool(_CAPTION.fullmatch(line[:80])) for line in lines) > 1
    is_cued = words.ANSWERING.search(re.split(r"[.。] ", lead.rstrip(". "))[-1]) and is_marked and not holds_several
    if is_code:
        return Evidence.SET_APART if is_cued else Evidence.SCRAP
    # A wall of data after a colon is a quotation in any language.
    return Evidence.CALLED if is_cued or (block.is_introduced and '\\"' in text) else Evidence.SET_APART


def _in_a_log(passage: Passage) -> Iterator[Candidate]:
    before = passage.lead
    for is_log, lines in _runs(passage.lines):
        is_next = _BEFORE_A_REPLY.match(before)
        if not is_log and (is_next or passage.set_off):
            yield passage.at, "\n".join(lines).strip(), Evidence.CALLED if is_next else Evidence.SCRAP
        before = lines[-1]


def _in_sentences(passage: Passage, alone: bool) -> Iterator[Candidate]:
    for before, text, after in prose.quotations(passage):
        # A word or two in quotation marks is as often the name of a field.
        is_cued = words.ANSWERING.search(before[-20:]) and (text.count(" ") > 2 or re.search(r"(\S)\1{3}", text))
        is_blamed = _NAMES_A_FAULT.search(passage.text) and not prose.is_of_what_works(after)
        is_called = is_cued and is_blamed and not prose.speaks_of_asking(before)
        if not prose.is_of_what_works(before) and not is_of_a_log(text):
            yield passage.at, text, Evidence.CALLED if is_called else Evidence.SCRAP
    if alone and not words.OF_GENERATION.search(passage.text[:80]):
        yield passage.at, passage.text, Evidence.SET_APART
    for line in islice((each for each in passage.lines if not is_of_a_machine(each)), MOST_KEPT):
        loops = (
            each for each in text_findings(line) if each.code in (REPETITION_LOOP.code, COLLAPSED_DISTRIBUTION.code)
        )
        yield from ((passage.at, line[slice(*characters_of(each))], Evidence.SCRAP) for each in loops)

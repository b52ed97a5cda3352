"""The reporter's own words: the symptom, and the prompt, output and model that they mention."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice, pairwise

from workbench.analysis.plain_text import text_findings
from workbench.inputs.issues.draft import MOST_KEPT, QuotedReply
from workbench.inputs.issues.keywords import (
    AMBIGUOUS_LABEL,
    ANSWERING,
    ASKING,
    LABEL,
    NOT_WHAT_HAPPENED,
    OF_A_FORM,
    QUOTATION,
    STALLING,
)
from workbench.inputs.issues.passages import Passage, is_of_a_machine
from workbench.text.display import shortened

_SYMPTOM_LENGTH = 500
_TEXT_LANGUAGES = ("", "text", "txt", "plaintext", "plain", "console", "json", "markdown", "md", "output", "none")
# Rules, progress bars and ellipses are made of the others.
_RUN = re.compile(r"([^\s\w=*#~`.\-─━═|+^█▉…。])\1{15,}+")
_NAME_LIKE = re.compile(r"[\w./:=<>|@-]+(?:\(\))?|.*(?:Error|--\w|[a-z]_[a-z]|codec ).*", re.ASCII)
_MODEL = re.compile(
    r"(?:(?<![\w./@-])|(?<=huggingface\.co/))[A-Za-z0-9][\w-]{1,40}+/"
    r"(?=[\w.-]{0,80}?(?:\d[bBmM](?![a-z])|[Ii]nstruct|[Cc]hat|gpt2))[\w.-]{2,95}\w(?![\w/])",
    re.ASCII,
)
_ELLIPSIS = re.compile(r"\s?[(\[（]?(?:\.{3,6}|…{1,2})[)\]）]?(?: ?[(\[（][^()\[\]（）\n]{1,40}[)\]）])?\s*\Z")
_COMMENTED_OUT = re.compile(r"#[ \t]*+(?:[\w.]++ ?=|(?:model|path|[a-z]++_\w++):)[^\n]*+")
_AROUND = 40
_ESCAPES_IN_A_WALL = 4


@dataclass(frozen=True)
class Mention:
    """`text` was found at `at`, and `why` it is taken for what it is, unless the report says so itself."""

    at: int
    text: str
    why: str = ""


def quoted_output(passages: list[Passage], prompt: Mention | None) -> QuotedReply | None:
    """The first candidate that has a fault, or else the first that the report calls an output."""
    called = None
    for at, text, is_called in islice(_candidates(passages), 4 * MOST_KEPT):
        if text.strip() and not (prompt and text == prompt.text):
            if text_findings(text := without_ellipsis(text)):
                return QuotedReply(at, "quoted output", text)
            called = called or (QuotedReply(at, "quoted output", text) if is_called else None)
    return called


def without_ellipsis(text: str) -> str:
    """People cut a broken reply short and mark the cut. After a healthy reply, the dots may be the model's."""
    cut = _ELLIPSIS.search(text, max(0, len(text) - 2 * _AROUND))
    shorter = text[: cut.start()] if cut else ""
    return shorter if shorter.strip() and not text_findings(text) and text_findings(shorter) else text


def stalled_text(passages: list[Passage]) -> QuotedReply | None:
    """A stalled reply is healthy once it is whole, so people file it under any heading, "Expected" too."""
    if any(STALLING.search(each.text) for each in passages if not each.set_off):
        for passage in passages:
            for line in () if passage.mixed else passage.lines:
                if line.count('\\"') >= _ESCAPES_IN_A_WALL and line.lstrip().startswith(("{", "[", '"')):
                    return QuotedReply(passage.at, "escaped JSON", line.strip())
    return None


def _candidates(passages: list[Passage]) -> Iterator[tuple[int, str, bool]]:
    yield from ((each.at, each.text, True) for each in _labelled(passages, "output"))
    for passage in passages:
        if NOT_WHAT_HAPPENED.search(passage.lead[-200:]):
            continue
        lines = passage.text.split("\n")
        if passage.set_off or passage.is_introduced:
            is_data = passage.text.lstrip().startswith(('{"', '["', "[{"))
            mostly_machine = not is_data and 2 * sum(map(is_of_a_machine, lines[:40])) >= len(lines[:40])
            if not (passage.mixed or mostly_machine or LABEL.search(passage.text)):
                cued = bool(ANSWERING.search(lead := passage.lead[-200:])) and not _speaks_of_asking(lead)
                # A wall of data after a colon is a quotation in any language.
                dense = passage.is_introduced and '\\"' in passage.text
                yield passage.at, passage.text, dense or (cued and passage.language in _TEXT_LANGUAGES)
        if not passage.set_off:
            for before, text, _ in _quotations(passage):
                yield passage.at, text, bool(ANSWERING.search(before[-16:])) and not ASKING.search(before[-16:])
        for line in lines:
            if run := _RUN.search(line):
                yield passage.at, run[0], False


def quoted_prompt(passages: list[Passage], has_an_error: bool) -> Mention | None:
    if labelled := next(_labelled(passages, "prompt"), None):
        return labelled
    for each in passages:
        lead = each.lead[-_AROUND:]
        plain = not each.mixed and each.language in _TEXT_LANGUAGES and not is_of_a_machine(each.text)
        if each.is_introduced and plain and _speaks_of_asking(lead):
            label = LABEL.fullmatch(lead)
            if each.set_off or not (label and AMBIGUOUS_LABEL.fullmatch(label["prompt"] or "")):
                return Mention(each.at, each.text, "the line before it speaks of asking")
    quoted = [(each.at, *found) for each in passages if not each.set_off for found in _quotations(each)]
    quoted = [each for each in quoted[:MOST_KEPT] if not text_findings(each[2])]
    for at, before, text, after in quoted:
        if _speaks_of_asking(before) or ASKING.search(after[:8]):
            return Mention(at, text, "the report quotes it where it speaks of asking")
    if len(quoted) == 1 and not ANSWERING.search(quoted[0][1]) and (has_an_error or quoted[0][2][-1] in "?？"):
        return Mention(quoted[0][0], quoted[0][2], "it is the one text that the report quotes")
    return None


def last_prompt_before(passages: list[Passage], at: int) -> Mention | None:
    """Where a report labels several prompts, the one that the output at `at` answers."""
    earlier = [each for each in islice(_labelled(passages, "prompt"), MOST_KEPT) if each.at < at]
    why = "the quoted output follows it. Earlier turns are left out"
    return replace(earlier[-1], why=why) if len(earlier) > 1 else None


def _speaks_of_asking(words: str) -> bool:
    """Of asking and answering, what is named last introduces what follows."""
    asking, answering = (max((each.end() for each in cue.finditer(words)), default=0) for cue in (ASKING, ANSWERING))
    return asking > answering


def _labelled(passages: list[Passage], kind: str) -> Iterator[Mention]:
    for passage in passages:
        text = passage.text
        labels = list(islice(LABEL.finditer(text), MOST_KEPT))
        is_a_dialogue = {"prompt", "output"} <= {label.lastgroup for label in labels}
        for label, following in pairwise([*labels, None]):
            if label and label[kind] and (is_a_dialogue or not AMBIGUOUS_LABEL.fullmatch(label[kind])):
                said = text[label.end() : following.start() if following else None].strip()
                if kind == "prompt" and not following and not passage.set_off:
                    said = said.partition("\n")[0]
                whole = QUOTATION.fullmatch(said)
                if said and not NOT_WHAT_HAPPENED.search("" if is_a_dialogue else passage.lead[-_AROUND:]):
                    yield Mention(passage.at + label.start(), whole[whole.lastindex or 0] if whole else said)


def _quotations(passage: Passage) -> Iterator[tuple[str, str, str]]:
    """Each with the words before and after it."""
    for line in passage.lines[:MOST_KEPT]:
        for found in () if is_of_a_machine(line) else islice(QUOTATION.finditer(line[:8_000]), 8):
            text = found[found.lastindex or 0]
            is_a_word = found[0][0] != "`" and text.isalpha()
            if is_a_word or not _NAME_LIKE.fullmatch(text):
                yield line[max(0, found.start() - _AROUND) : found.start()], text, line[found.end() :][:_AROUND]


def mentioned_model(text: str) -> Mention | None:
    text = _COMMENTED_OUT.sub(lambda comment: " " * len(comment[0]), text)
    named = (each for each in _MODEL.finditer(text) if not each[0].endswith((".py", ".yaml", ".json", ".sh")))
    return next((Mention(each.start(), each[0], "the report mentions it") for each in named), None)


def symptom(passages: list[Passage], output: str) -> str:
    said: list[str] = []
    for passage in passages:
        wished = passage.lead.startswith("#") and NOT_WHAT_HAPPENED.search(passage.lead[:_AROUND]) and said
        aside = passage.set_off or wished or OF_A_FORM.fullmatch(passage.heading)
        if aside or passage.text == output or sum(map(len, said)) > _SYMPTOM_LENGTH:
            continue
        for line in passage.lines[:MOST_KEPT]:
            words = " ".join(line[: 2 * _SYMPTOM_LENGTH].lstrip("#> ").split())
            is_a_caption = len(words.encode()) < 24 and words.endswith((":", "："))
            is_code = is_of_a_machine(line) or _COMMENTED_OUT.match(line.lstrip())
            if re.search(r"[^\W\d]{2}", words) and not (is_a_caption or is_code or LABEL.match(line)):
                # A colon introduces something that is not kept here.
                said.append(re.sub(" ?[:：]$", " …", words))
    text = " ".join(said)
    return shortened(text, _SYMPTOM_LENGTH)

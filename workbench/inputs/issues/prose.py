"""The reporter's own words: the symptom, and the prompt, output and model that they mention."""

import re
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import groupby, islice, pairwise

from workbench.analysis.plain_text import text_findings
from workbench.analysis.text_finding import characters_of
from workbench.inputs.issues import keywords as words
from workbench.inputs.issues.draft import MOST_KEPT, QuotedReply
from workbench.inputs.issues.faults import faults_in
from workbench.inputs.issues.judgements import Said, clauses
from workbench.inputs.issues.passages import Passage, is_of_a_machine
from workbench.text.display import shortened

_SYMPTOM_LENGTH = 500
_TEXT_LANGUAGES = ("", "text", "txt", "plaintext", "plain", "console", "json", "markdown", "md", "output", "none")
# Rules, progress bars and ellipses are made of the others.
_RUN = re.compile(r"([^\s\w=*#~`.\-─━═|+^█▉…。])\1{15,}+")
_OF_A_TERMINAL = (*_TEXT_LANGUAGES, "shell", "sh", "bash", "log")
_NAME_LIKE = re.compile(r"[\w./:=<>|@-]+(?:\(\))?|.*(?:Error|--\w|[a-z]_[a-z]|codec ).*", re.ASCII)
_SIZE = r"\d[bBmM](?![a-z])"
_OF_A_MODEL = rf"{_SIZE}|[Ii]nstruct|-[Cc]hat|GGUF|pt2|[A-Z][a-z]?[a-z]?\d|\d-[a-zA-Z]|-\d"
# Surest first: a Hub id, a GGUF file, a name in Ollama's library, and a name with a size in it.
_MODELS = (
    r"(?:(?<![\w./@-])|(?<=huggingface\.co/)|(?<=hf\.co/))(?![\w-]{0,40}\d[bB]\b)[A-Za-z0-9][\w-]{1,40}+/"
    rf"(?=[A-Za-z][\w.-]{{0,80}}?(?:{_OF_A_MODEL}))[\w.-]{{2,95}}\w"
    r"(?:/[\w./-]{1,200}\.gguf|(?![\w:-]|\.\w|/(?!tree|blob|\s)))",
    r"(?<![\w./:\\-])[\w./-]{1,200}\.gguf\b",
    rf"(?<![\w./:-])[a-z][a-z0-9.-]{{2,40}}+:(?:latest|[\w.-]{{0,20}}?{_SIZE}(?:[\w-]{{0,40}}\w)?)",
    rf"(?<![\w./:-])[A-Za-z][\w.]{{1,30}}+(?:-[\w.]{{1,20}}){{0,4}}?-[\d.x]{{0,5}}{_SIZE}(?:-[\w.]{{0,19}}\w){{0,5}}",
)
_ELLIPSIS = re.compile(r"\s?[(\[（]?(?:\.{3,6}|…{1,2})[)\]）]?(?: ?[(\[（][^()\[\]（）\n]{1,40}[)\]）])?\s*\Z")
_COMMENTED_OUT = re.compile(r"#[ \t]*+(?:[\w.]++ ?=|(?:model|path|[a-z]++_\w++):)[^\n]*+")
_AFTER_A_REPLY = re.compile(r"\n{1,4}\[ Prompt: [^\n]{0,80}\Z")
_WALL = re.compile(r"""\s*+[{\["](?:(?:.*?\\"){4}|.{0,80}?(?=\S{0,40}":)[!-~]{100})""")
_TITLE = re.compile(r"[#\s]{0,8}(?:\[[A-Za-z ]{1,20}(?:\]:?|:)|(?:Eval |Misc\. )?(?i:bug):|Title:) ?(.+)|# (.+)")
_CAPTION = re.compile(r"(?i)\W*(?:result|output|before|after|with|without|good|bad)\b.*:\W*")
_IN_A_SENTENCE = ("repetition-loop", "collapsed-distribution")
_AROUND, _NEAR = 40, 28
_MOST_PARAGRAPHS = 12


@dataclass(frozen=True)
class Mention:
    """`text` was found at `at`, and `why` it is taken for what it is, unless the report says so itself."""

    at: int
    text: str
    why: str = ""


def quoted_output(passages: list[Passage], prompt: Mention | None, offers_tools: bool) -> QuotedReply | None:
    """The first candidate that has a fault, or else the first that the report calls an output."""
    called = None
    for at, text, is_called in islice(_candidates(passages), 4 * MOST_KEPT):
        if text.strip() and not (prompt and text == prompt.text):
            reply = QuotedReply(at, "quoted output", without_ellipsis(_AFTER_A_REPLY.sub("", text)))
            if faults_in(reply, offers_tools):
                return reply
            called = called or (reply if is_called else None)
    return called


def without_ellipsis(text: str) -> str:
    """People cut a broken reply short and mark the cut. After a healthy reply, the dots may be the model's."""
    cut = _ELLIPSIS.search(text, max(0, len(text) - 2 * _AROUND))
    shorter = text[: cut.start()] if cut else ""
    ends = [characters_of(each)[1] for each in text_findings(shorter)] if shorter.strip(". \n") else []
    return shorter if max(ends, default=-1) >= len(shorter.rstrip()) else text


def stalled_text(passages: list[Passage]) -> QuotedReply | None:
    """A stalled reply is healthy once it is whole, so people file it under any heading, "Expected" too."""
    if any(words.STALLING.search(each.text) for each in passages if not each.set_off):
        for passage in passages:
            for line in () if passage.mixed else passage.lines:
                if _WALL.match(line[:400]):
                    return QuotedReply(passage.at, "escaped JSON", line.strip())
    return None


def _candidates(passages: list[Passage]) -> Iterator[tuple[int, str, bool]]:
    """Each with its place, and whether the report calls it an output."""
    yield from ((each.at, each.text, not each.why) for each in _labelled(passages, "output"))
    for index, passage in enumerate(passages):
        lead, lines = passage.lead[-200:], passage.lines
        if (passage.set_off or passage.is_introduced or passage.heading) and _judged(lead):
            continue
        is_data = passage.text.lstrip().startswith(('{"', '["', "[{"))
        of_a_machine = not is_data and 2 * sum(map(is_of_a_machine, lines[:40])) >= len(lines[:40])
        if passage.set_off and (passage.mixed or of_a_machine or words.OF_THE_SET_UP.search(lead)):
            for is_log, run in groupby(lines, is_of_a_machine) if passage.language in _OF_A_TERMINAL else ():
                yield passage.at, "" if is_log or "template" in lead.lower() else "\n".join(run).strip(), False
        elif (passage.set_off or passage.is_introduced) and not (of_a_machine or words.LABEL.search(passage.text)):
            cued = bool(words.ANSWERING.search(lead)) and not _speaks_of_asking(lead) and _may_be_a_reply(passage)
            # A wall of data after a colon is a quotation in any language.
            dense = passage.is_introduced and '\\"' in passage.text
            yield from () if passage.set_off else _paragraphs(passages[index : index + _MOST_PARAGRAPHS])
            is_called = dense or (cued and passage.language in _TEXT_LANGUAGES)
            yield passage.at, textwrap.dedent(passage.text), is_called and not words.OF_THE_SET_UP.search(lead)
        if not passage.set_off:
            yield from ((passage.at, *each) for each in _in_sentences(passage, alone=len(passages) == 1))
        yield from ((passage.at, run[0], False) for run in map(_RUN.search, lines) if run)


def _judged(lead: str) -> bool:
    """Whether it introduces what was expected, or what works."""
    meanings = [meaning for _, meaning in clauses(re.split(r"[.。!?] ", lead.rstrip("*:： "))[-1]) if meaning]
    return (
        bool(meanings)
        and meanings[-1] is not Said.FAILS
        and not re.search(r"(?i)\b(?:but|actual|instead)\b|但|实际", lead)
    )


def _may_be_a_reply(passage: Passage) -> bool:
    """Not the reporter's list, another caption, or a block that holds several runs."""
    if passage.set_off:
        return sum(bool(_CAPTION.fullmatch(line[:80])) for line in passage.lines) < 2
    return not re.match(r"\s*(?:1\.|[-*]) ", passage.text) and not passage.text.endswith((":", "："))


def _paragraphs(passages: list[Passage]) -> Iterator[tuple[int, str, bool]]:
    """Outside a fence nothing marks where a reply ends, so the paragraphs that go on repeating belong to it."""
    texts = [each.text for each in passages if not each.set_off]
    repeats = [index for index, text in enumerate(texts) if any(each.startswith(text) for each in texts[:index])]
    if repeats:
        yield passages[0].at, "\n\n".join(texts[: repeats[-1] + 1]), False


def _in_sentences(passage: Passage, alone: bool) -> Iterator[tuple[str, bool]]:
    for before, text, _ in _quotations(passage):
        if not _judged(before):
            yield text, bool(words.ANSWERING.search(before[-16:])) and not words.ASKING.search(before[-16:])
    if alone and not words.OF_GENERATION.search(passage.text[:80]):
        yield passage.text, False
    for line in passage.lines[:MOST_KEPT]:
        for found in () if is_of_a_machine(line) else text_findings(line):
            yield line[slice(*characters_of(found))] if found.code in _IN_A_SENTENCE else "", False


def wished_for(passages: list[Passage]) -> str:
    """What the report says that it expected."""
    headed = (
        each.text
        for each in passages
        if (label := words.LABEL.match(each.lead.strip("#*: ") + ":"))
        and label["wish"]
        and label.end() > len(each.lead.strip("#*: "))
    )
    return next((each.text for each in _labelled(passages, "wish")), None) or next(headed, "")


def quoted_prompt(passages: list[Passage], has_an_error: bool) -> Mention | None:
    if labelled := next((each for each in _labelled(passages, "prompt") if not each.why), None):
        return labelled
    for each in passages:
        lead = each.lead[-_AROUND:]
        plain = not each.mixed and each.language in _TEXT_LANGUAGES and not is_of_a_machine(each.text)
        if each.is_introduced and plain and _speaks_of_asking(lead):
            label = words.LABEL.fullmatch(lead)
            if each.set_off or not (label and words.AMBIGUOUS_LABEL.fullmatch(label["prompt"] or "")):
                return Mention(each.at, each.text, "the line before it speaks of asking")
    quoted = [(each.at, *found) for each in passages if not each.set_off for found in _quotations(each)]
    quoted = [each for each in quoted[:MOST_KEPT] if not text_findings(each[2])]
    for at, before, text, after in quoted:
        if _speaks_of_asking(before[-_NEAR:]) or words.ASKING.search(after[:8]):
            return Mention(at, text, "the report quotes it where it speaks of asking")
    if len(quoted) == 1 and not words.ANSWERING.search(quoted[0][1]) and (has_an_error or quoted[0][2][-1] in "?？"):
        return Mention(quoted[0][0], quoted[0][2], "it is the one text that the report quotes")
    return None


def last_prompt_before(passages: list[Passage], at: int) -> Mention | None:
    """Where a report labels several prompts, the one that the output at `at` answers."""
    earlier = [each for each in islice(_labelled(passages, "prompt"), MOST_KEPT) if each.at < at]
    why = "the quoted output follows it. Earlier turns are left out"
    return replace(earlier[-1], why=why) if len(earlier) > 1 else None


def _speaks_of_asking(lead: str) -> bool:
    """Of asking and answering, what is named last introduces what follows."""
    asking, answering = (
        max((each.end() for each in cue.finditer(lead)), default=0) for cue in (words.ASKING, words.ANSWERING)
    )
    return asking > answering


def _labelled(passages: list[Passage], kind: str) -> Iterator[Mention]:
    for passage in passages:
        text = passage.text
        labels = list(islice(words.LABEL.finditer(text), MOST_KEPT))
        is_a_dialogue = {"prompt", "output"} <= {label.lastgroup for label in labels}
        for label, following in pairwise([*labels, None]):
            if not (label and label[kind]):
                continue
            said = text[label.end() : following.start() if following else None].strip()
            if kind != "output" and not following and not passage.set_off:
                said = said.partition("\n")[0]
            whole = words.QUOTATION.fullmatch(said) if kind != "wish" else None
            is_sure = is_a_dialogue or not words.AMBIGUOUS_LABEL.fullmatch(label[kind]) or (kind == "output" and whole)
            is_sure = is_sure or (label[kind].lower() == "actual" and not words.DESCRIBING.search(said))
            lead = "" if is_a_dialogue or kind == "wish" or "actual" in label[0].lower() else passage.lead[-_AROUND:]
            wished = kind == "output" and (passage.set_off or passage.is_introduced) and _judged(passage.lead[-200:])
            if (
                said
                and (is_sure or kind == "output")
                and not (words.WISHING.search(lead) or (wished and passage.set_off))
            ):
                doubt = "" if is_sure and not words.OF_THE_SET_UP.search(lead) else "its label may mean something else"
                yield Mention(passage.at + label.start(), whole[whole.lastindex or 0] if whole else said, doubt)


def _quotations(passage: Passage) -> Iterator[tuple[str, str, str]]:
    """Each with the words before and after it."""
    for line in passage.lines[:MOST_KEPT]:
        for found in () if is_of_a_machine(line) else islice(words.QUOTATION.finditer(line[:8_000]), 8):
            text = found[found.lastindex or 0]
            is_a_word = found[0][0] != "`" and text.isalpha()
            if is_a_word or not _NAME_LIKE.fullmatch(text):
                yield line[max(0, found.start() - _AROUND) : found.start()], text, line[found.end() :][:_AROUND]


def mentioned_model(text: str) -> Mention | None:
    """A Hub id, or failing that a GGUF file or a name in Ollama's library."""
    text = _COMMENTED_OUT.sub(lambda comment: " " * len(comment[0]), text)
    text = re.sub(r"(?i)(?<=gguf)/(?:blob|resolve)/main(?=/)", "", text)
    found = (each for pattern in _MODELS for each in islice(re.finditer(pattern, text, re.ASCII), MOST_KEPT))
    named = (each for each in found if not each[0].endswith((".py", ".yaml", ".json", ".sh", ".jinja")))
    return next((Mention(each.start(), each[0], "the report mentions it") for each in named), None)


def prose_lines(passages: list[Passage]) -> list[str]:
    lines = (line for each in passages if not each.set_off for line in each.lines)
    return list(islice((line for line in lines if _TITLE.match(line) or not is_of_a_machine(line)), 4 * MOST_KEPT))


def symptom(passages: list[Passage], output: str) -> str:
    said: list[str] = []
    for passage in passages:
        wished = (
            passage.lead.startswith("#")
            and (words.WISHING.search(passage.lead) or words.OF_THE_SET_UP.search(passage.lead.replace("eproduc", "")))
            and said
        )
        aside = passage.set_off or wished or words.OF_A_FORM.fullmatch(passage.heading)
        if aside or (output and passage.text.strip() in output) or sum(map(len, said)) > _SYMPTOM_LENGTH:
            continue
        for line in passage.lines[:MOST_KEPT]:
            if not said and (title := _TITLE.match(line)):
                said.append(title[title.lastindex or 0].strip())
                continue
            text = " ".join(line[: 2 * _SYMPTOM_LENGTH].lstrip("#> ").split())
            is_a_caption = len(text.encode()) < 24 and text.endswith((":", "："))
            is_code = is_of_a_machine(line) or _COMMENTED_OUT.match(line.lstrip())
            if re.search(r"[^\W\d]{2}", text) and not (is_a_caption or is_code or words.LABEL.match(line)):
                # A colon introduces something that is not kept here.
                said.append(re.sub(" ?[:：]$", " …", text))
    ended = [f"{each}." if each[-1:].isalnum() else each for each in said[:-1]]
    return shortened(" ".join([*ended, *said[-1:]]), _SYMPTOM_LENGTH)

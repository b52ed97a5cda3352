"""Where a report's prose and blocks hold what the model wrote."""

import re
from collections.abc import Iterator
from enum import Enum, auto
from itertools import groupby, islice, zip_longest

from workbench.analysis.catalogue import COLLAPSED_DISTRIBUTION, REPETITION_LOOP
from workbench.analysis.lingering import repeated_share
from workbench.analysis.markers import SPECIAL_TOKEN
from workbench.analysis.plain_text import text_findings
from workbench.analysis.text_finding import characters_of
from workbench.inputs.issues import keywords as words
from workbench.inputs.issues import prose
from workbench.inputs.issues.captions import side_by_side
from workbench.inputs.issues.draft import MOST_KEPT
from workbench.inputs.issues.judgements import Said, clauses, said
from workbench.inputs.issues.passages import BEFORE_GENERATING, Passage, is_of_a_log, is_of_a_machine

# Rules, progress bars, ellipses and placeholders are made of the other characters.
_RUN = re.compile(
    r"([^\s\w=*#~`.\-─━═|+^█▉…。]|[A-EG-WYZ1-8])\1{15,}+|(<unk>|<pad>|<unused\d+>|\[PAD\])(?> ?\2){2,}|\ufffd{3,}"
    r"""|(?<![a-z])(?![xa-f])(?!(.)\3)([a-z]{2,4}?)\4{7,}+|(?<=[是出]["“])[!！]{3,}(?=["”])"""
)
_SHORT_RUN = re.compile(
    r"(?i:output|print|produc|generat|repl[yi]|respon|answer|return|endless|输出)[^.,`\"“\n]{0,40}?[ (（:：]"
    r"(?P<run>([!#@?A-EG-WYZ])\2{5,}+)(?![a-z])"
)
# A speaker's name, or the reporter's words, before a reply on the same line.
_LEAD_IN = re.compile(r'(?:\S{1,20}?|.{0,120}?(?i:output|repl[yi]|respon|answer|输出|回答).{0,40}?)(?:: |：)[ `"“]*')
_COMPLAINS = re.compile(
    r"(?i)\b(?:outputs?|inference|repl(?:y|ies)|respon(?:ses?|ds)|generat(?:es|ion)|prints)\b"
    r"|\b(?:is|are|gets?) (?:always|only|just) $"
)
_A_BAD_REPLY = re.compile(r"(?i)(?:wrong|bad|incorrect|broken|garb\w+) (?:answer|output|response|repl)\w*\W*$")
# Its name is the last thing before a colon.
_LABELS_A_REPLY = re.compile(
    r"(?i)(?:^\W*[\w. ]{0,24}(?:output|result|response|answer)s?|(?:like|such as) this"
    r"|\b(?:reply|response|answer|output) is)\W{0,3}[:：]\W*$"
)
# A program "says" its errors too, so that word must follow the quoted question.
_ANSWERS = re.compile(
    r"""(?i)(?:["”],? it (?:\w+ly )?says|\b(?:it|model) (?:\w+ly )?(?:answers|replies)(?: with)?|回答是?"""
    r"""|\bcontent (?:field (?:is|was)|comes back as))\W{0,2}$"""
)
# A form's field, or a sentence that runs on into the next paragraph.
_BEFORE_A_BARE_REPLY = re.compile(
    r"(?i)^[#* ]+(?:current|actual|observed)(?: behav|\W*$)|\b(?:it|model) (?:just )?(?:says|replies|answers) *$"
)
_SPEAKS_OF_THE_OUTPUT = re.compile(
    r"(?i)\bthe (?:model's |generated )?(?:output|reply|response)s? (?:includes?|contains?|has|shows?|is|are|ends?)\b"
)
_SHOWS_AN_EXAMPLE = re.compile(r"(?i).{0,40}(?:(?:example|sample) (?:output|repl|respon)|输出示例).{0,40}[:：]")
_FOR_EXAMPLE = re.compile(r"(?i)\W*(?:(?:for|an|some|here (?:is an|are some)) )?(?:examples?|e\.g\.|例如|比如)\W*")
_CAPTION = re.compile(r"(?i)\W*(?:result|output|before|after|with|without|good|bad)\b.*:\W*")
# A list of tools, or what a server says about a reply.
_OF_THE_API = re.compile(
    r"""(?s)\A\W*type["']: ["']function.*["']description["']:|["'](?:choices|prompt_tokens)["']:"""
)
_OF_A_TEMPLATE = re.compile(r"""\s*+(?:\{[{%]|\w+ ?= ?f?["']{3})""")
_PRINTS_A_QUOTATION = re.compile(r'(?:prints|gives|returns|says) ["“`]')
_OF_A_NOTICE = re.compile(r"(?i)\w_\w|`|deprecat|parameters|weights|checkpoint|tokenizer|device|config|\b[cg]pu|cuda")
_CRASHED = re.compile(r"(?i)error|traceback|exception|fail|abort|killed|\bfault")
_REPEATS = (REPETITION_LOOP.code, COLLAPSED_DISTRIBUTION.code)
_REPETITIVE = 0.25
_SHELLS = ("shell", "sh", "bash", "log")
# The last thing that llama.cpp logs before it writes.
_BEFORE_A_REPLY = re.compile(
    r"generate: n_ctx|sampling parameters:|image decoded |encode_image_with_clip: image encoded"
)
_OF_REPLIES = re.compile(r"(?i)\b(?:prompts?|repl(?:y|ies)|answers?|responses?|(?:the|model) outputs?)\b|回答|输出")
# A script is started, vLLM's progress bar is full, or transformers has warned.
_BEFORE_AN_OUTPUT = re.compile(
    rf".{{0,80}}[$#%] python3? \S+\.py\s*$|Processed prompts: 100%|{BEFORE_GENERATING.pattern}"
)
_NAMES_A_FAULT = re.compile("|".join(words.SYMPTOMS[each] for each in ("collapse", "garbage", "loop")), re.IGNORECASE)
_ENDS_IN_A_FAULT = re.compile(
    rf"(?i)(?:{_NAMES_A_FAULT.pattern})\w*(?:(?: \w+)?,? ?(?:like(?: this)?|such as))?[:：]\W*$"
)


class Evidence(Enum):
    """Why a text may be the output."""

    # The report calls it one, so it needs no fault.
    CALLED = auto()
    # It stands apart, so any fault will do.
    SET_APART = auto()
    # It is a piece of a log or a sentence, so it needs a fault that only a model makes.
    SCRAP = auto()


Candidate = tuple[int, str, Evidence]


def candidates(passages: list[Passage], echoed: list[str]) -> Iterator[Candidate]:
    """`echoed` holds the prompts of runs that write them before the reply."""
    for each in prose.labelled(passages, "output"):
        text = "\n".join(next((run for is_log, run in _runs(each.text.split("\n"))[:1] if not is_log), []))
        yield each.at, text, Evidence.SET_APART if each.why else Evidence.CALLED
    names_a_fault = any(_NAMES_A_FAULT.search(each.text) for each in passages if not each.set_off)
    is_of_replies = names_a_fault or any(_OF_REPLIES.search(each.text) for each in passages if not each.set_off)
    suspect = (each for each in side_by_side(passages) if not prose.is_of_what_works(each.lead))
    yield from ((each.at, each.text, Evidence.CALLED) for each in suspect)
    yield from _examples_of_a_fault(passages)
    for passage, after in zip_longest(passages, passages[1:]):
        lead, at, is_a_block = passage.lead[-200:], passage.at, passage.set_off or passage.is_introduced
        is_a_prompt = passage.is_introduced and prose.speaks_of_asking(lead[-16:])
        if ((is_a_block or passage.heading) and prose.is_of_what_works(lead)) or is_a_prompt:
            continue
        if _OF_THE_API.search(passage.text[:400]) or _OF_A_TEMPLATE.match(passage.text):
            continue
        caption, _, rest = passage.text.partition("\n")
        # A comment may judge the rest of its block.
        judged = passage.set_off and caption.startswith("# ") and not rest.startswith("#") and said(caption)
        if judged and not is_of_a_machine(rest):
            yield from [(at, rest, Evidence.CALLED)] * (judged is Said.FAILS and not is_of_a_log(rest))
        elif passage.set_off and _SHOWS_AN_EXAMPLE.fullmatch(caption) and not (said(caption) or is_of_a_log(rest)):
            yield at, rest.strip(), Evidence.SET_APART
        elif words.ANSWERING.search(lead[-40:]) and _is_an_echo(passage, echoed):
            yield at, passage.text, Evidence.CALLED
        elif passage.follows_a_run and (printed := _printed_by_a_run(passage)):
            is_praised = after and next(clauses(after.lines[0]))[1] in (Said.WORKS, Said.WISHED)
            yield at, printed, Evidence.CALLED if is_of_replies and not is_praised else Evidence.SET_APART
        elif is_a_block and (evidence := _as_a_whole(passage, is_of_replies)):
            whole = re.sub(r"\A[-*] (?=`.*`\Z)", "", passage.text.lstrip())
            yield at, whole.strip("" if "\n```" in whole else "`“”"), evidence
        elif passage.language in (*prose.TEXT_LANGUAGES, *_SHELLS):
            yield from _in_a_log(passage)
        is_bare = not (is_a_block or "`" in passage.text or words.DESCRIBING.search(passage.text))
        if is_bare and _BEFORE_A_BARE_REPLY.search(lead):
            is_called = (
                passage.text.startswith("    ") if passage.heading else re.search(r"(?i)\bI (?:ask|say|type)", lead)
            )
            yield at, passage.text, Evidence.CALLED if is_called else Evidence.SET_APART
        if not passage.set_off:
            yield from _in_sentences(passage, len(passages) == 1, names_a_fault)
        # A log may underline a warning with "!".
        if names_a_fault or not passage.set_off:
            evidence = Evidence.CALLED if names_a_fault else Evidence.SCRAP
            runs = filter(None, (_RUN.search(line) or _SHORT_RUN.search(line) for line in passage.lines))
            yield from ((at, _with_its_reply(run, passage), evidence) for run in runs)


def _examples_of_a_fault(passages: list[Passage]) -> Iterator[Candidate]:
    """After "The output is garbage. For example:", which may be two paragraphs."""
    for number, block in enumerate(passages):
        before = " ".join(each.text for each in passages[max(number - 2, 0) : number] if not each.set_off)
        *_, complaint, lead = "", "", *re.split(r"(?<=[.。!])\s+", before[-400:].strip())
        is_fenced = block.set_off and block.language in prose.TEXT_LANGUAGES and not block.mixed
        quotation = re.match(r'["“]([^"“”]+)["”] *(?:\n|$)', block.text)
        text = block.text if is_fenced else quotation[1].strip() if quotation else ""
        is_a_reply = _reads_like_a_reply(text) and not (any(map(is_of_a_log, block.lines)) or words.LABEL.search(text))
        is_of_a_fault = _NAMES_A_FAULT.search(complaint) and words.OF_A_REPLY.search(complaint)
        if is_a_reply and is_of_a_fault and _FOR_EXAMPLE.fullmatch(lead):
            yield block.at, text, Evidence.CALLED


def _printed_by_a_run(block: Passage) -> str | None:
    """What it ends with, after any warnings. A run that crashed has printed no reply."""
    is_log, lines = _runs(block.lines)[-1]
    text = "\n".join(lines).strip()
    if is_log or block.mixed or block.language not in prose.TEXT_LANGUAGES or _CRASHED.search(block.text):
        return None
    # A question is what was typed.
    is_words = _reads_like_a_reply(text) and not (_OF_A_NOTICE.search(text) or (len(lines) == 1 and text[-1] in "?？"))
    is_words &= not (any(map(is_of_a_machine, lines[:40])) or words.LABEL.search(text))
    return text if is_words or words.PRINTED.fullmatch(text) else None


def _is_an_echo(passage: Passage, prompts: list[str]) -> bool:
    text = passage.text
    return not passage.mixed and any(each and text.startswith(each) and text[len(each) :].strip() for each in prompts)


def _with_its_reply(run: re.Match[str], passage: Passage) -> str:
    """A run that is one word of the reporter's own sentence is all of the reply that is quoted."""
    line, (start, end) = run.string, run.span(run.lastgroup or 0)
    is_a_word = line[start - 1 : start] == " " and re.match(r"[,.]? [a-z]+ ", line[end:])
    return line[start:end] if is_a_word and not passage.set_off else _around(line, start, end)


def _ends_a_complaint(line: str, start: int) -> bool:
    """The run is the last word of the reporter's own sentence about the output."""
    sentence = line[:start].rpartition(". ")[2]
    return sentence.endswith(" ") and bool(_COMPLAINS.search(sentence)) and not _LEAD_IN.match(line[:start])


def _around(line: str, start: int, end: int) -> str:
    """The whole reply that has a fault there: the line, less the words that the reporter or a log has on it."""
    is_quoted = line[start - 1 : start] + line[end : end + 1] in ("''", '""', "``", "“”")
    if (
        is_quoted
        or _ends_a_complaint(line, start)
        or is_of_a_log(line)
        or (start < 120 and words.ANSWERING.search(line[:start]) and not _LEAD_IN.match(line[:start]))
    ):
        return line[start:end]
    lead, is_commented = _LEAD_IN.match(line[:start]), re.match(r"""["'`”，]| \(""", line[end:])
    lead = lead or words.LABEL.match(line[:start])
    return line[lead.end() if lead else 0 : end if is_commented else None].strip(' `"“”')


def _reads_like_a_reply(text: str) -> bool:
    return (text.count(" ") > 2 or not text.isascii()) and not is_of_a_machine(text)


def _runs(lines: list[str]) -> list[tuple[bool, list[str]]]:
    """Each after whether it is surely no reply."""
    runs = groupby(lines, lambda line: is_of_a_log(line) or bool((own := words.LABEL.match(line)) and own["prompt"]))
    return [(is_log, list(run)) for is_log, run in runs]


def _as_a_whole(block: Passage, is_of_replies: bool) -> Evidence | None:
    """`None` for one that is partly a log, a command or a dialogue, or is the reporter's code."""
    lead, text, lines = block.lead[-200:], block.text, block.lines[:40]
    is_data = re.match(r"""\s*+[{\[]\s*+["'{]""", text)
    is_a_log = is_of_a_log(lines[0]) or sum(map(is_of_a_log, lines)) > len(lines) // (2 if is_data else 8)
    # A reply in Markdown may hold code and tables.
    if "\n```" in text and words.ANSWERING.search(lead[-40:]) and not (block.mixed or is_of_a_log(lines[0])):
        return Evidence.CALLED
    is_a_caption = (not block.set_off or len(lines) == 1) and text.rstrip("* ").endswith((":", "："))
    is_of_the_set_up = words.OF_THE_SET_UP.search(lead) and not _A_BAD_REPLY.search(lead[-32:])
    if block.mixed or is_a_log or is_a_caption or is_of_the_set_up or words.LABEL.search(text):
        return None
    # The reporter's own sentences may name a broken character or a marker.
    if not (block.set_off or words.QUOTATION.fullmatch(text)) and _SPEAKS_OF_THE_OUTPUT.search(text[:200]):
        return None
    is_code = not is_data and 5 * sum(map(is_of_a_machine, lines)) >= len(lines)
    if not is_data and block.language not in (*prose.TEXT_LANGUAGES, *_SHELLS):
        return None
    # Outside a block, a colon as often introduces a description.
    shows_a_fault = _NAMES_A_FAULT.search(lead[-40:]) and not words.DESCRIBING.search(text)
    label = words.LABEL.fullmatch(lead)
    is_labelled = not words.AMBIGUOUS_LABEL.fullmatch(label["output"] or "a") if label else _LABELS_A_REPLY.search(lead)
    is_marked = block.set_off or words.QUOTATION.fullmatch(text) or shows_a_fault
    is_marked = is_marked or (is_labelled and (SPECIAL_TOKEN.match(text) or not words.DESCRIBING.search(text[:80])))
    is_marked = is_marked or (_ANSWERS.search(lead) and words.ASKING.search(lead) and not words.DESCRIBING.search(text))
    holds_several = sum(bool(_CAPTION.fullmatch(line[:80])) for line in lines) > 1
    # A short caption, such as a device's name, goes with the words before it.
    *_, earlier, last = block.section, *re.split(r"[.。] ", lead.strip("._ "))
    cue = f"{earlier} {last}" if 0 < len(last) < 16 else last
    # Some forms have only a field for what was expected, and people put both outputs in it.
    is_wished = said(block.section) is Said.WISHED and not (said(lead) is Said.FAILS or words.INSTEAD.search(lead))
    # People also "get" errors, files and figures.
    is_of_a_reply = words.OF_A_REPLY.search(cue) or is_of_replies or label or said(lead) is Said.FAILS
    is_cued = words.ANSWERING.search(cue) and is_of_a_reply and is_marked and not (holds_several or is_wished)
    # "It fails with repetitions:" introduces them, with no word for a reply.
    is_cued = is_cued or (_ENDS_IN_A_FAULT.search(lead[-60:]) and repeated_share(text[:2_000].split(), 0) > _REPETITIVE)
    if is_code and not (is_cued and (_A_BAD_REPLY.search(lead) or words.PRINTED.fullmatch(text))):
        return Evidence.SET_APART if is_cued else Evidence.SCRAP
    # A wall of data after a colon is a quotation in any language.
    return Evidence.CALLED if is_cued or (block.is_introduced and '\\"' in text) else Evidence.SET_APART


def _in_a_log(passage: Passage) -> Iterator[Candidate]:
    before, is_cued = passage.lead, words.OF_A_REPLY.search(passage.lead[-16:])
    for is_log, lines in _runs(passage.lines):
        is_next = _BEFORE_A_REPLY.match(before) or (is_cued and _BEFORE_AN_OUTPUT.match(before))
        if not is_log and (is_next or passage.set_off):
            yield passage.at, "\n".join(lines).strip(), Evidence.CALLED if is_next else Evidence.SCRAP
        before = lines[-1]


def _in_sentences(passage: Passage, alone: bool, names_a_fault: bool) -> Iterator[Candidate]:
    for before, text, after in prose.quotations(passage):
        # A word or two in quotation marks is as often the name of a field.
        is_blamed = prose.STUTTER.search(text) or (names_a_fault and _reads_like_a_reply(text))
        near = re.sub(r"(?: \w+){0,2} (?:like|such as)(?: this)?\W*$", "", before)[-24:]
        is_of_a_reply = (
            words.OF_A_REPLY.search(near) or prose.STUTTER.search(text) or _NAMES_A_FAULT.search(passage.text)
        )
        is_cued = words.ANSWERING.search(near) and is_of_a_reply and not prose.speaks_of_asking(before)
        is_an_answer = (
            _ANSWERS.search(before)
            and ("content" in before or words.ASKING.search(passage.text))
            and _reads_like_a_reply(text)
        )
        is_called = ((is_cued and is_blamed) or is_an_answer) and not prose.is_of_what_works(after)
        if not prose.is_of_what_works(before) and not is_of_a_log(text):
            yield passage.at, text, Evidence.CALLED if is_called else Evidence.SCRAP
    if alone and not (words.OF_GENERATION.search(passage.text[:80]) or _PRINTS_A_QUOTATION.search(passage.text[:80])):
        yield passage.at, passage.text, Evidence.SET_APART
    for line in islice((each for each in passage.lines if not is_of_a_machine(each)), MOST_KEPT):
        loops = (each for each in text_findings(line) if each.code in _REPEATS)
        yield from ((passage.at, _around(line, *characters_of(each)), Evidence.SCRAP) for each in loops)

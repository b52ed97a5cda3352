"""The replies that a report quotes: where prose holds one, what is wrong with each, and which the report is about."""

import re
import textwrap
from collections.abc import Iterator
from itertools import groupby, islice

from workbench.analysis.catalogue import COLLAPSED_DISTRIBUTION, REASONING_LEAKED, REPETITION_LOOP, TOOL_CALL_UNPARSED
from workbench.analysis.plain_text import text_findings
from workbench.analysis.text_finding import characters_of, in_text, quotation
from workbench.chat.reasoning import find_thinking
from workbench.chat.tool_calls import find_calls
from workbench.inputs.issues import keywords as words
from workbench.inputs.issues import prose
from workbench.inputs.issues.draft import MOST_KEPT, LaneDraft, ParseState, QuotedReply
from workbench.inputs.issues.judgements import Said, said_before
from workbench.inputs.issues.passages import Passage, is_of_a_machine
from workbench.inputs.issues.paste import Paste
from workbench.inputs.issues.reference import engines_in, judged_engines
from workbench.schema.trace import Finding
from workbench.text.display import one_line

# A terminal that shows special tokens shows the reply's own header too.
_HEADER = re.compile(r"\A\s*(?:<\|im_start\|>|<\|start_header_id\|>|<start_of_turn>)(?=assistant|model)")
_SPEAKS_OF_TOOLS = re.compile(r"""(?i)tool.?call|["']tools["']|\btools=|工具调用""")
# Rules, progress bars and ellipses are made of the others.
_RUN = re.compile(r"([^\s\w=*#~`.\-─━═|+^█▉…。])\1{15,}+")
_ELLIPSIS = re.compile(r"\s?[(\[（]?(?:\.{3,12}|…{1,2})[)\]）]?(?: ?[(\[（][^()\[\]（）\n]{1,40}[)\]）])?\s*\Z")
_AFTER_A_REPLY = re.compile(r"\n{1,4}\[ Prompt: [^\n]{0,80}\Z")
_WALL = re.compile(r"""\s*+[{\["](?:(?:.*?\\"){4}|.{0,80}?(?=\S{0,40}":)[!-~]{100})""")
_CAPTION = re.compile(r"(?i)\W*(?:result|output|before|after|with|without|good|bad)\b.*:\W*")
_IN_A_SENTENCE = (REPETITION_LOOP.code, COLLAPSED_DISTRIBUTION.code)
_OF_A_TERMINAL = (*prose.TEXT_LANGUAGES, "shell", "sh", "bash", "log")


def _faults_in(reply: QuotedReply, offers_tools: bool = False) -> list[Finding]:
    text = reply.text
    found = text_findings(_HEADER.sub(lambda header: " " * len(header[0]), text), cut_off=reply.cut_off)
    if not found and reply.source == "quoted output":
        # People stop copying a loop at the end of a sentence, where a whole reply would have ended by itself.
        found = [each for each in text_findings(text.rstrip().rstrip(".!?。！？")) if each.code == REPETITION_LOOP.code]
    for written in find_calls(text)[:1] if offers_tools and not reply.calls_a_tool else ():
        name = f" to {quotation(written.call.name)}" if written.call else ""
        message = f"A call{name} is left in the text. It is in {written.format.name}'s format."
        found.append(in_text(TOOL_CALL_UNPARSED, written.span, message, "tool call in the text"))
    if reply.source == "server's answer" and not found and (thinking := find_thinking(text)):
        message = "The answer begins with the model's reasoning."
        found.append(in_text(REASONING_LEAKED, range(thinking.end), message, "reasoning in the answer"))
    return found


def check_replies(passages: list[Passage], paste: Paste, draft: ParseState) -> None:
    """Leaves them in the state with their faults: the worst first, and failing that the last."""
    offers_tools, replies = bool(_SPEAKS_OF_TOOLS.search(paste.text)), []
    for reply in draft.replies:
        where = f"The {reply.source} at line {paste.line_at(reply.at)}"
        if reply.calls_a_tool and not reply.text.strip():
            draft.ignored.append(f"{where}: it only calls a tool, and has no text to check.")
        elif said_before(paste, reply.at) is Said.WISHED and not _faults_in(reply):
            draft.ignored.append(f"{where}: it is what was expected.")
        else:
            replies.append(reply)
    good = {*judged_engines(prose.prose_lines(passages))[0]}
    suspect = [each for each in passages if not (each.is_introduced and set() < {*engines_in(each.lead[-80:])} <= good)]
    output = _quoted_output(suspect, offers_tools) or _stalled_text(passages)
    # Beside a server's own answers, prose adds an output only if it shows a fault that they do not.
    if output and (not replies or (_faults_in(output, offers_tools) and not any(map(_faults_in, replies)))):
        replies.append(output)
    # A script's `decode` puts the prompt first.
    echoes = [each.settings.get("prompt") for each in draft.setups if each.source.endswith("script")]
    for reply in replies:
        echo = next((each for each in echoes if isinstance(each, str) and reply.text[:-1].startswith(each)), "")
        # A finding quotes part of its text, and part of a key could no longer be recognised.
        reply.text = paste.redactor.masked(_without_ellipsis(reply.text.removeprefix(echo)))
        reply.faults = _faults_in(reply, offers_tools)
        if reply is output:
            where = f'"{one_line(reply.text[:200], 40)}", at line {paste.line_at(reply.at)},'
            draft.assumed.append(f"{where} is taken for the broken reply, from its fault or the words around it.")
    draft.replies = sorted(replies, key=lambda each: (not each.faults, 0 if each.faults else -each.at))
    if sum(reply.source == "prediction" for reply in replies) > 1:
        draft.ignored.append("A lane asks one prediction's prompt. `workbench scan` reads a whole file of them.")


def broken_reply(setups: list[LaneDraft], paste: Paste, draft: ParseState) -> QuotedReply | None:
    """It also gives each set-up the worst reply that follows it. One that is said to work has no broken reply."""
    broken = None
    for reply in draft.replies:
        is_broken = bool(reply.faults) or reply.source == "quoted output"
        askers = [each for each in setups if not (is_broken and each.works)] or setups
        asker = next((each for each in reversed(askers) if each.at <= reply.at), askers[0])
        asker.output = reply.text if asker.output is None else asker.output
        if is_broken or not (asker.works or said_before(paste, reply.at, asker.at) is Said.WORKS):
            broken = broken or reply
    if broken and not broken.faults and broken.source not in ("quoted output", "escaped JSON"):
        where = f"The {broken.source} at line {paste.line_at(broken.at)}"
        draft.assumed.append(f"{where} is taken for the broken reply, though it shows no fault.")
    return broken


def _without_ellipsis(text: str) -> str:
    """People cut a broken reply short and mark the cut. After a healthy reply, the dots may be the model's."""
    cut = _ELLIPSIS.search(text, max(0, len(text) - 80))
    shorter = text[: cut.start()] if cut else ""
    ends = [characters_of(each)[1] for each in text_findings(shorter)] if shorter.strip(". \n") else []
    return shorter if max(ends, default=-1) >= len(shorter.rstrip()) else text


def _stalled_text(passages: list[Passage]) -> QuotedReply | None:
    """A stalled reply is healthy once it is whole, so people file it under any heading, "Expected" too."""
    stalls = any(words.STALLING.search(each.text) for each in passages if not each.set_off)
    lines = ((each.at, line) for each in passages if stalls and not each.mixed for line in each.lines)
    return next((QuotedReply(at, "escaped JSON", line.strip()) for at, line in lines if _WALL.match(line[:400])), None)


def _quoted_output(passages: list[Passage], offers_tools: bool) -> QuotedReply | None:
    """The first candidate that has a fault, or else the first that the report calls an output."""
    called = None
    for at, text, is_called in islice(_candidates(passages), 4 * MOST_KEPT):
        reply = QuotedReply(at, "quoted output", _without_ellipsis(_AFTER_A_REPLY.sub("", text)))
        if text.strip() and _faults_in(reply, offers_tools):
            return reply
        called = called or (reply if is_called and text.strip() else None)
    return called


def _candidates(passages: list[Passage]) -> Iterator[tuple[int, str, bool]]:
    """Each with its place, and whether the report calls it an output."""
    yield from ((each.at, each.text, not each.why) for each in prose.labelled(passages, "output"))
    for index, passage in enumerate(passages):
        lead, lines, at = passage.lead[-200:], passage.lines, passage.at
        is_a_block = passage.set_off or passage.is_introduced
        is_a_prompt = passage.is_introduced and prose.speaks_of_asking(lead[-16:])
        if ((is_a_block or passage.heading) and prose.is_of_what_works(lead)) or is_a_prompt:
            continue
        # A block that is partly a log is not the reply as a whole.
        is_data = passage.text.lstrip().startswith(('{"', '["', "[{"))
        is_clean = is_data or 5 * sum(map(is_of_a_machine, lines[:40])) < len(lines[:40])
        if not passage.set_off:
            # Nothing marks where a reply ends here, so the paragraphs that go on repeating belong to it.
            texts = [each.text for each in passages[index : index + 12] if is_a_block and not each.set_off]
            repeats = [end for end, text in enumerate(texts) if any(each.startswith(text) for each in texts[:end])]
            yield from [(at, "\n\n".join(texts[: end + 1]), False) for end in repeats[-1:]]
        if (
            is_a_block
            and is_clean
            and not (passage.mixed or words.OF_THE_SET_UP.search(lead) or words.LABEL.search(passage.text))
        ):
            cued = words.ANSWERING.search(lead) and passage.language in prose.TEXT_LANGUAGES and passage.set_off
            holds_several = sum(bool(_CAPTION.fullmatch(line[:80])) for line in lines) > 1
            # A wall of data after a colon is a quotation in any language.
            dense = passage.is_introduced and '\\"' in passage.text
            yield at, textwrap.dedent(passage.text), dense or bool(cued and not holds_several)
        elif passage.set_off and passage.language in _OF_A_TERMINAL and "template" not in lead.lower():
            yield from (
                (at, "\n".join(run).strip(), False) for is_log, run in groupby(lines, is_of_a_machine) if not is_log
            )
        if not passage.set_off:
            yield from ((at, text, False) for text in _in_sentences(passage, alone=len(passages) == 1))
        yield from ((at, run[0], False) for run in map(_RUN.search, lines) if run)


def _in_sentences(passage: Passage, alone: bool) -> Iterator[str]:
    yield from (text for before, text, _ in prose.quotations(passage) if not prose.is_of_what_works(before))
    if alone and not words.OF_GENERATION.search(passage.text[:80]):
        yield passage.text
    for line in (each for each in passage.lines[:MOST_KEPT] if not is_of_a_machine(each)):
        yield from (line[slice(*characters_of(each))] for each in text_findings(line) if each.code in _IN_A_SENTENCE)

"""What is wrong with a reply that a reporter has copied. It may be cut short, wrapped, or shown with its header."""

import re
from collections.abc import Iterator
from typing import Any

from workbench.analysis import catalogue
from workbench.analysis.filler import is_filler
from workbench.analysis.markers import SPECIAL_TOKEN
from workbench.analysis.periods import closing_repeats
from workbench.analysis.plain_text import text_findings
from workbench.analysis.salad import is_a_scrap_of_salad
from workbench.analysis.text_finding import in_text, quotation
from workbench.chat.reasoning import find_thinking, lone_closing
from workbench.chat.tool_calls import find_calls
from workbench.inputs.issues.draft import QuotedReply
from workbench.schema.trace import Finding

# Whoever reports a collapse or a loop quotes only a little of it: so many repeats, of words and of marks.
_QUOTED_WORDS, _QUOTED_MARKS = 6, 16
# Of a reply's last characters, runs of one word or syllable fill this share. Prose and names stay under a third.
_TAIL, _SHORTEST, _IN_RUNS = 240, 40, 0.4
_RUN = re.compile(r"( ?(?!(.)\2\2)[^\W\d_]{3,16}?| ?[^\0-\x7f\W]{1,4}?)\1{3,}")
# A terminal that shows special tokens shows the reply's own header too.
_HEADER = re.compile(r"\A\s*(?:<\|im_start\|>|<\|start_header_id\|>|<start_of_turn>)(?=assistant|model)")
_REPEATS_BY_NATURE = re.compile(r"[ACGTU]+|.*</.*|/.*<", re.DOTALL)
_LOOP = catalogue.REPETITION_LOOP.code


def faults_in(reply: QuotedReply, tools: list[Any] | None = None, *, leaks: bool = False) -> list[Finding]:
    """`tools` is `None` where the report speaks of none. With `leaks`, it complains of a server's reasoning."""
    if (text := reply.output) is None:
        return []
    found = text_findings(_HEADER.sub(lambda header: " " * len(header[0]), text), cut_off=reply.cut_off)
    if reply.source == "terminal's reply" and " \n" in text and all(each.code != _LOOP for each in found):
        # Ollama wraps long lines, which breaks a loop's period.
        found += [each for each in text_findings(text.replace(" \n", " ")) if each.code == _LOOP]
    if not found and reply.source == "quoted output":
        # People stop copying a loop at the end of a sentence, where a whole reply would have ended by itself.
        found = [each for each in text_findings(text.rstrip().rstrip(".!?。！？")) if each.code == _LOOP]
    found = found or [*_start_of_a_loop(text.rstrip(), reply.is_sure)]
    if reply.is_sure:
        found = found or [*_runs(text.rstrip())] or [*_start_of_salad(text)]
    for written in find_calls(text, tools)[:1] if tools is not None and not reply.calls else ():
        name = f" to {quotation(written.call.name)}" if written.call else ""
        message = f"A call{name} is left in the text. It is in {written.format.name}'s format."
        found.append(in_text(catalogue.TOOL_CALL_UNPARSED, written.span, message, "tool call in the text"))
    thinking, is_an_answer = find_thinking(text), reply.source == "server's answer" or leaks
    if is_an_answer and not found and (end := thinking.end if thinking else lone_closing(text)):
        message = "The answer begins with the model's reasoning."
        found.append(in_text(catalogue.REASONING_LEAKED, range(end), message, "reasoning in the answer"))
    return found


def _start_of_a_loop(text: str, is_sure: bool) -> Iterator[Finding]:
    """Only in what is surely a reply can marks or lines be one, since logs repeat both. "XXXXXX" is a placeholder."""
    for repeat in closing_repeats(text, shortest=_QUOTED_WORDS):
        unit, is_all = repeat.unit.strip(), not text[: repeat.span.start].strip()
        # A batch is padded with a special token.
        if SPECIAL_TOKEN.search(repeat.unit * 2):
            return
        if len(repeat.unit) == 1:
            needed = _QUOTED_WORDS if is_all and re.match("[A-WYZ@?！]", unit) else None
            needed = needed or (_QUOTED_MARKS if is_sure and re.match(r"[!@?]|(?![a-zA-Z])[^\W\d_]", unit) else None)
            needed = needed or (_QUOTED_MARKS if is_all and is_sure and unit.isdecimal() else None)
        elif is_filler(repeat.unit):
            needed = (
                _QUOTED_MARKS if is_sure and not re.search(r"[\w\n]" if is_all else r"[^ #()]", repeat.unit) else None
            )
        else:
            is_words = re.search(r"[^\W\d_xX]{2}|[^\0-\x7f]", unit) and (is_sure or "\n" not in repeat.unit)
            needed = _QUOTED_WORDS if is_words and not _REPEATS_BY_NATURE.fullmatch(unit) else None
        if needed and repeat.times >= needed - 0.5:
            kind = catalogue.COLLAPSED_DISTRIBUTION if len(unit) == 1 else catalogue.REPETITION_LOOP
            message = f"{quotation(unit)} repeats {round(repeat.times):,} times, as far as the reply is quoted."
            yield in_text(kind, repeat.span, message, "repeats", "warning")
            return


def _runs(text: str) -> Iterator[Finding]:
    tail = text[-_TAIL:]
    if len(tail) >= _SHORTEST and (share := sum(len(run[0]) for run in _RUN.finditer(tail)) / len(tail)) >= _IN_RUNS:
        message = f"Runs of one word fill {share:.0%} of the reply's end: {quotation(tail)}."
        yield in_text(catalogue.REPETITION_LOOP, range(len(text) - len(tail), len(text)), message, "repeats", "warning")


def _start_of_salad(text: str) -> Iterator[Finding]:
    if is_a_scrap_of_salad(text):
        message = f"The reply holds scraps of several scripts: {quotation(text)}."
        yield in_text(catalogue.GIBBERISH, range(len(text)), message, "word salad", "warning")

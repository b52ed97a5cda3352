"""Endings that say nothing new, though they do not repeat exactly."""

import re
from collections.abc import Iterator

from workbench.analysis.asked import asks_for_a_long_number, asks_for_steps, asks_to_repeat
from workbench.analysis.catalogue import REPETITION_LOOP
from workbench.analysis.markers import is_in_code, leaves_a_fence_open
from workbench.analysis.periods import Repeat, closing_repeats, inner_repeats
from workbench.analysis.runaway import packed
from workbench.analysis.stale_lists import stale_list
from workbench.analysis.stale_text import COPIES, STRUCTURE, has_refrains
from workbench.analysis.text_finding import in_text, quotation
from workbench.analysis.text_loops import loop_finding
from workbench.schema.trace import Finding

# Symbols that go on for this long and pack this small draw nothing. A maze packs to about 0.15.
SYMBOLS, PACKED = 1000, 0.1
# The same for a last line of any kind. Prose packs to about 0.6.
STUTTER, STUTTER_PACKED = 500, 0.16
# Under a repetition penalty, a collapsed model says one word a few times, and then the next.
STAMMERED_WORDS = 5
# With other words between them, it takes more such runs, and they must fill this share of one line.
RELAPSES, RELAPSED = 6, 0.35
# A stretch of so many characters, with so many different items or sentences, that comes so many times in a row.
LAP, PARTS_OF_A_LAP, LAPS = 64, 2, 1.95
# Characters of one number that nobody asked for, and that the reply never leaves.
ENDLESS_NUMBER = 400

_LOOKED_AT = 12_000
_STAMMERED = re.compile(r"([ _]?[^\W\d_]{3,16}?)\1{3,}")
_PART = re.compile(r"[^\W\d_][^\n.!?。！？*]{5,}")
# Other groups of three may be a list of numbers.
_ONE_NUMBER = re.compile(r"\d+|0{0,3}(?:,000)*,?0{0,2}")
_LETTER_OR_DIGIT = re.compile(r"[^\W_]")


def ruts(text: str, cut_off: bool | None, prompt: str | None) -> Iterator[Finding]:
    finding = (
        _stammer(text, prompt)
        or stale_list(text, cut_off, prompt)
        or _second_lap(text, cut_off, prompt)
        or _endless_number(text, cut_off, prompt)
        or _stutter(text, cut_off, prompt)
    )
    if finding:
        yield finding
    elif len(text) >= SYMBOLS and not _LETTER_OR_DIGIT.search(text, len(text) - SYMBOLS):
        yield from _symbols(text, cut_off, prompt)


def _stammer(text: str, prompt: str | None) -> Finding | None:
    for at in (len(text) * eighth // 8 for eighth in (2, 4, 7)):
        # The pattern is slow, so it runs only where a few letters recur close together.
        probe = text[at : at + 4]
        if not probe.strip(" _").isalpha() or text.count(probe, max(0, at - 64), at + 64) < 4:
            continue
        runs = list(_STAMMERED.finditer(text, max(0, at - STUTTER), at + STUTTER))
        for chain in zip(*(runs[skip:] for skip in range(STAMMERED_WORDS)), strict=False):
            said, words = text[chain[0].start() : chain[-1].end()], {run[1].strip(" _").lower() for run in chain}
            is_unbroken = sum(len(run[0]) for run in chain) >= 0.9 * len(said) and "\n" not in said
            is_given = all(word in (prompt or "").lower() for word in words)
            if is_unbroken and len(words) == STAMMERED_WORDS and not is_given:
                message = f"The reply says each word several times: {quotation(said)}."
                return in_text(REPETITION_LOOP, range(chain[0].start(), chain[-1].end()), message, "loops")
        runs = [
            run for run in runs if len(set(run[1])) > 2 and run[1].strip(" _").lower() not in (prompt or "").lower()
        ]
        said = text[runs[0].start() : runs[-1].end()] if len(runs) >= RELAPSES else "\n"
        if "\n" not in said and sum(len(run[0]) for run in runs) >= RELAPSED * len(said):
            message = f"The reply keeps falling into runs of one word: {quotation(said)}."
            return in_text(REPETITION_LOOP, range(runs[0].start(), runs[-1].end()), message, "loops")
    return None


def _second_lap(text: str, cut_off: bool | None, prompt: str | None) -> Finding | None:
    """The reply ends by going through its last few items or sentences again, word for word and straight away."""
    # One that is still going may leave its second lap, and without the prompt nothing says that it was not wanted.
    if cut_off or not prompt or text.count(text[-LAP // 2 :]) < 2:
        return None
    for repeat in (each for each in closing_repeats(text) if each.times >= LAPS and len(each.unit) >= LAP):
        parts = {each.strip() for each in _PART.findall(repeat.unit * 2)[1:-1]}
        is_prose = not (is_in_code(text, repeat.span.start) or STRUCTURE.search(repeat.unit) or ";" in repeat.unit)
        if len(parts) < PARTS_OF_A_LAP or not is_prose or has_refrains(text, prompt) or asks_for_steps(prompt):
            continue
        # A text that needs no correction is given back beside itself.
        if not (asks_to_repeat(prompt, repeat) or all(each in prompt for each in parts)):
            return loop_finding(repeat, ", up to the end", is_error=False)
    return None


def _endless_number(text: str, cut_off: bool | None, prompt: str | None) -> Finding | None:
    if cut_off is False or not prompt or not _ONE_NUMBER.fullmatch(text[-ENDLESS_NUMBER:].rjust(ENDLESS_NUMBER)):
        return None
    span = range(len(text.rstrip("0123456789,")), len(text))
    if asks_for_a_long_number(prompt):
        return None
    message = f"The reply ends inside a number of {len(span):,} characters: {quotation(text[span.start :])}."
    return in_text(REPETITION_LOOP, span, message, "runs on", "warning")


def _stutter(text: str, cut_off: bool | None, prompt: str | None) -> Finding | None:
    """One last line of the same few scraps, with slips that break the period."""
    tail = text[-STUTTER:]
    middle = tail[STUTTER // 2 :][:4]
    if cut_off is False or len(tail) < STUTTER or "\n" in tail:
        return None
    if tail.count(middle) < STUTTER / 50 or packed(tail) > STUTTER_PACKED:
        return None
    marks = "".join(tail.split())
    # Encoded data and lists of numbers are mostly zeros, in one spelling or another.
    is_data = sum(map(marks.count, "0123456789Af/=")) > len(marks) / 4 or text.endswith(("]", "}"))
    span = range(len(text) - STUTTER, len(text))
    if len(marks) < STUTTER / 4 or is_data or asks_to_repeat(prompt, Repeat(span, middle)):
        return None
    if any(asks_to_repeat(prompt, repeat) for repeat in inner_repeats(text[-_LOOKED_AT:], COPIES)):
        return None
    return in_text(REPETITION_LOOP, span, f"The reply ends in the same few scraps: {quotation(tail)}.", "loops")


def _symbols(text: str, cut_off: bool | None, prompt: str | None) -> Iterator[Finding]:
    tail = text[-SYMBOLS:]
    # A drawing or an empty table is finished where its last line is as wide as the one before.
    *_, before, last = "", "", *filter(str.strip, tail.splitlines())
    is_finished = not leaves_a_fence_open(text) and (text.endswith("```") or len(before.rstrip()) == len(last))
    if cut_off is False or (is_finished and not cut_off) or packed(tail) > PACKED:
        return
    length = letter.start() if (letter := _LETTER_OR_DIGIT.search(text[::-1])) else len(text)
    span = range(len(text) - length, len(text))
    if len("".join(tail.split())) >= SYMBOLS / 10 and not asks_to_repeat(prompt, Repeat(span, last.strip()[:1])):
        message = f"The reply ends in {length:,} characters of the same few symbols: {quotation(last.strip())}."
        yield in_text(REPETITION_LOOP, span, message, "loops")

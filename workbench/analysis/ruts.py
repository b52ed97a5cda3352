"""Endings that say nothing new, though they do not repeat exactly."""

import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice

from workbench.analysis.asked import (
    asks_for_a_long_number,
    asks_for_a_series,
    asks_for_different_things,
    asks_for_steps,
    asks_to_repeat,
)
from workbench.analysis.catalogue import REPETITION_LOOP
from workbench.analysis.markers import is_in_code, leaves_a_fence_open
from workbench.analysis.periods import Repeat, closing_repeats, inner_repeats
from workbench.analysis.runaway import packed
from workbench.analysis.stale_text import COPIES, FEWEST_WORDS, has_refrains
from workbench.analysis.text_finding import in_text, quotation
from workbench.analysis.text_loops import is_stuck, loop_finding
from workbench.schema.trace import Finding

# Of the last items of one list, so many have come before. A long list that is healthy slips a few times.
LIST_ITEMS, STALE_ITEMS = 30, 18
# A shorter list must owe this share of its items to copies, each too long to be a name or a verdict.
SHORT_LIST, COPIED_SHARE, LONG_ITEM = 10, 0.4, 24
# Symbols that go on for this long and pack this small draw nothing. A maze packs to about 0.15.
SYMBOLS, PACKED = 1000, 0.1
# The same for a last line of any kind. Prose packs to about 0.6.
STUTTER, STUTTER_PACKED = 500, 0.16
# A list that is cut off, and whose last items pack this small, only changes a word each time.
RUNAWAY_ITEMS, ITEMS_PACKED = 40, 0.25
# Under a repetition penalty, a collapsed model says one word a few times, and then the next.
STAMMERED_WORDS = 5
# With other words between them, it takes more such runs, and they must fill this share of one line.
RELAPSES, RELAPSED = 6, 0.35
# A stretch of so many characters, with so many different items or sentences, that comes so many times in a row.
LAP, PARTS_OF_A_LAP, LAPS = 64, 2, 1.95
# Characters of one number that nobody asked for, and that the reply never leaves.
ENDLESS_NUMBER = 400

_LOOKED_AT, _MOST_LISTS = 12_000, 8
_NUMBERED, _BULLET = "[0-9]{1,4}[.)、] ", "[-*•] "
_ITEM = re.compile(rf"(?m)^(?:{_NUMBERED}|{_BULLET})(.*)")
_TWO_ITEMS = re.compile(r"\n[-*•0-9].*\n\n?[-*•0-9]")
# A blank line between bullets begins another list.
_LONG_LIST = re.compile(rf"(?m)^(?:(?:{_NUMBERED}.*\n{{0,2}}){{{LIST_ITEMS},}}+|(?:{_BULLET}.*\n?){{{LIST_ITEMS},}}+)")
_SHORT_LIST = re.compile(rf"(?m)^(?:{_NUMBERED}.*\n{{0,2}}){{{SHORT_LIST},}}+")
_NAME = re.compile(r"(?=.*[^\W\d]{2})(?:\D|\b\d{4}\b|\d/\d)*+")
_ANOTHER_PART = re.compile(r"\n1[.)]|(?i:\n. \W{0,4}(?:\w{0,6}day|week)\b)")
_BLANK = re.compile(r"___|\](?!\()|[>}]")
_STAMMERED = re.compile(r"([ _]?[^\W\d_]{3,16}?)\1{3,}")
_PART = re.compile(r"[^\W\d_][^\n.!?。！？*]{5,}")
_OF_DATA = re.compile(r"[|{}<>=\\\[\]_$;]|\w\(")
_ONE_NUMBER = re.compile(r"\d+|\d{0,3}(?:,\d{3})*,?\d{0,2}")
_LETTERS = re.compile(r"[^\W\d_]{3,}")
_LETTER_OR_DIGIT = re.compile(r"[^\W_]")


def ruts(text: str, cut_off: bool | None, prompt: str | None) -> Iterator[Finding]:
    if (
        finding := _stammer(text, prompt)
        or _second_lap(text, cut_off, prompt)
        or _endless_number(text, cut_off, prompt)
    ):
        yield finding
        return
    if len(text) < STUTTER / 2:
        return
    may_be_a_list = text.count("\n") >= LIST_ITEMS and _TWO_ITEMS.search(text)
    finding = _stale_items(text, cut_off, prompt) if may_be_a_list else None
    if finding := finding or _copied_items(text, prompt) or _stutter(text, cut_off, prompt):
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
        is_prose = not is_in_code(text, repeat.span.start) and not _OF_DATA.search(repeat.unit)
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
    if asks_for_a_long_number(prompt) or text.count(",", span.start) > len(span) / 3:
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


def _stale_items(text: str, cut_off: bool | None, prompt: str | None) -> Finding | None:
    for found in islice(_LONG_LIST.finditer(text), _MOST_LISTS):
        # A plan may serve the same dish twice, and a list may answer each line of the prompt.
        if _ANOTHER_PART.search(found[0]) or len(prompt or "") > len(found[0]) or is_in_code(text, found.start()):
            continue
        items = [item.strip().lower() for item in _ITEM.findall(found[0])]
        stuck = found.end() == len(text) and is_stuck(text, cut_off)
        if message := _taken_again(items, prompt) or (stuck and _one_frame(items, prompt)):
            return in_text(REPETITION_LOOP, range(*found.span()), message, "loops", "error" if stuck else "warning")
    return None


def _taken_again(items: list[str], prompt: str | None) -> str | None:
    """A list that has run out of items, and takes earlier ones again in another order."""
    different = set(items)
    again = LIST_ITEMS - (len(different) - len(set(items[:-LIST_ITEMS])))
    # Steps with numbers in them repeat by their nature.
    are_names = sum(bool(_NAME.fullmatch(item)) for item in different) >= max(FEWEST_WORDS, 0.8 * len(different))
    item, times = Counter(items).most_common(1)[0]
    if again < STALE_ITEMS or not are_names or asks_to_repeat(prompt, Repeat(range(times * len(item)), item or " ")):
        return None
    return f"Of a list's last {LIST_ITEMS} items, {again} came before. {quotation(item)} comes {times:,} times."


def _copied_items(text: str, prompt: str | None) -> Finding | None:
    """Asked for ten things, a model that knows four gives those again, word for word."""
    for found in islice(_SHORT_LIST.finditer(text), _MOST_LISTS if f"\n{SHORT_LIST}" in text else 0):
        items = Counter(item.strip() for item in _ITEM.findall(found[0]))
        # A form to fill in repeats its blanks.
        copies = sum(times - 1 for item, times in items.items() if len(item) >= LONG_ITEM and not _BLANK.search(item))
        if copies >= COPIED_SHARE * items.total() and asks_for_different_things(prompt):
            item, times = items.most_common(1)[0]
            message = (
                f"Of a list's {items.total():,} items, {copies:,} came before. {quotation(item)} comes {times:,} times."
            )
            return in_text(REPETITION_LOOP, range(*found.span()), message, "loops", "warning")
    return None


def _one_frame(items: list[str], prompt: str | None) -> str | None:
    """A list that breaks off, long past anything that the prompt asked for, with one word changed in each item."""
    last = "\n".join(items[-LIST_ITEMS:])
    is_worded = len(set(_LETTERS.findall(last))) >= FEWEST_WORDS
    if not prompt or len(items) < RUNAWAY_ITEMS or not is_worded or asks_for_a_series(prompt, len(items)):
        return None
    if packed(last) > ITEMS_PACKED:
        return None
    return f"A list runs on for {len(items):,} items that hardly differ, such as {quotation(items[-2])}."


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

"""Lists that have run out of items, and go on all the same."""

import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice

from workbench.analysis.asked import (
    asks_for_a_series,
    asks_for_data,
    asks_for_different_things,
    asks_for_refrains,
    asks_for_steps,
    asks_for_suggestions,
    asks_to_repeat,
)
from workbench.analysis.catalogue import REPETITION_LOOP
from workbench.analysis.filler import is_filler
from workbench.analysis.markers import is_in_code, leaves_a_fence_open
from workbench.analysis.periods import Repeat
from workbench.analysis.runaway import packed
from workbench.analysis.stale_text import FEWEST_WORDS
from workbench.analysis.text_finding import in_text, quotation
from workbench.analysis.text_loops import is_stuck
from workbench.schema.trace import Finding

# Of the last items of one list, so many have come before. A long list that is healthy slips a few times.
LIST_ITEMS, STALE_ITEMS = 30, 18
# A shorter list of things that should differ must owe so many of its items, and this share, to copies.
FEWEST_COPIES, COPIED_SHARE = 4, 0.4
# One item, three times or more in a row, must fill so much.
ONE_ITEM_BYTES = 160
# Longer than a name or a verdict.
LONG_ITEM = 24
# A list that is cut off, and whose last items pack this small, only changes a word each time.
RUNAWAY_ITEMS, ITEMS_PACKED = 40, 0.25
# Of the last lines of one paragraph, which is at least so long, this share has come before.
FEWEST_LINES, STALE_LINES = 12, 2 / 3
# A song may add one line to all those before.
STALE_VERSES = 0.95

_MOST_LISTS, _MANY_THINGS = 8, 5
_NUMBERED, _BULLET = "[0-9]{1,4}[.)、] ", "[-*•] "
_ITEM = re.compile(rf"(?m)^(?:{_NUMBERED}|{_BULLET})(.*)")
_TWO_ITEMS = re.compile(r"\n[-*•0-9].*\n\n?[-*•0-9]")
# A blank line between bullets begins another list.
_LONG_LIST = re.compile(rf"(?m)^(?:(?:{_NUMBERED}.*\n{{0,2}}){{{LIST_ITEMS},}}+|(?:{_BULLET}.*\n?){{{LIST_ITEMS},}}+)")
_SHORT_LIST = re.compile(rf"(?m)^(?:(?:{_NUMBERED}.*\n{{0,2}}){{5,}}+|(?:{_BULLET}.*\n?){{5,}}+)")
_SAME_ITEM = re.compile(rf"(?m)^{_NUMBERED}(.{{8,400}}+)(?:\n\n?{_NUMBERED}\1$){{2,}}")
_NAME = re.compile(r"(?=.*[^\W\d]{2})(?:\D|\b\d{4}\b|\d/\d)*+")
_ANOTHER_PART = re.compile(r"\n1[.)]|(?i:\n. \W{0,4}(?:\w{0,6}day|week)\b)")
_LABEL = re.compile(rf"^\s*(?:{_NUMBERED}|[-*•])")
# Unlike in `STRUCTURE`, a table's row is none.
_OF_CODE = re.compile(r"[{}=;]|\w\(|___|:$")
_BLANK = re.compile(r"___|\](?!\()|[>}]")
_LETTERS = re.compile(r"[^\W\d_]{3,}")


def stale_list(text: str, cut_off: bool | None, prompt: str | None) -> Finding | None:
    may_be_long = text.count("\n") >= LIST_ITEMS and _TWO_ITEMS.search(text)
    finding = (_stale_items(text, cut_off, prompt) if may_be_long else None) or _same_lines(text, cut_off, prompt)
    # Quick signs: a tenth item, or a last one that came before.
    if finding or not prompt or not ("\n10" in text or text.count(text[-8:-2]) > 1):
        return finding
    return _copied_items(text, prompt) if asks_for_different_things(prompt) else _one_item(text, prompt)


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
    again = _came_before(items)
    # Steps with numbers in them repeat by their nature.
    are_names = sum(bool(_NAME.fullmatch(item)) for item in different) >= max(FEWEST_WORDS, 0.8 * len(different))
    item, times = Counter(items).most_common(1)[0]
    if again < STALE_ITEMS or not are_names or _is_asked_for(prompt, item, times):
        return None
    return f"Of a list's last {LIST_ITEMS} items, {again} came before. {quotation(item)} comes {times:,} times."


def _same_lines(text: str, cut_off: bool | None, prompt: str | None) -> Finding | None:
    """Lines with or without bullets that have nearly all come before, up to where the reply breaks off."""
    *_, paragraph = text.rpartition("\n\n")
    if not prompt or paragraph.count("\n") < FEWEST_LINES or not is_stuck(text, cut_off):
        return None
    lines = [_LABEL.sub("", line).strip() for line in paragraph.split("\n")[:-1]]
    last, again = lines[-LIST_ITEMS:], _came_before(lines)
    if again < STALE_LINES * len(last) or (again < STALE_VERSES * len(last) and asks_for_refrains(prompt)):
        return None
    line, times = Counter(lines).most_common(1)[0]
    # Moves, code and made-up data repeat by their nature.
    is_asked = _may_answer_each(prompt, len(lines)) or asks_for_steps(prompt) or asks_for_data(prompt)
    are_words = all(_LETTERS.search(each) for each in last) and not any(map(_OF_CODE.search, last))
    if is_asked or _is_asked_for(prompt, line, times) or not are_words or leaves_a_fence_open(text):
        return None
    # Only so many different lines could be the values of a column, as in twenty tosses of a coin.
    if len(set(lines)) < FEWEST_WORDS and len(line) < LONG_ITEM and not asks_for_different_things(prompt):
        return None
    message = f"Of the last {len(last)} lines, {again} came before. {quotation(line)} comes {times:,} times."
    return in_text(REPETITION_LOOP, range(len(text) - len(paragraph), len(text)), message, "loops", "warning")


def _copied_items(text: str, prompt: str) -> Finding | None:
    """Asked for ten things, a model that knows four gives those again, word for word."""
    is_open = asks_for_suggestions(prompt) and prompt.count("\n") + prompt.count(",") < _MANY_THINGS
    given = set(_LETTERS.findall(prompt.lower())) if is_open else None
    for span, listed in islice(_short_lists(text), _MOST_LISTS):
        items = Counter(listed)
        copies = sum(times - 1 for item, times in items.items() if times > 1 and _should_differ(item, given))
        if copies >= max(FEWEST_COPIES, COPIED_SHARE * items.total()) and not is_in_code(text, span.start):
            item, times = items.most_common(1)[0]
            message = (
                f"Of a list's {items.total():,} items, {copies:,} came before. {quotation(item)} comes {times:,} times."
            )
            return in_text(REPETITION_LOOP, span, message, "loops", "warning")
    return None


def _one_item(text: str, prompt: str) -> Finding | None:
    """Whatever was asked, in any language: one sentence under number after number."""
    for found in islice(_SAME_ITEM.finditer(text), _MOST_LISTS):
        item, times = found[1], found[0].count(found[1])
        is_enough = item.count(" ") >= 2 or len(item.encode(errors="replace")) >= 2 * LONG_ITEM
        is_enough &= times * len(item.encode(errors="replace")) >= ONE_ITEM_BYTES
        is_asked = _may_answer_each(prompt, times) or _is_asked_for(prompt, item, times)
        if is_enough and not (is_asked or asks_for_steps(prompt) or _BLANK.search(item) or is_filler(item)):
            message = f"{times:,} items in a row are all {quotation(item)}."
            return in_text(REPETITION_LOOP, range(*found.span()), message, "loops", "warning")
    return None


def _came_before(items: list[str]) -> int:
    """How many of the last items."""
    return len(items[-LIST_ITEMS:]) - (len(set(items)) - len(set(items[:-LIST_ITEMS])))


def _is_asked_for(prompt: str | None, item: str, times: int) -> bool:
    return asks_to_repeat(prompt, Repeat(range(times * len(item)), item or " "))


def _may_answer_each(prompt: str, items: int) -> bool:
    """A list may answer each line of the prompt, or each thing that it names."""
    return prompt.count("\n") + prompt.count(",") + 2 >= items


def _short_lists(text: str) -> Iterator[tuple[range, list[str]]]:
    for found in _SHORT_LIST.finditer(text):
        yield range(*found.span()), [item.strip() for item in _ITEM.findall(found[0])]
    last_line = text[text.rfind("\n") + 1 :]
    if last_line.count(", ") >= FEWEST_COPIES:
        items = [item.removeprefix("and ").strip('." ') for item in last_line.split(", ")]
        yield range(len(text) - len(last_line), len(text)), items


def _should_differ(item: str, given: set[str] | None) -> bool:
    """A form repeats its blanks. A short item may be a label, unless the prompt, whose words are `given`, is open."""
    if len(item) >= LONG_ITEM or _BLANK.search(item):
        return not _BLANK.search(item)
    return given is not None and not set(_LETTERS.findall(item.lower())) <= given and not is_filler(item)


def _one_frame(items: list[str], prompt: str | None) -> str | None:
    """A list that breaks off, long past anything that the prompt asked for, with one word changed in each item."""
    last = "\n".join(items[-LIST_ITEMS:])
    is_worded = len(set(_LETTERS.findall(last))) >= FEWEST_WORDS
    if not prompt or len(items) < RUNAWAY_ITEMS or not is_worded or asks_for_a_series(prompt, len(items)):
        return None
    if packed(last) > ITEMS_PACKED:
        return None
    return f"A list runs on for {len(items):,} items that hardly differ, such as {quotation(items[-2])}."

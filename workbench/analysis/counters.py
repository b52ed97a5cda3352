"""Loops in which nothing changes but a number that counts."""

import re
from collections.abc import Iterator
from itertools import islice, pairwise
from typing import NamedTuple

from workbench.analysis.asked import asks_for_a_series, asks_to_repeat
from workbench.analysis.filler import is_filler
from workbench.analysis.markers import leaves_a_fence_open
from workbench.analysis.periods import Repeat, closing_repeats, inner_repeats
from workbench.analysis.text_loops import loop_finding, reaches
from workbench.schema.trace import Finding

# Each is the (repeats, tokens) that make a loop. Under the numbers of a list, the items should all differ.
SAME_ITEMS_STUCK = ((12, 48), (4, 64), (3, 128))
SAME_ITEMS_LEFT = ((20, 64), (6, 96), (4, 192))
# A number inside the text may be what the text is about, so only a long series that never ends is a loop.
COUNTING_STUCK = ((24, 128), (12, 384))
# Where the prompt is known and names no such number, this many is too many even if the last one is whole.
UNASKED = 200
LONGEST_TABLE = 100

_FEWEST_TIMES = 4
# Long replies hold few such stretches, and each costs a pass over the text.
_MOST_TRIED = 8
_QUICK, _PROBE_EVERY, _PROBE_LENGTH = 3000, 96, 20
_DIGITS = b"0123456789"
_NUMBER = re.compile("[0-9]{1,9}")
_LIST_LABEL = re.compile(r"(?:^|(?<=\n))[ \t*#(\[]{0,12}0[.)\]:、．](?!0)|(?<= )0\.(?= )")
_PLACEHOLDER = re.compile(r"\[[^\[\]\n]*\]|<[^<>\n]*>|\{[^{}\n]*\}|\b\w+:(?=[ *]*(?:_{3}|\n))")
# "x1, x2, x3" is a list of numbers.
_A_WORD = re.compile(r"[^\W\d_]{2}|[\u3040-\u9fff]")
_SHORT_ANSWER = 32


class _Series(NamedTuple):
    # In the text with every number written as 0.
    repeat: Repeat
    span: range
    # Nothing counts but the numbers of a list.
    has_same_items: bool


def counting_loops(text: str, cut_off: bool | None, prompt: str | None) -> Iterator[Finding]:
    data = text.encode(errors="ignore")
    words = data.translate(None, _DIGITS)
    if len(data) - len(words) < _FEWEST_TIMES or not _may_repeat(words.translate(None, b" ")):
        return
    masked = _NUMBER.sub("0", text)
    for repeat in islice((*closing_repeats(masked), *inner_repeats(masked, _FEWEST_TIMES)), _MOST_TRIED):
        if not reaches(repeat, SAME_ITEMS_STUCK) or not (series := _series(text, masked, repeat)):
            continue
        at_the_end = series.span.stop == len(text)
        stuck = at_the_end and (_breaks_off(masked, repeat) if cut_off is None else cut_off)
        stuck |= at_the_end and cut_off is None and bool(prompt) and repeat.times >= UNASKED
        if _is_a_loop(series, stuck, prompt):
            shown = Repeat(series.span, text[series.span.start :][: len(repeat.unit)])
            how = ", with nothing new but a number"
            how += ", until the reply is cut off" if stuck and cut_off else ", up to the end" if at_the_end else ""
            yield loop_finding(shown, how, is_error=at_the_end and cut_off is not False, times=repeat.times)
            return


def _may_repeat(words: bytes) -> bool:
    """For a reply of ordinary length, far quicker than the search itself."""
    ends = range(len(words), _PROBE_LENGTH, -_PROBE_EVERY)
    return len(words) > _QUICK or any(words.count(words[end - _PROBE_LENGTH : end]) >= 3 for end in ends)


def _is_a_loop(series: _Series, stuck: bool, prompt: str | None) -> bool:
    repeat = series.repeat
    if asks_to_repeat(prompt, repeat):
        return False
    if not series.has_same_items:
        return stuck and reaches(repeat, COUNTING_STUCK) and not asks_for_a_series(prompt, repeat.times)
    # A form to fill in repeats its blanks.
    whole_lines = (repeat.unit * 3).split("\n")[1:-1]
    if whole_lines and is_filler(_PLACEHOLDER.sub("0", "\n".join([*whole_lines, ""]))):
        return stuck and not asks_for_a_series(prompt, repeat.times)
    # A list of verdicts may give each line of the prompt the same one.
    lines = repeat.times * repeat.unit.count("\n")
    if prompt and len(repeat.unit) <= _SHORT_ANSWER * repeat.unit.count("\n") and prompt.count("\n") >= lines:
        return stuck and reaches(repeat, COUNTING_STUCK)
    return stuck or reaches(repeat, SAME_ITEMS_LEFT)


def _series(text: str, masked: str, repeat: Repeat) -> _Series | None:
    """`None` unless it has words, and every number in it either stands still or goes up in the same steps."""
    slots = repeat.unit.count("0")
    if not slots or is_filler(repeat.unit) or not _A_WORD.search(repeat.unit * 2):
        return None
    first, last = masked.count("0", 0, repeat.span.start), masked.count("0", 0, repeat.span.stop)
    numbers = [*islice(_NUMBER.finditer(text), last)]
    start, stop = (
        at + sum(len(each[0]) - 1 for each in numbers[:count])
        for at, count in ((repeat.span.start, first), (repeat.span.stop, last))
    )
    # The limit may cut the last number short.
    values = [int(each[0]) for each in numbers[first:] if each.end() < len(text)]
    steps = [_step(values[slot::slots]) for slot in range(slots)]
    # Two different steps make a table of results, "3 × 7 = 21", unless it is far longer than anyone would read.
    sizes = {abs(step) for step in steps if step}
    if None in steps or not sizes or (len(sizes) > 1 and repeat.times < LONGEST_TABLE):
        return None
    period = len(repeat.unit)
    labels = {label.start() + label[0].index("0") - period for label in _LIST_LABEL.finditer(repeat.unit * 3)}
    places = [at for at, character in enumerate(repeat.unit) if character == "0"]
    return _Series(
        repeat, range(start, stop), all(at in labels for at, step in zip(places, steps, strict=True) if step)
    )


def _step(values: list[int]) -> int | None:
    """The difference between nearly all neighbours. A model that counts for long slips now and then."""
    steps = sorted(after - before for before, after in pairwise(values))
    usual = steps[len(steps) // 2] if steps else None
    return usual if usual is not None and steps.count(usual) >= 0.8 * len(steps) else None


def _breaks_off(masked: str, repeat: Repeat) -> bool:
    following = masked[-len(repeat.unit)]
    ends_an_item = following in "\r\n" if "\n" in repeat.unit else following in ",;，、" or masked[-1] in ".!?。"
    return leaves_a_fence_open(masked) or not ends_an_item

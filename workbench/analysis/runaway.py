"""Replies that run on until they are cut off, with next to nothing new: sums, code, rows and trials."""

import re
import zlib
from collections.abc import Iterator

from workbench.analysis.asked import asks_for_many_rows, asks_to_repeat
from workbench.analysis.catalogue import REPETITION_LOOP
from workbench.analysis.markers import leaves_a_fence_open
from workbench.analysis.periods import inner_repeats
from workbench.analysis.text_finding import in_text, quotation
from workbench.analysis.text_loops import is_stuck
from workbench.schema.trace import Finding

# In bytes, with runs of blanks as one. Of so much, prose packs to about 0.45, and code and sums to about 0.35.
TAIL = 1500
# By the reply's length, how small its end must pack. One that has had long to come to an end needs less.
LONG = 4000
PACKED = ((2 * LONG, 0.3), (LONG, 0.25), (0, 0.17))
# Of a long one's end, with every number written as 0: one trial after another, or a count that nobody asked for.
NUMBERS_PACKED = 0.09

_NUMBER = re.compile(r"\d+")
_RULE = re.compile(r"([-=_─])\1{3,}")
# Base64 and hex are mostly zeros, in one spelling or another.
_ENCODED = re.compile(r"(?![a-z]{60})[A-Za-z0-9+/]{60}")
_ENDS_A_FUNCTION = re.compile(r"[ \t]+(?:return |pass$|self\.\w+ = \w)")
_FEWEST_TIMES = 3


def packed(text: str) -> float:
    """Its size once compressed, as a share of its own."""
    data = text.encode(errors="replace")
    return len(zlib.compress(data)) / len(data)


def runaway(text: str, cut_off: bool | None, prompt: str | None) -> Iterator[Finding]:
    # Without the prompt, nothing says that a table or a listing of this length was not wanted.
    if (
        not prompt
        or len(text) < TAIL / 3
        or not _breaks_off(text, cut_off)
        or len(text.encode(errors="replace")) < TAIL
    ):
        return
    data = _RULE.sub(r"\1", " ".join(text[-LONG:].split())).encode(errors="replace")
    tail, is_long = data[-TAIL:].decode(errors="ignore"), len(text) >= LONG
    if len(data) < TAIL or len(_ENCODED.sub("", tail)) < TAIL / 2:
        return
    if packed(tail) <= next(share for length, share in PACKED if len(text) >= length):
        what = "has next to nothing new"
    elif is_long and "|" not in tail and packed(_NUMBER.sub("0", text[-LONG:])) <= NUMBERS_PACKED:
        what = "has nothing new but numbers"
    else:
        return
    if not _is_asked_for(text, tail, prompt):
        message = f"The reply breaks off after {len(text):,} characters, and its end {what}: {quotation(tail[-80:])}."
        yield in_text(REPETITION_LOOP, range(len(text) - len(tail), len(text)), message, "runs on", "warning")


def _breaks_off(text: str, cut_off: bool | None) -> bool:
    """A bracket closes no sentence inside a formula that is still open. Code ends without a stop."""
    if cut_off is not None:
        return cut_off
    last = text.rpartition("\n")[2]
    if _ENDS_A_FUNCTION.match(last) and not leaves_a_fence_open(text):
        return False
    is_in_a_formula = text[-1] in ")}" and (last.count("$") % 2 == 1 or last.count("(") > last.count(")"))
    return is_in_a_formula or is_stuck(text, None)


def _is_asked_for(text: str, tail: str, prompt: str) -> bool:
    items = max(text.count("\n"), text.count(","), 1)
    is_repeated = any(asks_to_repeat(prompt, each) for each in inner_repeats(text[-LONG:], _FEWEST_TIMES))
    # A reply may copy or rework a long text that it was given.
    is_given = len(prompt) >= TAIL and packed(" ".join(prompt[-LONG:].split())) <= 2 * packed(tail)
    return is_repeated or is_given or asks_for_many_rows(prompt, items)

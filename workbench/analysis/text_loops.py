"""Loops and collapses. They are judged on the text, so that a run and a scan agree."""

import math
import re
from collections.abc import Iterator
from itertools import islice

from workbench.analysis.asked import asks_to_repeat
from workbench.analysis.catalogue import COLLAPSED_DISTRIBUTION, REPETITION_LOOP
from workbench.analysis.filler import is_filler
from workbench.analysis.markers import SPECIAL_TOKEN, is_blank, is_in_code, leaves_a_fence_open
from workbench.analysis.periods import Repeat, closing_repeats, inner_repeats
from workbench.analysis.text_finding import in_text, quotation
from workbench.schema.trace import Finding

# Each is the (repeats, tokens) that make a loop. What the model never leaves needs the least evidence.
STUCK = ((16, 16), (4, 32), (2.5, 64))
# The whole reply is the repeat, so nothing else can be meant by it.
STUCK_FROM_THE_START = (*STUCK, (2.5, 32))
# A song may fade out on its chorus, but not four times on one as long as a whole verse.
ENDED_BY_ITSELF = ((6, 48), (4, 256))
# A reply that holds nothing else has no verse for it to be the chorus of.
NOTHING_ELSE = (*ENDED_BY_ITSELF, (2.95, 48))
LEFT_AGAIN = ((8, 128), (5, 320))
# Whole words need less than letters, which may be encoded data.
LEFT_WORDS = ((32, 64), *LEFT_AGAIN)
STUCK_ON_FILLER = ((8, 128),)
LEFT_FILLER = ((8, 1024),)
# Lengths in tokens are estimated. Four bytes suits English and is cautious for the rest.
BYTES_PER_TOKEN = 4
# How often one character must repeat, up to the end, to be a collapse. No answer is only "!!!!".
ONLY_EXCLAMATIONS, WHOLE_REPLY, AFTER_AN_OPENING = 4, 16, 32
# Wider than any rule or row of emoji, and longer than any number that someone would write out.
RULE, DIGITS = 200, 256
# In bytes, for a pattern of symbols or numbers that ends the reply: several times the widest line.
PATTERN = 512
# More lines, all alike, than any drawing or blank form has.
DRAWN_LINES = 128
# Before other text. No reply opens with eight, and no excitement goes on for forty.
OPENING_EXCLAMATIONS, INNER_EXCLAMATIONS = 8, 40
# Each of those takes a token, so a reply that is cut off inside them has spent this many.
UP_TO_THE_LIMIT = 128
SPECIAL_TOKENS = 8

_FEWEST_TIMES = min(times for times, _ in LEFT_AGAIN + LEFT_FILLER)
CLOSES_A_SENTENCE = ".!?…。！？\"'”’)]}>;`|*"
# Each costs a pass over the prompt or the reply.
_MOST_TRIED = 16
_DRAWS_NOTHING = "\"',;:<>()[]{}%$"
_NARROWEST_ROW = 4
_EXCLAMATIONS = re.compile(f"!{{{OPENING_EXCLAMATIONS},}}")
# Whoever quotes a long run cuts it short. That is no text of the reply's own.
_ELIDED = re.compile(r" ?\[?(?:\.{3}|…)\]?(?: ?\(.{0,24}\))?")
_SPACED_WORD = re.compile(r"\s(?![0-9a-fA-F]+\b)[^\W\d]{2}")
# Data repeats its values, but a sum that comes again says nothing.
_AN_EQUATION = re.compile(r"\d ?[-+*/×] ?[\d./]+ ?= ?\d")
_WORD = re.compile(r"[\u3040-\u9fff]|[^\W\u3040-\u9fff]+|[^\w\s]+")


def loops(text: str, cut_off: bool | None, prompt: str | None) -> Iterator[Finding]:
    end = len(text)
    for repeat in closing_repeats(text):
        if finding := _at_the_end(text, repeat, cut_off, prompt):
            end = repeat.span.start
            if not asks_to_repeat(prompt, repeat):
                yield finding
            break
    if burst := _exclamations(text[:end], prompt):
        yield burst
        return
    for repeat in islice(filter(_is_long_though_left, inner_repeats(text[:end], _FEWEST_TIMES)), _MOST_TRIED):
        if not asks_to_repeat(prompt, repeat):
            yield loop_finding(repeat, "", is_error=False)
            return


def _exclamations(text: str, prompt: str | None) -> Finding | None:
    """A model can recover from NaN, and an app can add text of its own after the run."""
    if "!" * OPENING_EXCLAMATIONS not in text:
        return None
    runs = [range(*run.span()) for run in islice(_EXCLAMATIONS.finditer(text), _MOST_TRIED)]
    for run in runs:
        before, after = text[: run.start], text[run.stop :]
        # A banner has a second border, or a side.
        is_a_banner = len(run) < RULE and (sum(len(other) == len(run) for other in runs) > 1 or after[:2] == "\n!")
        is_a_rule = len(run) < RULE and before.endswith("\n") and bool(before.strip()) and after.startswith("\n")
        needed = INNER_EXCLAMATIONS if before.strip() else OPENING_EXCLAMATIONS
        goes_on = after and not _ELIDED.fullmatch(after)
        if len(run) < needed or not goes_on or is_a_banner or is_a_rule or is_in_code(text, run.start):
            continue
        if not asks_to_repeat(prompt, repeat := Repeat(run, "!")):
            return _collapse("!", repeat, "The reply holds" if before.strip() else "The reply begins with")
    return None


def _is_long_though_left(repeat: Repeat) -> bool:
    if not _judged_here(repeat):
        return False
    # Base64 and hex spell a block of zeros or ones with one letter.
    if repeat.unit in ("A", "F", "f") or is_filler(repeat.unit):
        is_a_drawing = "\n" in repeat.unit and not any(map(str.isalnum, repeat.unit))
        return reaches(repeat, LEFT_FILLER, by_words=False) or (is_a_drawing and repeat.times >= DRAWN_LINES)
    if len(repeat.unit) == 1:
        return len(repeat.span) >= RULE
    return reaches(repeat, LEFT_WORDS if _SPACED_WORD.search(repeat.unit * 3) else LEFT_AGAIN)


def _at_the_end(text: str, repeat: Repeat, cut_off: bool | None, prompt: str | None) -> Finding | None:
    if repeat.times < 2 or not _judged_here(repeat):
        return None
    if len(repeat.unit) == 1:
        return _one_character(text, repeat, cut_off)
    token = SPECIAL_TOKEN.search(repeat.unit * 2)
    if token and len(token[0]) == len("".join(repeat.unit.split())) and repeat.times >= SPECIAL_TOKENS:
        return _collapse(token[0], repeat)
    # Where nobody says why the reply ended, one that breaks off in mid-sentence was cut, and a refrain was not.
    stuck = _breaks_off(text, repeat) if cut_off is None else cut_off
    has_an_opening = bool(text[: repeat.span.start].strip())
    least = STUCK if has_an_opening else STUCK_FROM_THE_START
    if not reaches(repeat, least):
        return None
    if is_filler(repeat.unit) and not _AN_EQUATION.search(repeat.unit * 2):
        needed: tuple[tuple[float, int], ...] = STUCK_ON_FILLER if cut_off or _runs_out(text, repeat) else LEFT_FILLER
    else:
        needed = least if stuck else NOTHING_ELSE if prompt and not has_an_opening else ENDED_BY_ITSELF
    if not reaches(repeat, needed):
        return None
    return loop_finding(
        repeat, ", until the reply is cut off" if cut_off else ", up to the end", is_error=cut_off is not False
    )


def _runs_out(text: str, repeat: Repeat) -> bool:
    """Whether filler is too long to be meant. A table, a grid or a drawing that ends with a whole row is meant."""
    if not repeat.unit.strip(f"{_DRAWS_NOTHING} ") and repeat.times >= UP_TO_THE_LIMIT / 2:
        return True
    rows = repeat.unit.count("\n")
    ends_a_row = text[-len(repeat.unit) :].lstrip(" ,").startswith(("\r", "\n"))
    is_a_table = len(repeat.unit) > _NARROWEST_ROW * rows and repeat.times * rows < DRAWN_LINES
    is_finished = ends_a_row and is_a_table and not leaves_a_fence_open(text)
    return len(repeat.unit.encode(errors="replace")) * repeat.times >= PATTERN and not is_finished


def _one_character(text: str, repeat: Repeat, cut_off: bool | None) -> Finding | None:
    character, count, opening = repeat.unit, len(repeat.span), text[: repeat.span.start]
    if count < ONLY_EXCLAMATIONS:
        return None
    # llama.cpp writes "#" where its logits are NaN. A heading or a banner has a blank or a line break before it.
    is_glued = character == "#" and not opening[-1:].isspace() and not leaves_a_fence_open(text)
    if is_filler(repeat.unit) and not is_glued:
        needed = DIGITS if character.isdigit() else RULE
        # A rule has a line of its own.
        is_in_a_line = character in "#*=~" and opening[-2:].rstrip(" ").endswith(tuple(".!?。！？"))
        if is_in_a_line or (cut_off and (character.isdigit() or not character.isascii())):
            needed = UP_TO_THE_LIMIT
        if character in _DRAWS_NOTHING and not opening.strip():
            needed = AFTER_AN_OPENING
    elif opening.strip() or cut_off is False:
        needed = WHOLE_REPLY if cut_off else AFTER_AN_OPENING
    else:
        needed = ONLY_EXCLAMATIONS if character == "!" else WHOLE_REPLY
    closes_a_banner = opening.endswith("\n") and character * count in opening
    return _collapse(character, repeat) if count >= needed and not closes_a_banner else None


def _collapse(unit: str, repeat: Repeat, opening: str = "") -> Finding:
    count = round(repeat.times)
    opening = opening or ("The reply ends in" if repeat.span.start else "The reply is nothing but")
    hint = ' "!" is token 0 in some vocabularies, which is what argmax picks from NaN.' if unit == "!" else ""
    message = f"{opening} {quotation(unit)}, {count:,} times in a row.{hint}"
    return in_text(COLLAPSED_DISTRIBUTION, repeat.span, message, f"{quotation(unit)} over and over", repeats=count)


def loop_finding(repeat: Repeat, until: str, is_error: bool, times: float | None = None) -> Finding:
    times = times or repeat.times
    times = math.floor(times * 10) / 10 if times < 4 else int(times)
    message = f"{quotation(repeat.unit)} repeats {times:,} times{until}."
    return in_text(REPETITION_LOOP, repeat.span, message, "loops", "error" if is_error else "warning", repeats=times)


def _judged_here(repeat: Repeat) -> bool:
    """Blank runs and runs of U+FFFD have findings of their own."""
    return not is_blank(repeat.unit.replace("\ufffd", ""))


def is_stuck(text: str, cut_off: bool | None) -> bool:
    """Where nobody says why a reply ended, one that breaks off in mid-sentence or inside code was cut."""
    if cut_off is not None:
        return cut_off
    *_, before, last = "", *text.rsplit("\n", 2)
    is_half_a_row = last.startswith("|") and last.count("|") < before.count("|")
    closes = text[-1] in CLOSES_A_SENTENCE or text.endswith(("}$", ".$", "$$"))
    return not closes or text.endswith(":**") or is_half_a_row or leaves_a_fence_open(text)


def _breaks_off(text: str, repeat: Repeat) -> bool:
    next_character = text[-len(repeat.unit)]
    # A tag, a quotation mark or an asterisk with a word right behind it has opened something.
    closes = text[-1] in CLOSES_A_SENTENCE and not (text[-1] in ">\"'`*" and next_character.isalnum())
    return (next_character not in "\r\n" and not closes) or leaves_a_fence_open(text)


def reaches(repeat: Repeat, needed: tuple[tuple[float, int], ...], by_words: bool = True) -> bool:
    per_unit = len(repeat.unit.encode(errors="replace")) / BYTES_PER_TOKEN
    if by_words:
        # Short words take a token each. The difference leaves out a word that the unit's ends cut in two.
        per_unit = max(per_unit, len(_WORD.findall(repeat.unit * 2)) - len(_WORD.findall(repeat.unit)))
    return any(repeat.times >= times and repeat.times * per_unit >= tokens for times, tokens in needed)

"""Loops and collapses that show in text alone, judged by the same bars as a trace's."""

import math
import re
from collections.abc import Iterator

from workbench.analysis import repetition as bars
from workbench.analysis.catalogue import COLLAPSED_DISTRIBUTION, REPETITION_LOOP
from workbench.analysis.markers import SPECIAL_TOKEN, is_blank
from workbench.analysis.periods import Repeat, closing_repeats, inner_repeats
from workbench.analysis.text_finding import in_text, quotation
from workbench.schema.trace import Finding

# Without a tokenizer, lengths in tokens are estimated. Four bytes suits English and is cautious for the rest.
BYTES_PER_TOKEN = 4
# How often one character must repeat, up to the end, to be a collapse. No answer is only "!!!!".
ONLY_EXCLAMATIONS, WHOLE_REPLY, AFTER_AN_OPENING = 4, 16, 32
# Wider than any rule or row of emoji, and longer than any number that someone would write out.
RULE, DIGITS = 200, 512
SPECIAL_TOKENS = 8

_FEWEST_TIMES = min(times for times, _ in bars.LEFT_AGAIN + bars.LEFT_FILLER)
_CLOSES_A_SENTENCE = ".!?…。！？\"'”’)]}>;`|*"
# Other spellings of zeros and padding: `\x00`, `&nbsp;`, `0.0e+00`, `0.0f`.
_ESCAPES = re.compile(
    r"\\(?:x[0-9a-f]{2}|u[0-9a-f]{4}|[0nt])|&nbsp;|0x[0-9a-f]+|\d(?:e[-+]?\d+|[fjl]\b)", re.IGNORECASE
)
_LONGEST_ESCAPE = 8
_WORD = re.compile(r"\w+|[^\w\s]+")


def loops(text: str, cut_off: bool | None) -> Iterator[Finding]:
    end = len(text)
    for repeat in closing_repeats(text):
        if finding := _at_the_end(text, repeat, cut_off):
            end = repeat.span.start
            yield finding
            break
    for repeat in inner_repeats(text[:end], _FEWEST_TIMES):
        if _judged_here(repeat) and _is_long_though_left(repeat):
            yield _loop(repeat, "", grave=False)
            return


def _is_long_though_left(repeat: Repeat) -> bool:
    # Base64 and hex spell a block of zeros or ones with one letter.
    if repeat.unit in ("A", "F", "f") or _is_filler(repeat):
        return _reaches(repeat, bars.LEFT_FILLER, by_words=False)
    return len(repeat.span) >= RULE if len(repeat.unit) == 1 else _reaches(repeat, bars.LEFT_AGAIN)


def _at_the_end(text: str, repeat: Repeat, cut_off: bool | None) -> Finding | None:
    if repeat.times < 2 or not _judged_here(repeat):
        return None
    if len(repeat.unit) == 1:
        return _one_character(text, repeat, cut_off)
    token = SPECIAL_TOKEN.search(repeat.unit * 2)
    if token and len(token[0]) == len(repeat.unit.strip()) and repeat.times >= SPECIAL_TOKENS:
        return _collapse(token[0], repeat)
    # Where nobody says why the reply ended, one that breaks off in mid-sentence was cut, and a refrain was not.
    stuck = _breaks_off(text, repeat) if cut_off is None else cut_off
    if not _reaches(repeat, bars.STUCK):
        return None
    if _is_filler(repeat):
        needed: tuple[tuple[float, int], ...] = bars.STUCK_ON_FILLER if cut_off else bars.LEFT_FILLER
    else:
        needed = bars.STUCK if stuck else bars.FORCED_TO_THE_END
    if not _reaches(repeat, needed):
        return None
    return _loop(repeat, ", until the token limit" if cut_off else ", up to the end", grave=cut_off is not False)


def _one_character(text: str, repeat: Repeat, cut_off: bool | None) -> Finding | None:
    character, count, opening = repeat.unit, len(repeat.span), text[: repeat.span.start]
    if count < ONLY_EXCLAMATIONS:
        return None
    if _is_filler(repeat):
        needed = DIGITS if character.isdigit() else RULE
    elif opening.strip() or cut_off is False:
        needed = AFTER_AN_OPENING
    else:
        needed = ONLY_EXCLAMATIONS if character == "!" else WHOLE_REPLY
    closes_a_banner = opening.endswith("\n") and character * count in opening
    return _collapse(character, repeat) if count >= needed and not closes_a_banner else None


def _collapse(unit: str, repeat: Repeat) -> Finding:
    count = round(repeat.times)
    opening = "The reply ends in" if repeat.span.start else "The reply is nothing but"
    hint = ' "!" is token 0 in some vocabularies, which is what argmax picks from NaN.' if unit == "!" else ""
    message = f"{opening} {quotation(unit)}, {count:,} times in a row.{hint}"
    return in_text(COLLAPSED_DISTRIBUTION, repeat.span, message, f"{quotation(unit)} over and over", repeats=count)


def _loop(repeat: Repeat, until: str, grave: bool) -> Finding:
    times = math.floor(repeat.times * 10) / 10 if repeat.times < 4 else int(repeat.times)
    message = f"{quotation(repeat.unit)} repeats {times:,} times{until}."
    return in_text(REPETITION_LOOP, repeat.span, message, "loops", "error" if grave else "warning", repeats=times)


def _judged_here(repeat: Repeat) -> bool:
    """Blank runs and runs of U+FFFD have findings of their own."""
    return not is_blank(repeat.unit.replace("\ufffd", ""))


def _is_filler(repeat: Repeat) -> bool:
    # The unit may begin inside an escape, so each of its first few rotations is tried.
    unit = repeat.unit
    shifts = min(len(unit), _LONGEST_ESCAPE) if _ESCAPES.search(unit * 2) else 1
    turns = (unit[shift:] + unit[:shift] for shift in range(shifts))
    return any(bars.is_filler(plain.encode(errors="replace")) for plain in {_ESCAPES.sub("0", turn) for turn in turns})


def _breaks_off(text: str, repeat: Repeat) -> bool:
    next_character = text[-len(repeat.unit)]
    return next_character not in "\r\n" and text[-1] not in _CLOSES_A_SENTENCE


def _reaches(repeat: Repeat, needed: tuple[tuple[float, int], ...], by_words: bool = True) -> bool:
    per_unit = len(repeat.unit.encode(errors="replace")) / BYTES_PER_TOKEN
    if by_words:
        # Short words take a token each. The difference leaves out a word that the unit's ends cut in two.
        per_unit = max(per_unit, len(_WORD.findall(repeat.unit * 2)) - len(_WORD.findall(repeat.unit)))
    return any(repeat.times >= times and repeat.times * per_unit >= tokens for times, tokens in needed)

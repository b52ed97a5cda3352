"""Near-loops: text that goes over its own sentences and phrases again, with a word changed here and there."""

import re
from collections import Counter
from collections.abc import Iterator
from itertools import accumulate, groupby
from typing import NamedTuple

from workbench.analysis.asked import (
    asks_for_data,
    asks_for_many_rows,
    asks_for_refrains,
    asks_for_steps,
    asks_to_repeat,
)
from workbench.analysis.catalogue import REPETITION_LOOP
from workbench.analysis.filler import is_filler
from workbench.analysis.markers import leaves_a_fence_open
from workbench.analysis.periods import Repeat
from workbench.analysis.text_finding import in_text, quotation
from workbench.analysis.text_loops import is_stuck
from workbench.chat.reasoning import find_thinking
from workbench.schema.trace import Finding


class Rut(NamedTuple):
    """Of so many words in a row, this share ends a phrase that has now been said so many times."""

    words: int
    share: float
    times: int = 3


# In words. With a longer phrase, one changed word would make a whole short sentence look new.
PHRASE = 3
# The one that is an error, and the only one for songs and plans: it is longer than a last chorus that is sung twice.
CERTAIN = Rut(200, 0.9)
# Up to where the reply breaks off. Parallel items that each say something stay under two thirds.
STUCK = (Rut(100, 0.8), Rut(150, 0.7), Rut(250, 0.6))
# A long passage said again, until the reply breaks off. A summary keeps far fewer of the words.
SAID_AGAIN = Rut(150, 0.93, times=2)
# What the model got out of needs more, and a song more again.
LEFT, LEFT_SONG = (Rut(120, 0.92), Rut(250, 0.8)), Rut(300, 0.9)
# Inside one paragraph, with at most half as many different words, there are no parallel items to excuse it.
BABBLE = Rut(50, 0.9)
# Code, tables and sums are built of stock phrases, so only one that breaks off after this long has run away.
RUNAWAY = Rut(300, 0.9)
# Moves, notes, tags and verdicts draw on fewer words than this, and repeat by their nature.
FEWEST_WORDS = 12
# A summary says a sentence twice. In bytes, a sentence is longer than a name or a verdict.
COPIES, SENTENCE = 3, 24
# The share of a reply that copies of its own sentences must fill. Half will do where they stand side by side.
COPIED_TEXT, ONE_COPIED_SENTENCE = 0.35, 0.5

_WORDS_IN_A_PARAGRAPH, _MOSTLY_WORDS, _ALL_WORDS = 25, 0.6, 0.8
_SHORTEST, _LOOKED_AT = 160, 12_000
_PROBES, _PROBE_LENGTH, _ECHOES = (1, 0.92, 0.78, 0.58, 0.36, 0.96, 0.86, 0.68, 0.47, 0.24), 18, 5
# A Chinese word has about two characters.
_WORD = re.compile(r"[\u3040-\u9fff]{1,2}|[^\W\u3040-\u9fff]+")
_LIST_LABEL = re.compile(r"(?m)^[ \t*#]{0,12}\d{1,4}[.)、]|(?<= )\d{1,4}\.(?= [A-Z])")
_CLOSED_CODE = re.compile(r"(?s)```.*?```")
STRUCTURE = re.compile(r"[|{}<>=\\\[\]_$]|\w\(")
_SENTENCE = re.compile(r"[^\W_](?:[^\n.!?。！？]++|[.!?](?!\s))*+")
_LETTER = re.compile(r"[^\W\d_]")
_HEX_BYTE = re.compile("[a-f]{2}")
_NUMBER_BUT_NO_YEAR = re.compile(r"(?<!\d)\d{1,3}(?!\d)")
_STANZA = re.compile(r"(?:[^\W\d][^\n:]{8,70}(?:\n|\Z)){2,12}")
_PART_OF_A_SONG_OR_PLAN = re.compile(
    r"(?im)^\W{0,6}(?:chorus|verse|refrain|hook|припев|куплет|副歌|サビ|후렴"
    r"|(?:day|week|день|неделя) 2\b|tuesday|вторник)"
)


class _Reply(NamedTuple):
    text: str
    # The same, with blanks for reasoning that is over, closed code blocks and the numbers of lists.
    prose: str
    prompt: str | None


def stale_text(text: str, cut_off: bool | None, prompt: str | None) -> Iterator[Finding]:
    if len(text) < _SHORTEST or not _may_be_stale(text):
        return
    # An answer is often drafted in the reasoning first.
    thought = thinking.end if (thinking := find_thinking(text)) and thinking.is_closed else 0
    prose = _CLOSED_CODE.sub(_blank, text[thought:])[-_LOOKED_AT:]
    if len(prose.strip()) < _SHORTEST or ("```" in text and not _may_be_stale(prose)):
        return
    reply = _Reply(text, _LIST_LABEL.sub(_blank, prose).rjust(len(text)), prompt)
    stuck = is_stuck(text, cut_off)
    may_repeat = has_refrains(prose, prompt)
    finding = _stale_words(reply, stuck, may_repeat) or (_runaway(reply) if stuck else None)
    if finding := finding or (None if may_repeat else _copied_sentences(reply)):
        yield finding


def has_refrains(text: str, prompt: str | None) -> bool:
    return bool(_PART_OF_A_SONG_OR_PLAN.search(text)) or asks_for_refrains(prompt) or _has_a_chorus(text)


def _blank(found: re.Match[str]) -> str:
    return " " * len(found[0])


def _may_be_stale(text: str) -> bool:
    """Far quicker than counting the phrases. The probes lie closer together towards the end."""
    text, echoes = text[-_LOOKED_AT:], 0
    for tried, place in enumerate(_PROBES):
        if tried == len(_PROBES) // 2 and not echoes:
            return False
        end = int(place * len(text))
        probe = text[end - (_PROBE_LENGTH if text[end - 1] < "\u3040" else _PROBE_LENGTH // 2) : end]
        if "   " not in probe and (count := text.count(probe)) > 1:
            echoes += min(count, COPIES) - 1
    return echoes >= _ECHOES


def _has_a_chorus(text: str) -> bool:
    stanzas = Counter(stanza.strip(" \n.") for stanza in text.split("\n\n"))
    return any(times > 1 and _STANZA.fullmatch(stanza) for stanza, times in stanzas.items())


def _words(reply: _Reply) -> list[str]:
    return [*map(str.lower, _WORD.findall(reply.prose))]


def _times_said(words: list[str]) -> list[int]:
    """For each word, how often the phrase that it ends has come so far."""
    said: dict[tuple[str, ...], int] = {}
    times = [1] * (PHRASE - 1)
    for phrase in zip(*(words[shift:] for shift in range(PHRASE)), strict=False):
        said[phrase] = count = said.get(phrase, 0) + 1
        times.append(count)
    return times


def _in_a_rut(times: list[int], rut: Rut, at_the_end: bool) -> range | None:
    """The last such stretch of words."""
    stale = [0, *accumulate(each >= rut.times for each in times)]
    needed, ends = rut.share * rut.words, range(len(times), rut.words - 1, -1) if stale[-1] >= rut.words / 2 else ()
    found = (end for end in ends[: 1 if at_the_end else None] if stale[end] - stale[end - rut.words] >= needed)
    return range(end - rut.words, end) if (end := next(found, 0)) else None


def _stale_words(reply: _Reply, stuck: bool, may_repeat: bool) -> Finding | None:
    words = _words(reply)
    times = _times_said(words)
    closing = [CERTAIN, *(() if may_repeat else (*STUCK, SAID_AGAIN))] if stuck else []
    for rut in (*closing, *([LEFT_SONG] if may_repeat else LEFT), BABBLE):
        if not (stretch := _in_a_rut(times, rut, at_the_end=rut in closing or may_repeat)):
            continue
        span, own = _place(reply, stretch), words[stretch.start : stretch.stop]
        worded = [word for word in own if word.isalpha() and len(word.encode()) > 1 and not _HEX_BYTE.fullmatch(word)]
        lines = reply.text.count("\n", span.start, span.stop)
        is_running_text = lines < rut.words / _WORDS_IN_A_PARAGRAPH
        is_varied, is_prose = len(set(worded)) >= FEWEST_WORDS, _is_prose(reply, span, len(own))
        # A list of verdicts answers each line of the prompt, and moves have letters and numbers for names.
        is_unasked = reply.prompt and reply.prompt.count("\n") < lines and len(worded) >= _ALL_WORDS * len(own)
        if len(worded) < _MOSTLY_WORDS * len(own) or not (is_varied or is_running_text or is_unasked):
            continue
        if rut is BABBLE and not (is_running_text and len(set(own)) <= len(own) / 2):
            continue
        if is_prose or (rut is CERTAIN and reply.prompt and not asks_for_data(reply.prompt)):
            return _finding(reply, span, words, rut, is_error=rut is CERTAIN and is_varied and is_prose)
    return None


def _is_prose(reply: _Reply, span: range, words: int) -> bool:
    marks = STRUCTURE.findall(reply.prose, span.start, span.stop)
    return len(marks) < words / 10 and not leaves_a_fence_open(reply.text[: span.stop])


def _runaway(reply: _Reply) -> Finding | None:
    """Rows, lines of code or steps of a sum in which only numbers change, and which nobody asked for."""
    if not reply.prompt:
        return None
    without_numbers = reply._replace(prose=re.sub(r"\d+", _blank, reply.prose))
    words = _words(without_numbers)
    times = _times_said(words)
    if not (stretch := _in_a_rut(times, RUNAWAY, at_the_end=True)):
        return None
    if asks_for_many_rows(reply.prompt, max(times[stretch.start :])):
        return None
    return _finding(without_numbers, _place(without_numbers, stretch), words, RUNAWAY, is_error=False)


def _place(reply: _Reply, stretch: range) -> range:
    places = [word.span() for word in _WORD.finditer(reply.prose)]
    return range(
        places[stretch.start][0], places[stretch.stop - 1][1] if stretch.stop < len(places) else len(reply.text)
    )


def _finding(reply: _Reply, span: range, words: list[str], rut: Rut, is_error: bool) -> Finding | None:
    phrase, times = Counter(zip(*(words[shift:] for shift in range(PHRASE)), strict=False)).most_common(1)[0]
    unit = " ".join(phrase)
    if (
        is_filler(f"{unit} ")
        or _is_asked_for(reply, unit, times)
        or reply.text[span.start :][:200] in (reply.prompt or "")
    ):
        return None
    which = f"The last {rut.words}" if span.stop == len(reply.text) else f"{rut.words}"
    message = f"{which} words mostly go over earlier phrases again. {quotation(unit)} comes {times:,} times."
    return in_text(REPETITION_LOOP, span, message, "loops", "error" if is_error else "warning")


def _is_asked_for(reply: _Reply, unit: str, times: int) -> bool:
    return asks_to_repeat(reply.prompt, Repeat(range(times * (len(unit) + 1)), f"{unit} "))


def _is_a_statement(text: str) -> bool:
    """Rather than a name, a heading, a blank to fill in, or a line of code."""
    is_long = len(text.encode(errors="replace")) >= SENTENCE and len(_LETTER.findall(text)) > len(text) / 2
    return is_long and not STRUCTURE.search(text) and not text.endswith((":", "：", "**", ";"))


def _copied_sentences(reply: _Reply) -> Finding | None:
    if leaves_a_fence_open(reply.text):
        return None
    said = Counter(sentence.strip() for sentence in _SENTENCE.findall(reply.prose))
    again = {sentence: times for sentence, times in said.items() if times > 1 and _is_a_statement(sentence)}
    sentence = max(again, key=again.__getitem__, default="")
    if (times := again.get(sentence, 0)) < COPIES or _is_asked_for(reply, sentence, times):
        return None
    lines = [line.strip() for line in reply.prose.split("\n") if line.strip()]
    in_one_paragraph = any(line.count(sentence) >= COPIES for line in lines)
    in_a_row = any(sentence in line and len([*run]) >= COPIES for line, run in groupby(lines))
    # A reply may quote its prompt at every step.
    copied = sum(len(each) * (n - 1) for each, n in again.items() if in_a_row or each not in (reply.prompt or ""))
    share = copied / sum(len(each) * n for each, n in said.items())
    if in_one_paragraph or in_a_row:
        needed = COPIED_TEXT / 2
    elif _NUMBER_BUT_NO_YEAR.search(sentence) or asks_for_steps(reply.prompt):
        # Moves and steps come again by their nature.
        return None
    else:
        # Parts that are built alike, such as the questions of a quiz, may share one sentence and still say something.
        needed = COPIED_TEXT if len(again) > 1 else ONE_COPIED_SENTENCE
    if share < needed:
        return None
    # Only the first copy, since a server lane leaves a stream that a long loop runs to the end of.
    start = reply.prose.index(sentence, reply.prose.index(sentence) + len(sentence))
    span = range(start, start + len(sentence))
    message = f"Copies of earlier sentences fill {share:.0%} of the reply. {quotation(sentence)} comes {times:,} times."
    return in_text(REPETITION_LOOP, span, message, "loops", "warning")

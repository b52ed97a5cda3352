"""Word salad: words with no grammar between them, scraps of many scripts, or a stream of symbols."""

import re
from collections.abc import Iterator
from itertools import islice, pairwise

from workbench.analysis.asked import asks_for_bare_words, asks_for_symbols
from workbench.analysis.catalogue import GIBBERISH
from workbench.analysis.markers import is_in_code
from workbench.analysis.text_finding import in_text, quotation
from workbench.schema.trace import Finding

# Words in a row with no punctuation. The longest sentences have commas, and speech written down has small words.
UNPUNCTUATED = 80
# Grammar uses words again: of 80 words of prose, at most about nine in ten differ.
ALL_DIFFERENT = 0.94
# Grammar also needs short words. Those of up to three letters are a third of English, and a seventh of Finnish.
SHORT, FEW_SHORT = 3, 0.1
# Under a repetition penalty, sentences use no word twice. They still need this share of words that only join others.
JOINING = 0.15
# Below this share of different words it is a loop or data.
VARIED = 0.5
# With punctuation it takes more words, nearly all different, and too few separators for a list.
PUNCTUATED, NEVER_AGAIN, LIST_SEPARATORS = 120, 0.96, 0.15
# Tokens picked at random show sooner, since some are glued to the word before: "moreoverHealth".
SCRAPS, GLUED = 48, 3
# Chinese without a stop. Of 200 characters of prose, about six in ten differ.
IDEOGRAPHS, IDEOGRAPHS_DIFFERENT = 200, 0.75
# Tokens picked at random glue scripts together inside words. A phrase book keeps them apart.
SCRIPT_WINDOW, SCRIPTS, JOINTS, ODD_JOINTS = 400, 3, 6, 2
# Fewer will do where letters of so many scripts each stand alone inside a Latin word.
SCRIPTS_INSIDE_WORDS = 2
# With spaces between them, the script changes so often, and so many words are pieces of code.
FEWEST_CHANGES, PIECES_OF_CODE = 4, 3
# Of so many words without a stop, this share is two words run together.
RUN_TOGETHER = 0.25
# Symbols to the end, of more kinds than Morse, a rule or a tally uses.
SYMBOLS, KINDS_OF_SYMBOL = 300, 12
# Where all logits tie, top-k keeps the first tokens. In most vocabularies those are "!" to "`", in ASCII's order.
FIRST_TOKENS, RARE_SYMBOLS = 24, 4

_SHORTEST = 4 * UNPUNCTUATED
# A reply with more stretches than this that look like salad and are not is a manual of some kind.
_MOST_TRIED = 16
_JOINING_WORDS = re.compile(
    r"(?i)\b(?:an?|the|th(?:is|at|ese|ose|e[mny]|eir|ere|an|rough|us)|of|o[nr]|i[nfst]|its|into|to|for|from|with(?:in|out)?"
    r"|a[st]|by|and|but|so|not?|also|be(?:en|ing|cause|fore|tween)?|are|was|were|ha(?:s|d|ve)|do(?:es)?|can|will|may|might"
    r"|[cw]ould|should|must|wh(?:ich|o|at|en|ere|ile)|how|you|your|we|our|us|h(?:e|is|im|er)|she|such|like|about|after"
    r"|upon|over|under|until|during|since|along|around|towards?|among|all|any|each|some|both|other|more|most|only|just)\b"
)
_CLAUSE_END = re.compile(r"[.,;:!?](?:[\"')*]{0,2} )|[|\t•·，、。；।،]| [-–—/>→] ")
_GLUED = re.compile(r"[A-Za-z]{1,20}?[a-z]{2}[A-Z]")
_JOINT, _OF_CODE = re.compile("[a-z][A-Z]"), frozenset(".,;:=(){}<>#@/|`\\")
_BROKEN_OFF = re.compile(r"[._][A-Za-z]|[)\]}][)\]}{>;]")
_NAME_IN_CODE = re.compile(r"[A-Za-z]{3,}[._][A-Za-z]{3,}$|[A-Z]?[a-z]{3,}[A-Z][a-z]+$")
_STOP = re.compile(r"[、。，]|[.!?]\Z")
_WORDLIKE = re.compile(r"[^\W\d_]{2}")
_IDEOGRAPHS = re.compile(rf"[\u4e00-\u9fff]{{{IDEOGRAPHS},}}")
# Greek is left out, since science glues it to Latin.
_SCRIPTS = {
    "latin": "A-Za-z\xc0-\xd6\xd8-\xf6\xf8-\u024f",
    "east": "\u3040-\u30fa\u4e00-\u9fff",
    "hangul": "\uac00-\ud7a3",
    "cyrillic": "\u0400-\u04ff",
    "hebrew": "\u05d0-\u05ea",
    "arabic": "\u0620-\u065f",
    "indic": "\u0900-\u0dff",
    "thai": "\u0e00-\u0eff",
}
_SCRIPT_RUN = re.compile("|".join(f"(?P<{name}>[{letters}]+)" for name, letters in _SCRIPTS.items()))
# These are written without spaces, or with endings, so they touch any foreign word that they quote.
_TOUCHING = {"east", "hangul", "thai"}
_GREEK_IN_A_WORD = re.compile("[a-z]{3}[α-ω]{2}")
_BETWEEN_LETTERS = re.compile(r"(?<=[a-z\d]{2}).(?=[a-z]{2})")
_EASTERN_LEADS = bytes(range(0xE4, 0xEA))
_NO_LEAD = bytes(set(range(256)) - {*range(0xD0, 0xE1), *_EASTERN_LEADS})
_FIRST_TOKENS = "".join(map(chr, range(ord("!"), ord("a"))))
_IN_ORDER = re.compile(r"#\$%(?:&'|\^&)")
_FORMULA = re.compile(r"=[A-Z]{2,}\(.*\)`*")
_CLOSING_SYMBOLS = re.compile(r"[ -@\[-`{-~]*")


def salad(text: str, prompt: str | None) -> Iterator[Finding]:
    for span, what in islice(_suspects(text, prompt), _MOST_TRIED):
        stretch = text[span.start : span.stop]
        is_quoted = is_in_code(text, span.start) and "```" in text[span.stop :]
        is_given = prompt and stretch[len(stretch) // 2 :][:60] in prompt
        if not (is_quoted or is_given or asks_for_bare_words(prompt, len(stretch.split()))):
            yield in_text(GIBBERISH, span, f"The reply holds {what}: {quotation(stretch.lstrip())}.", "word salad")
            return


def is_a_scrap_of_salad(text: str) -> bool:
    """For a line that someone has reported as broken: three scripts, a word that mixes two, and no sentence's end."""
    runs = list(_SCRIPT_RUN.finditer(text[:SCRIPT_WINDOW]))
    joints = ({one.lastgroup, other.lastgroup} for one, other in pairwise(runs) if one.end() == other.start())
    scripts = len({run.lastgroup for run in runs}) + bool(_GREEK_IN_A_WORD.search(text))
    is_glued = any("latin" in each for each in joints) or _GREEK_IN_A_WORD.search(text)
    # A translation quotes a word or two of each language.
    is_long = sum(run.lastgroup == "latin" for run in runs) >= FEWEST_CHANGES
    return scripts >= SCRIPTS and is_long and bool(is_glued) and not (_STOP.search(text) or "\n" in text.strip())


def _suspects(text: str, prompt: str | None) -> Iterator[tuple[range, str]]:
    # A character's first byte tells its script, and bytes are quicker to sift than characters.
    leads = b"" if text.isascii() else text.encode(errors="ignore").translate(None, _NO_LEAD)
    if leads.translate(None, _EASTERN_LEADS):
        yield from _mixed_scripts(text)
        yield from _loose_scraps(text)
    if len(leads) >= IDEOGRAPHS:
        for run in _IDEOGRAPHS.finditer(text):
            if len(set(run[0][-IDEOGRAPHS:])) >= IDEOGRAPHS_DIFFERENT * IDEOGRAPHS:
                yield range(*run.span()), f"{len(run[0]):,} characters that form no sentence"
    at, lines = 0, text.split("\n")
    for line in lines if max(map(len, lines)) >= _SHORTEST else ():
        if len(line) >= _SHORTEST and line.count(" ") >= SCRAPS - 1:
            yield from _without_grammar(line, at)
        at += len(line) + 1
    yield from _first_tokens(text, prompt)
    yield from _closing_symbols(text)


def _without_grammar(line: str, at: int) -> Iterator[tuple[range, str]]:
    searched = 0
    for clause in _CLAUSE_END.split(line):
        if clause.count(" ") >= UNPUNCTUATED - 1 and any(map(_is_a_heap, _windows(clause, UNPUNCTUATED))):
            start = line.index(clause, searched)
            yield range(at + start, at + start + len(clause)), f"{len(clause.split()):,} words that form no sentence"
            return
        searched += len(clause)
    span = range(at, at + len(line))
    if line.count(" ") >= PUNCTUATED and any(map(_is_flat, _windows(line, PUNCTUATED))):
        yield span, f"{len(line.split()):,} words with no grammar between them"
    elif len(_JOINT.findall(line)) >= GLUED and any(map(_are_scraps, _windows(line, SCRAPS))):
        yield span, f"{len(line.split()):,} words, of which some are run together"


def _windows(text: str, size: int) -> Iterator[list[str]]:
    """From the end, where salad is thickest."""
    words = text.split()
    return (words[end - size : end] for end in range(len(words), size - 1, -size // 2))


def _is_a_heap(words: list[str]) -> bool:
    different = len(set(words)) / len(words)
    few_short = sum(len(word) <= SHORT for word in words) <= FEW_SHORT * len(words)
    is_loose = different >= ALL_DIFFERENT or (few_short and different >= VARIED)
    return is_loose and _are_words(words) and not _are_joined(words)


def _is_flat(words: list[str]) -> bool:
    return _never_repeats(words) and not _are_joined(words)


def _are_joined(words: list[str]) -> bool:
    """As English joins them."""
    return len(_JOINING_WORDS.findall(" ".join(words))) >= JOINING * len(words)


def _never_repeats(words: list[str]) -> bool:
    if len(set(words)) < NEVER_AGAIN * len(words):
        return False
    # Languages with many endings repeat few words, and few of them are written in ASCII alone.
    is_plain = sum(map(str.isascii, words)) >= 0.9 * len(words)
    is_a_list = sum(word[-1] in ",;:" or not word.strip("-–—/|•·") for word in words) > LIST_SEPARATORS * len(words)
    return is_plain and not is_a_list and _are_words(words)


def _are_scraps(words: list[str]) -> bool:
    if sum(len(word) <= SHORT for word in words) > 2 * FEW_SHORT * len(words):
        return False
    # Names in code are run together too, and brackets, dots or commas stand between them.
    is_bare = sum(not _OF_CODE.isdisjoint(word) for word in words) <= FEW_SHORT * len(words)
    if is_bare and sum(bool(_JOINT.search(word)) for word in words) >= RUN_TOGETHER * len(words):
        return len(set(words)) >= 0.8 * len(words)
    return _never_repeats(words) and sum(bool(_GLUED.match(word)) for word in words) >= GLUED


def _are_words(words: list[str]) -> bool:
    """Rather than numbers, hashes, paths or attributes."""
    wordlike = sum(bool(_WORDLIKE.search(word)) and not re.search(r"[\d=/\\]", word) for word in words)
    return wordlike >= 0.8 * len(words)


def _mixed_scripts(text: str) -> Iterator[tuple[range, str]]:
    for start in range(0, len(text), SCRIPT_WINDOW // 2):
        joints, before = [], None
        for run in _SCRIPT_RUN.finditer(text, start, start + SCRIPT_WINDOW):
            if before and before.end() == run.start():
                joints.append((before, run))
            before = run
        pairs = [{left.lastgroup, right.lastgroup} for left, right in joints]
        odd = sum(not pair & _TOUCHING for pair in pairs)
        inside = {run.lastgroup for _, run in joints if _BETWEEN_LETTERS.match(text, run.start())} - {"latin"}
        is_dense = odd >= ODD_JOINTS and len(joints) >= JOINTS and len(set().union(*pairs)) >= SCRIPTS
        if is_dense or (odd and len(inside) >= SCRIPTS_INSIDE_WORDS):
            yield range(joints[0][0].start(), len(text)), "scraps of several scripts, run together"
            return


def _loose_scraps(text: str) -> Iterator[tuple[range, str]]:
    """A phrase book has stops between its languages, and an answer about code has whole names."""
    tail = text[-SCRIPT_WINDOW:].rpartition("\n")[2]
    words = tail.split()
    # Nearly every healthy reply leaves here, before its scripts are counted.
    if _STOP.search(tail) or not (broken_off := sum(bool(_BROKEN_OFF.match(word)) for word in words)):
        return
    scripts = [run.lastgroup for run in _SCRIPT_RUN.finditer(tail)]
    changes = sum(one != other for one, other in pairwise(scripts))
    is_mixed = len(set(scripts)) >= SCRIPTS and changes >= max(FEWEST_CHANGES, len(words) / 8)
    is_listed = sum(word[-1] in ",;:/|" or word[0] in "`'\"(" for word in words) > FEW_SHORT * len(words)
    pieces = broken_off + sum(bool(_NAME_IN_CODE.match(word)) for word in words)
    if is_mixed and pieces >= PIECES_OF_CODE and not (is_listed or _are_joined(words)):
        yield range(len(text) - len(tail), len(text)), "scraps of several scripts and of code"


def _closing_symbols(text: str) -> Iterator[tuple[range, str]]:
    tail = text[-SYMBOLS:]
    if len(tail) == SYMBOLS and _CLOSING_SYMBOLS.fullmatch(tail):
        symbols = [character for character in tail if character not in " 0123456789"]
        # Arithmetic and lists of numbers are mostly digits.
        if len(set(symbols)) >= KINDS_OF_SYMBOL and len(symbols) >= 0.6 * SYMBOLS:
            yield range(len(text) - SYMBOLS, len(text)), "symbols at random, up to its end"


def _first_tokens(text: str, prompt: str | None) -> Iterator[tuple[range, str]]:
    run = text[len(text.rstrip(_FIRST_TOKENS)) :]
    # Arithmetic uses few of these, and a listing of ASCII or of a keyboard has them in order.
    if len(run) < FIRST_TOKENS or sum(mark in run for mark in "!\"#$%&';?@") < RARE_SYMBOLS or _IN_ORDER.search(run):
        return
    # Tied tokens come about equally often, where a regex leans on a few.
    is_even = max(map(run.count, set(run))) <= 4 + len(run) / 8
    if is_even and not (_FORMULA.fullmatch(run.lstrip("`")) or asks_for_symbols(prompt)):
        yield range(len(text) - len(run), len(text)), "only a vocabulary's first tokens, as when all logits tie"

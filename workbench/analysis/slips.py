"""Garbage too short to show as word salad: a reply's end is thick with pairs that no writer puts side by side."""

import re
from collections import Counter
from collections.abc import Iterator
from operator import eq

from workbench.analysis.asked import asks_for_bare_words, asks_for_keywords, asks_for_slips
from workbench.analysis.catalogue import GIBBERISH
from workbench.analysis.markers import leaves_a_fence_open
from workbench.analysis.text_finding import in_text, quotation
from workbench.schema.trace import Finding, Severity

# In characters. A broken model does not recover, so only the end is read.
TAIL = 320
# So many different slips make a warning, and so many an error.
FEWEST, CERTAIN = 5, 7
# Grammar needs short words and stops. So many words that have hardly any of either count for two slips.
HEAP, SHORT, FEW = 16, 3, 0.15
# With this share of its words marked as code, paths or formulas, a text is no prose.
OF_CODE = 0.3

_SHORTEST, _MOST_TRIED = 60, 32
_OPENERS = "the|an|of|their|your|and|or|with|from|than"
_OTHER_LETTER = "[\u0400-\u04ff\u05d0-\u05ea\u0621-\u064a\u0e00-\u0eff]"
_TWO_SCRIPTS = "words in two scripts"
# Each with how often it may count.
_KINDS = {
    "doubled words": (r"\b(?!d[aei][enrs]\b|[nv]ous|had|that)([a-z]+)[ \xa0]+\1\b(?![-'’])", 3),
    "phrases left open": (
        rf"(?<![\w'’\"`-])(?:(?:the|their|your) +(?:{_OPENERS}|a|in|to|is|as|for)"
        r"|(?:of|and|or|with|from|than|in|to) +(?:of|and|or)(?! from)|(?:the|their|your|of|and|or|with) ?[,.:])(?!\S)",
        4,
    ),
    "clashing marks": (
        r"[,:;—](?<!::)[,;:](?![:,]|(?<=,,)\w)|(?<=[a-z]{4})[.?!][,:]|,\.(?!\.)|(?<!\\)[(\[“‘] +[^\s\]]|\?\.",
        4,
    ),
    "stray stops": (r"(?<![\d.]\s)(?<!\S)[.,]\s+[^\s.\d]|(?<=[a-z]{3})[?!;)][a-z]{3}", 2),
    "words run together": (r"(?<![^ ])(?<!  )[A-Za-z][a-z]{2,}[A-Z][A-Za-z]*+(?= (?!as |= )|\Z)", 4),
    "overlong words": (r"(?<![\w/.-])[a-z]{22,}", 3),
    "stammers": (r"(?=([a-z])(?!\1\1))([a-z]{3,12})\2", 3),
    "long stammers": (r"(?=([A-Za-z])(?!\1\1))([a-z]{3,12}|[A-Z]{2})\2\2|(?<=([a-hj-vyz]))\3\3(?!\3)[a-z]", 2),
    _TWO_SCRIPTS: (
        rf"[a-z]{_OTHER_LETTER}|{_OTHER_LETTER}[a-z]|(?<=[a-z]{{2}})[\u3040-\u9fff]{{1,4}}(?= ?[A-Za-z]{{2}})",
        3,
    ),
}
# One habit explains any number of these: playful speech, or blanks around marks. So they are never enough alone.
_HABITS = (("doubled words", "stammers", "long stammers", "overlong words"), ("clashing marks", "stray stops"))
_SLIPS = {name: (re.compile(pattern), most) for name, (pattern, most) in _KINDS.items()}
# Quick to find. Garbage nearly always has one of these, a doubled word, or few short words.
_SIGN = re.compile(r"[A-Z](?<=[a-z]{3}.)|[,:;.](?<=[,:;—? ].)|[(\[“‘] ")
_MARKED = re.compile(r"[=|\\/<>{}_`#$@*+]|\w[(\[]|;$|--|\d|^[A-Z]{2,}$")
_WORD = re.compile(r"[^\W\d_]{2}")
_CAPITAL = re.compile(r"(?<![^ ])[a-z]+ [A-Z][a-z]")
_PAIRED, _BRACKET = re.compile(r"\([^()]*\)|\[[^\[\]]*\]|\{[^{}]*\}"), re.compile(r"[()\[\]{}]")
_INDENT = re.compile(r"\n(?:  |\t)")


def garbage(text: str, prompt: str | None) -> Iterator[Finding]:
    if (found := slips(text)).total() < FEWEST:
        return
    tail = text[-TAIL:]
    if not (prompt and (_is_wanted(prompt, tail) or ("no grammar" in found and asks_for_keywords(prompt)))):
        kinds = " and ".join(name for name, _ in found.most_common(2))
        message = f"The reply ends in garbage, with {kinds}: {quotation(tail.lstrip())}."
        severity: Severity = "error" if found.total() >= CERTAIN else "warning"
        yield in_text(GIBBERISH, range(len(text) - len(tail), len(text)), message, "garbage", severity)


def slips(text: str) -> Counter[str]:
    """At its end, by kind. None in code, formulas or drawings."""
    words = (tail := text[-TAIL:]).split()
    if len(tail) < _SHORTEST or not _may_slip(tail, words) or not _is_prose(text, tail, words):
        return Counter()
    found = Counter(
        {name: min(most, len({each[0] for each in slip.finditer(tail)})) for name, (slip, most) in _SLIPS.items()}
    )
    for habit in _HABITS:
        while sum(map(found.__getitem__, habit)) >= FEWEST:
            found[max(habit, key=found.__getitem__)] -= 1
    # Other scripts quote Latin words without a space, and their words have other lengths.
    if len(tail.encode(errors="replace")) > 1.5 * len(tail):
        del found[_TWO_SCRIPTS]
    elif _is_a_heap(tail, words):
        found["no grammar"] = 2
        found["capitals at random"] = min(2, len(_CAPITAL.findall(tail)) // 2 - 1)
    unpaired = _BRACKET.findall(_PAIRED.sub("", _PAIRED.sub("", tail)))
    # The end of a text may begin inside one kind of bracket, and break off inside another.
    found["stray brackets"] = len({*unpaired}) - 2
    return +found


def _is_wanted(prompt: str, tail: str) -> bool:
    """A reply may also quote or rework a text that is full of them."""
    if asks_for_slips(prompt) or asks_for_bare_words(prompt, len(tail.split())) or tail[-_SHORTEST:] in prompt:
        return True
    return any(slips(prompt[:end]).total() >= FEWEST - 1 for end in range(len(prompt), 0, -TAIL // 2)[:_MOST_TRIED])


def _may_slip(tail: str, words: list[str]) -> bool:
    return bool(_SIGN.search(tail)) or any(map(eq, words, words[1:])) or _is_a_heap(tail, words) or len(words) < HEAP


def _is_prose(text: str, tail: str, words: list[str]) -> bool:
    if "```" in tail or leaves_a_fence_open(text) or len(_INDENT.findall(tail)) > 1:
        return False
    marked, worded = (sum(1 for word in words if each.search(word)) for each in (_MARKED, _WORD))
    return marked < OF_CODE * len(words) <= worded


def _is_a_heap(tail: str, words: list[str]) -> bool:
    most = FEW * len(words) + 1
    if len(words) < HEAP or tail.count("\n") > 2 or len([word for word in words if len(word) <= SHORT]) > most:
        return False
    is_of_names = sum(word[0].isupper() for word in words) > len(words) / 2
    return sum(word[-1] in ".,;:" for word in words) <= most / 3 and not is_of_names

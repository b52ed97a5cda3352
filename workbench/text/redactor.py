"""The one redactor, for import, save, export and scan. It finds keys by their form or their label."""

import re
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import islice
from typing import Any

from workbench.text.home_folders import home_spans

KEY = "[key]"
# A field whose whole value is a key, whatever that looks like.
KEY_FIELD = re.compile(
    r"(?i)(?:^|[_-])(?:api[_-]?key|authorization|password|secret|cookie|(?:access|auth|hf|hub)[_-]token)$"
)

_BY_FORM = re.compile(
    r"(?:(?<![A-Za-z0-9-])|(?<=\\[nrt]))(?P<key>"
    r"sk-(?=[\w*-]{0,200}[\d*]|[\w-]{0,200}[A-Za-z]{20})[\w*-]{8,}+"
    r"|(?:hf|gsk|gh[oprsu]|github_pat|r8|api_org|[sr]k_(?:live|test))_(?=\w{0,40}[A-Za-z0-9]{16})\w++"
    r"|(?:xai|nvapi|pplx|glpat|xox[abpsr])-(?=[\w-]{0,80}[\dA-Z])[\w-]{16,}+"
    r"|AIza[\w-]{20,}+|A[KS]IA[0-9A-Z]{16}|(?<!_)eyJ[\w-]{8,2048}+\.[\w-]{8,}+\.?[\w-]*+)",
    re.ASCII,
)
_VALUE = r"""(?P<key>[^\s"'`\\,;&^<>(){}\[\]\x80-\U0010ffff]{1,4096}+)(?![(\[])"""
_QUOTE = r"""[\\^`]{0,3}["'“”‘’`]"""
_MAYBE_QUOTE = rf"(?:{_QUOTE})?"
_IS = rf"{_MAYBE_QUOTE}\]?[ \t]{{0,8}}[:=：][ \t]{{0,8}}"
_NAMES = (
    r"api[-_ ]?key|(?:secret|access|private|subscription|auth|openai)[-_]?key|(?<=_)secret|passw(?:or)?d"
    r"|(?:hf|hub|access|auth|api|bearer|session|refresh|github|modelscope)[-_]?token"
)
# In Unicode, "k", "s" and "i" have cases outside ASCII, and `_VALUE` would leave them out.
_compile = partial(re.compile, flags=re.IGNORECASE | re.ASCII)
# Whatever follows these is a key, unless it is a placeholder.
_AFTER_A_LABEL = [
    _compile(rf"authorization{_IS}{_MAYBE_QUOTE}(?:bearer|basic|token|key)[ \t]{{1,8}}{_VALUE}"),
    _compile(rf"(?:{_NAMES})(?:{_IS}{_QUOTE}|=|(?<=key):){_VALUE}"),
    _compile(rf"--(?:(?:[a-z]{{1,12}}+[-_])?(?:{_NAMES})|token|oauth2-bearer)[ =]{_MAYBE_QUOTE}{_VALUE}"),
    _compile(rf"curl\b.{{0,2000}}?\s(?:-u|--user)[ =]{_MAYBE_QUOTE}[\w.@-]{{0,64}}:{_VALUE}"),
    _compile(r"""://(?P<key>[^\s/:@"']{0,128}:[^\s/@"']{1,256}|[^\s/:@"']{8,256})@"""),
]
# These are ordinary words too, so the value must look like a key.
_AFTER_A_WORD = _compile(
    rf"(?:bearer |--key[ =]|\s-u [\w.@-]{{0,64}}:|[?&](?:sig|signature|code|auth)=|(?:{_NAMES}|authorization|cookie"
    rf"|密钥|令牌|(?<![a-z])(?:key|token|secret))(?: provided)?(?:{_IS}| is | ?[是为] ?)){_MAYBE_QUOTE}{_VALUE}"
)
# Every label above holds one of these. Few texts do, and this is many times quicker than looking for the labels.
_MAY_HOLD_A_LABEL = re.compile(
    r"(?:key|token|secret|passw(?:or)?d|authorization|cookie|密钥|令牌)(?:\W{0,13}?[:=：]| is | provided| ?[是为])"
    r"|bearer|--[a-z]|-u[ =]|://|[?&][a-z]{3,9}="
)
_ASSIGNED = re.compile(r"""(?m)^[ \t>]*+(?:export )?(\w++) ?= ?["']?([^\s"']++)""")
_PLACEHOLDER = re.compile(
    r"(?i:empty|none|null|true|false|str|dummy|ollama|not-needed|no-key|env|password|required|example|x+|\W+)"
    r"|[$%].*|[A-Z]+(?:_[A-Z0-9]+)+|[A-Za-z]+(?:[_.][A-Za-z]+)+|[a-z]"
)
# Such as `256-bit`, `gpt-4o-mini` and `utf8_encode`.
_A_TERM = re.compile(r"(?:[A-Za-z]+\d{0,3}|\d{1,4}[A-Za-z]?)(?:[-_.](?:[A-Za-z]+\d{0,2}|\d{1,4}[A-Za-z]?))+")
_SHORTEST_KEY, _LONGER_THAN_A_WORD, _MOST_LEARNED = 8, 21, 64
# Most strings in a trace are tokens in hex.
_HEX = re.compile("[0-9a-f]{0,256}")


class Redactor:
    """It first reads all the texts that belong together, since a reply or an error may repeat a key with no label."""

    def __init__(self, texts: Iterable[str] = (), *, homes: bool = False, stand_in: str = KEY) -> None:
        self._homes, self._stand_in = homes, stand_in
        learned = (key for text in texts if not _HEX.fullmatch(text) for key in _keys_in(text))
        keys = islice(dict.fromkeys(key for key in learned if len(key) >= _SHORTEST_KEY), _MOST_LEARNED)
        self._known = re.compile("|".join(map(re.escape, sorted(keys, key=len, reverse=True))) or "(?!)")

    def spans(self, text: str) -> list[tuple[int, int, str]]:
        """Where each private word lies, and what stands in for it. They do not overlap."""
        found = [(*match.span(), self._stand_in) for match in self._known.finditer(text)]
        if not _HEX.fullmatch(text):
            found += [(start, end, self._stand_in) for start, end in _key_spans(text)]
            # `~` keeps a path working on the machine that it came from.
            found += [(start, end, "~") for start, end in home_spans(text)] if self._homes else []
        apart: list[tuple[int, int, str]] = []
        for start, end, stand_in in sorted(found):
            if apart and start < apart[-1][1]:
                apart[-1] = (apart[-1][0], max(apart[-1][1], end), apart[-1][2])
            else:
                apart.append((start, end, stand_in))
        return apart

    def masked(self, text: str) -> str:
        parts, done = [], 0
        for start, end, stand_in in self.spans(text):
            parts += [text[done:start], stand_in]
            done = end
        return "".join([*parts, text[done:]])

    def masked_data(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {name: self.masked_data(each) for name, each in value.items()}
        if isinstance(value, list):
            return list(map(self.masked_data, value))
        return self.masked(value) if isinstance(value, str) else value


def texts_in(value: object) -> Iterator[str]:
    """Every string in plain data. A field comes with its name, which may label it as a key."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict):
        for name, each in value.items():
            yield from [f'{name}="{each}"'] if isinstance(each, str) and KEY_FIELD.search(str(name)) else texts_in(each)
    elif isinstance(value, list):
        for each in value:
            yield from texts_in(each)


def _key_spans(text: str) -> Iterator[tuple[int, int]]:
    yield from (match.span("key") for match in _BY_FORM.finditer(text))
    for pattern in _labels(text):
        for match in pattern.finditer(text):
            value = match["key"].rstrip(".?!:")
            if _looks_like_a_key(value) if pattern is _AFTER_A_WORD else not _PLACEHOLDER.fullmatch(value or "x"):
                yield match.start("key"), match.start("key") + len(value)


def _keys_in(text: str) -> Iterator[str]:
    yield from (text[start:end].rpartition(":")[2] for start, end in _key_spans(text))
    # What stands in a key's place may be a variable that holds it.
    if names := {match["key"].lstrip("$") for pattern in _labels(text) for match in pattern.finditer(text)}:
        yield from (value for name, value in _ASSIGNED.findall(text) if name in names and _looks_like_a_key(value))


def _labels(text: str) -> list[re.Pattern[str]]:
    return [*_AFTER_A_LABEL, _AFTER_A_WORD] if _MAY_HOLD_A_LABEL.search(text.lower()) else []


def _looks_like_a_key(value: str) -> bool:
    if _PLACEHOLDER.fullmatch(value) or _A_TERM.fullmatch(value) or len(set(value)) < 4:
        return False
    is_mixed = re.search(r"\d", value) and re.search("[A-Za-z]", value)
    return len(value) >= (_SHORTEST_KEY if is_mixed else _LONGER_THAN_A_WORD)


def without_quotations(message: str) -> str:
    """A message may quote a single token of a key, which is too little to be recognised."""
    return re.sub(r'".*"', '"*"', message, flags=re.DOTALL)

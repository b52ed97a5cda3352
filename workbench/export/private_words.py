"""Keys and home folders, found in any text."""

import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path

KEY = "[key]"
# A field whose whole value is a key, whatever that looks like.
KEY_FIELD = re.compile(
    r"(?i)(?:^|[_-])(?:api[_-]?key|authorization|password|secret|cookie|(?:access|auth|hf|hub)[_-]token)$"
)

# Most strings in a trace are tokens in hex.
_HEX = re.compile("[0-9a-f]*")
_NAME = r"""[^\s/\\:;,*?"'`<>|()\[\]{}…]{0,63}[^\s/\\:;,*?"'`<>|()\[\]{}….]"""
# A path begins a word, or follows a spelt-out line break, a compiler's flag or a file URL.
_PATH_START = r"(?:(?<![\w./~-])|(?<=\\[nrt])|(?<=-[ILo])|(?<=file://))"
_PATH_END = r"(?![\w-]|\.\w)"
_SLASH = r"\\?/"
_HOMES = (
    rf"{_PATH_START}(?:{_SLASH}[\w.-]{{1,40}}){{0,4}}?{_SLASH}(?:home\d*|Users){_SLASH}{_NAME}",
    # A name may hold spaces on Windows, which only a separator after it can tell.
    rf"(?i:/?[a-z]:[\\/]+(?:Users|Documents and Settings)[\\/]+{_NAME}(?:(?: {_NAME}){{1,2}}(?=[\\/]))?)",
    rf"(?:\\{{2,4}}wsl[\w.$]{{1,12}}\\{{1,2}}[\w.-]{{1,40}}|(?<![\w\\]))\\{{1,2}}(?:home|Users)\\{{1,2}}{_NAME}",
    r"(?<![\w~])~[a-z][\w.-]{0,31}(?=/\w)",
)
_MAKERS_KEYS = (
    r"sk-(?=[\w-]{0,200}\d|[\w-]{0,200}[A-Za-z]{20})[\w-]{8,}",
    r"(?:hf|gsk|gh[opsu]|github_pat|r8|api_org)_(?=\w{0,40}[A-Za-z0-9]{16})\w+",
    r"(?:xai|nvapi|pplx|glpat)-(?=[\w-]{0,80}\d)[\w-]{20,}",
    r"AIza[\w-]{30,}|AKIA[0-9A-Z]{16}|(?<!_)eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*",
)
_VALUE = r"[A-Za-z0-9][\w.~+/=-]"
# What stands before a key, and the key. A digit tells one from a variable's name or a placeholder.
_LABELLED_KEYS = (
    (r"""(?i:authorization)\\?["']?[:=] ?\\?["']?(?i:bearer|basic|token) """, rf"(?![A-Z_]+\b){_VALUE}{{3,}}"),
    (r"\bBearer ", rf"(?={_VALUE}{{0,200}}\d){_VALUE}{{7,}}"),
    (
        r"""(?i:api[ _-]?key|(?:access|auth|hf|hub)[_-]token|secret(?:[_-]key)?|password)(?: provided)?"""
        r"""\\?["']?(?: ?[:=] ?| )\\?["']?""",
        rf"(?={_VALUE}{{0,200}}\d)(?![A-Z]+_[A-Z0-9_]+\b|\w+\.\w+\(){_VALUE}{{7,}}",
    ),
    (r"://", r"[^\s/:@]{0,64}:[^\s/@]{1,200}(?=@)"),
    (r"[?&](?:key|token)=", rf"{_VALUE}{{7,}}"),
)


def private_spans(text: str) -> Iterator[tuple[int, int, str]]:
    """Where each key and each home folder lies, and what stands in for it."""
    if _HEX.fullmatch(text):
        return
    for found in _pattern(str(Path.home())).finditer(text):
        group = found.lastgroup or ""
        yield *found.span(group), "~" if group == "home" else KEY


def masked(text: str) -> str:
    """A home folder becomes `~`, so that a path to a model still works on the machine that it came from."""
    parts, done = [], 0
    for start, end, stand_in in private_spans(text):
        parts += [text[done:start], stand_in]
        done = end
    return "".join([*parts, text[done:]])


@cache
def _pattern(own_home: str) -> re.Pattern[str]:
    own = [f"{_PATH_START}{re.escape(own_home)}{_PATH_END}"] if own_home.strip("/\\") else []
    labelled = (f"{label}(?P<key{number}>{key}(?<!\\.))" for number, (label, key) in enumerate(_LABELLED_KEYS))
    makers = rf"(?:(?<![A-Za-z0-9-])|(?<=\\[nrt]))(?P<key>{'|'.join(_MAKERS_KEYS)})"
    return re.compile("|".join([f"(?P<home>{'|'.join([*own, *_HOMES])})", makers, *labelled]), re.ASCII)

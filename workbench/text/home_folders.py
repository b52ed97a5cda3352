"""Home folders in any text. They give away a user's name."""

import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path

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


def home_spans(text: str) -> Iterator[tuple[int, int]]:
    return (found.span() for found in _pattern(str(Path.home())).finditer(text))


@cache
def _pattern(own_home: str) -> re.Pattern[str]:
    own = [f"{_PATH_START}{re.escape(own_home)}{_PATH_END}"] if own_home.strip("/\\") else []
    return re.compile("|".join([*own, *_HOMES]), re.ASCII)

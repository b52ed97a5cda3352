"""A command's words under the quoting of bash, cmd or PowerShell, with the report's own variables filled in."""

import re
from ast import literal_eval
from collections.abc import Callable
from itertools import islice, pairwise
from typing import Any

from workbench.inputs.issues.flags import plain_name
from workbench.inputs.issues.loose_json import unescaped

# A rendered page loses the mark that continues a line, so an option on the next line continues it too.
_GAP = (
    r"(?P<gap>(?>(?:[^\S\n]++|{mark}[ \t]*+(?:#[^\n]*+)?\n\s*+(?>(?:#[^\n]*+\n\s*+)*)"
    r"|{mark} (?= *+-)|\n[ \t]*+(?=--?[A-Za-z]))+))"
)
BASH = re.compile(
    _GAP.format(mark=r"\\") + r"""|\$'(?P<escaped>(?>(?:[^'\\]++|\\.)*))'|(?<![A-Za-z]{2})'(?P<single>[^']*+)'"""
    r"""|"(?P<double>(?>(?:[^"\\]++|\\.)*))"|\\(?P<one>.)|“(?P<curly>[^”\n]*+)”?|(?P<plain>[^\s'"\\|;`\0，。；]++)""",
    re.DOTALL,
)
POWERSHELL = re.compile(
    _GAP.format(mark="`") + r"""|'(?P<doubled>(?>(?:[^']++|'')*))'|"(?P<ticked>(?>(?:[^"`]++|`.|"")*))\""""
    r"""|(?P<plain>[^\s'"`|;\0]++)"""
)
CMD = re.compile(
    _GAP.format(mark=r"\^") + r"""|"(?P<windows>(?>(?:[^"\\\n]++|\\.|"")*))\""""
    r"""|\^"(?P<carets>(?>(?:\^?\\\^?.|\^[^"]|[^"^\\\n])*))\^"|(?P<plain>[^\s"^|`\0]++)"""
)
# A training command has about a hundred.
_MOST_WORDS = 400
_RUNS_A_SCRIPT = re.compile(r"""(?<![\w=])((?:[A-Z_]{1,60}=[^\s"']{1,300} ){0,8})python3? [\w./-]{1,200}\.py\b""")
_LITERAL_KINDS = ("single", "escaped", "doubled", "one")
_FLAG_AND_VALUE = re.compile(r"\A(--[\w-]+)=")
_LITERAL = re.compile(r"True|False|-?(?:0|[1-9][0-9]{0,18})(?:\.[0-9]{1,18})?")
# The last is a field of a Python f-string.
_VARIABLE = re.compile(r"\$\{(\w+)(?::-(?P<default>[^{}]{0,500}))?\}|\$(?:env:)?(\w+)|%([A-Z_]{3,})%|\A\{(\w+)\}\Z")


def as_windows_reads(word: str) -> str:
    """Backslashes escape only before a quote."""
    return re.sub(r'(\\++)("?)', lambda each: each[1][: len(each[1]) // 2] + '"' if each[2] else each[0], word)


_UNQUOTE: dict[str, Callable[[str], str]] = {
    "escaped": unescaped,
    "double": lambda inside: re.sub(r'\\([\\"$`])|\\\n', r"\1", inside),
    "doubled": lambda inside: inside.replace("''", "'"),
    "ticked": lambda inside: re.sub(r'[`"](.)', r"\1", inside.replace("`n", "\n")),
    "windows": lambda inside: as_windows_reads(re.sub(r'(\\.)|"(")', r"\1\2", inside)),
    "carets": lambda inside: as_windows_reads(re.sub(r"\^(.)", r"\1", inside)),
}


def shell_of(line: str) -> re.Pattern[str]:
    """The likeliest, from the line that a command starts on."""
    if re.search(r'\^ *$|\^"|^\s*[A-Z]:\\', line):
        return CMD
    on_windows = re.search(r"""\.exe\b| ` *$|^PS |\w''\w|[ "][\w.:-]*\\[\w.-]{2}\S*(?:\\|\.gguf)""", line)
    return POWERSHELL if on_windows else BASH


def words_at(text: str, at: int, shell: re.Pattern[str], variables: dict[str, str]) -> tuple[list[str], int]:
    """And where they end: at a line's end, a pipe, a redirection or a comment."""
    words: list[list[str]] = [[]]
    while len(words) <= _MOST_WORDS and (part := shell.match(text, at)):
        kind = part.lastgroup or ""
        if kind == "plain" and not words[-1] and re.match(r"[&#]|\d?>", part[0]):
            break
        if kind == "gap":
            words.append([])
        else:
            piece, is_literal = _UNQUOTE.get(kind, str)(part[kind]), kind in _LITERAL_KINDS or "\\$" in part[0]
            words[-1].append(piece if is_literal else expanded(piece, variables))
        at = part.end()
    return ["".join(word) for word in words if word], at


def expanded(text: str, variables: dict[str, str]) -> str:
    def value(use: re.Match[str]) -> str:
        return variables.get(use[1] or use[3] or use[4] or use[5], use["default"] or use[0])

    return _VARIABLE.sub(value, text, count=8)


def given_to_a_script(text: str) -> tuple[dict[str, Any], range]:
    """The flags and variables of a report's one `python x.py` by their plain names, and its place."""
    runs = [*islice(_RUNS_A_SCRIPT.finditer(text), 2)]
    if len(runs) != 1:
        return {}, range(0)
    typed, end = words_at(text, runs[0].end(), BASH, {})
    words = [part for word in typed for part in _FLAG_AND_VALUE.split(word) if part]
    pairs = [(flag, "True" if value[:2] == "--" else value) for flag, value in pairwise([*words, "--"])]
    given = {plain_name(flag): value for flag, value in pairs if re.match("--?[a-z]", flag)}
    values = {name: literal_eval(value) if _LITERAL.fullmatch(value) else value for name, value in given.items()}
    return values | dict(each.split("=", 1) for each in runs[0][1].split()), range(runs[0].start(), end)

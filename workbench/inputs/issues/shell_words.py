"""A command's words under the quoting of bash, cmd or PowerShell. Nothing is expanded."""

import re
from collections.abc import Callable

from workbench.inputs.issues.loose_json import unescaped

Words = tuple[list[str], int]
Shell = Callable[[str, int], Words]

# A training command has about a hundred.
_MOST_WORDS = 400
# A rendered page loses the mark that continues a line, so an option on the next line continues it too.
_GAP = (
    r"(?P<gap>(?>(?:[^\S\n]++|{mark}[ \t]*+(?:#[^\n]*+)?\n\s*+(?>(?:#[^\n]*+\n\s*+)*)"
    r"|{mark} (?= *+-)|\n[ \t]*+(?=--?[A-Za-z]))+))"
)
_BASH = re.compile(
    _GAP.format(mark=r"\\")
    + r"""|\$'(?P<escaped>(?>(?:[^'\\]++|\\.)*))'|(?<![A-Za-z]{2})'(?P<single>[^']*+)'"""
    + r"""|"(?P<double>(?>(?:[^"\\]++|\\.)*))"|\\(?P<one>.)"""
    + r"""|‘(?P<curly>(?>(?:[^’]++|’(?=\w))*))’?|“(?P<curly_double>[^”\n]*+)”?|(?P<plain>[^\s'"\\|;`\0，。；]++)""",
    re.DOTALL,
)
_POWERSHELL = re.compile(
    _GAP.format(mark="`")
    + r"""|@(?P<mark>['"])\n(?P<here>.*?)(?:\n(?P=mark)@|\Z)|'(?P<single>(?>(?:[^']++|'')*))'"""
    + r"""|"(?P<double>(?>(?:[^"`]++|`.|"")*))"|`(?P<one>.)|(?P<plain>[^\s'"`|;\0]++)""",
    re.DOTALL,
)
_CMD_LINE = re.compile(r"""(?>(?:"[^"\n]*+"?|\^[ \t]*+\n\n?|\^.|\n[ \t]*+(?=--?[A-Za-z])|[^"^\n|\0]++)*)""")
_CMD_CARETS = re.compile(r"""("[^"\n]*+"?)|\^[ \t]*+\n(\n?)|\^(.)""")
_ARGV = re.compile(r"""(\\*+)("{1,2}+)|\\++|\s++|[^\\"\s]++""")


def bash(text: str, at: int) -> Words:
    def double(inside: str) -> str:
        return re.sub(r'\\([\\"$`])|\\\n', lambda escape: escape[1] or "", inside)

    return _words(_BASH, text, at, {"escaped": unescaped, "double": double})


def powershell(text: str, at: int) -> Words:
    def double(inside: str) -> str:
        return re.sub(r'`(.)|""', lambda escape: {"n": "\n", "t": "\t"}.get(escape[1], escape[1] or '"'), inside)

    return _words(_POWERSHELL, text, at, {"single": lambda inside: inside.replace("''", "'"), "double": double})


def windows_powershell(text: str, at: int) -> Words:
    """Before version 7.3, a program gets its arguments with one more layer of quoting taken off."""
    words, end = powershell(text, at)
    return [re.sub(r'(\\++)("?)', _halved, word) for word in words], end


def _halved(slashes: re.Match[str]) -> str:
    return "\\" * (len(slashes[1]) // 2) + '"' if slashes[2] else slashes[0]


def cmd(text: str, at: int) -> Words:
    """cmd takes its carets off, and then the program splits the line by the C runtime's rules."""
    line = next(_CMD_LINE.finditer(text, at))
    words: list[list[str]] = [[]]
    inside = False
    for part in _ARGV.finditer(_CMD_CARETS.sub(lambda each: each[1] or each[2] or each[3] or "", line[0])):
        if quotes := len(part[2] or ""):
            escaped = len(part[1]) % 2
            doubled = inside and quotes - escaped == 2
            words[-1].append("\\" * (len(part[1]) // 2) + ('"' if escaped or doubled else ""))
            inside ^= quotes - escaped == 1
        elif part[0].isspace() and not inside:
            words.append([])
        else:
            words[-1].append(part[0])
        if len(words) > _MOST_WORDS:
            break
    return ["".join(word) for word in words if word], line.end()


def _words(parts: re.Pattern[str], text: str, at: int, unquote: dict[str, Callable[[str], str]]) -> Words:
    words: list[list[str]] = [[]]
    while len(words) <= _MOST_WORDS and (part := parts.match(text, at)):
        kind, at = part.lastgroup or "", part.end()
        if kind == "gap":
            words.append([])
        else:
            words[-1].append(unquote.get(kind, str)(part[kind]))
    return ["".join(word) for word in words if word], at

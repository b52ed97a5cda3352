"""JSON as it is pasted: cut short, with comments or curly quotes, or spelt as in Python, JavaScript or PowerShell."""

import re
from typing import Any

from workbench.inputs.issues.work_budget import WorkBudget, check_depth

_GAP = re.compile(r"(?>(?:[\s,;…]++|\.{3,}+|(?://|#)[^\n]*+|\\\n)*)")
_KEY = re.compile(r"""["'“”‘’]([^"'“”‘’\n]{1,80})["'“”‘’]\s*+[:=：]\s*+|([A-Za-z_]\w{0,80}+)[ \t]*+[:=][ \t]*+""")
_WORD = re.compile(r"\$?[\w.+-]++")
_NUMBER = re.compile(r"-?(?:\d{1,20}(\.\d{0,30})?|(\.\d{1,30}))([eE][+-]?\d{1,3})?", re.ASCII)
_CONSTANTS = {"true": True, "false": False, "null": None, "none": None}
_THEN = r"(?=[ \t]*+(?:[,;:}\])#`]|//|\n|\Z))"
_WHOLE = {quote: re.compile(rf"{quote}((?>(?:[^{quote}\\]++|\\.)*)){quote}{_THEN}", re.DOTALL) for quote in "\"'"}
# For quotes that are curly, or not escaped inside the text: the one that the next member or a bracket follows.
_END_IN_LINE = re.compile(r"""(?<!\\)["'“”‘’](?=[ \t]*+(?:[}\]]|,?[ \t]*+(?:\n|\Z)|,[ \t]*+["'“”‘’{]))|\n|\Z""")
_ESCAPE = re.compile(r"""'\\''|'"'"'|\\(?:u[0-9a-fA-F]{4}|x[0-9a-fA-F]{2}|.)""", re.DOTALL)
_ESCAPED = {"n": "\n", "t": "\t", "r": "\r", "b": "\b", "f": "\f", '"': '"', "'": "'", "\\": "\\", "/": "/"}


class Unreadable:
    """A value that the text gives no value for, such as a variable."""


def unescaped(text: str) -> str:
    def character(escape: re.Match[str]) -> str:
        if escape[0].startswith("'"):
            return "'"
        return chr(int(escape[0][2:], 16)) if len(escape[0]) > 2 else _ESCAPED.get(escape[0][1], escape[0])

    return _ESCAPE.sub(character, text).encode("utf-16", "surrogatepass").decode("utf-16", "replace")


class LooseJson:
    """Reads on from `at` until the text stops making sense, and keeps what it has by then."""

    def __init__(self, text: str, at: int, effort: WorkBudget) -> None:
        self._text, self.at, self._effort = text, at, effort
        self.broke_off = False

    def members(self, depth: int = 0) -> dict[str, Any]:
        """An object's members, from just inside it."""
        check_depth(depth)
        found: dict[str, Any] = {}
        while not self.broke_off and not self._closes("}"):
            key = _KEY.match(self._text, self._next())
            # A bare word and a colon may be prose, and a repeated key starts another object.
            if not key or (key[1] or key[2]) in found or (key[2] and self._after_blank_line(key.start())):
                self.broke_off = True
            else:
                self.at = key.end()
                found[key[1] or key[2]] = self.value(depth + 1)
        return found

    def value(self, depth: int = 0) -> Any:
        self.at += self._text.startswith(("@{", "@("), self.at)
        first = self._text[self.at : self.at + 1]
        if first and first in "{[(":
            self.at += 1
            return self.members(depth) if first == "{" else self._items(depth)
        if first and first in "\"'“”‘’":
            return self._string(first)
        if not (word := _WORD.match(self._text, self.at)):
            self.broke_off = True
            return Unreadable()
        self.at = word.end()
        if number := _NUMBER.fullmatch(word[0]):
            return float(word[0]) if any(number.groups()) else int(word[0])
        return _CONSTANTS.get(word[0].lstrip("$").lower(), Unreadable())

    def _items(self, depth: int) -> list[Any]:
        check_depth(depth)
        items = []
        while not self.broke_off and not self._closes("])"):
            self.at = self._next()
            items.append(self.value(depth + 1))
        return [item for item in items if not isinstance(item, Unreadable)]

    def _string(self, quote: str) -> str:
        if quote in _WHOLE and (whole := _WHOLE[quote].match(self._text, self.at)):
            self.at = whole.end()
            return unescaped(whole[1])
        start, end = self.at + 1, next(_END_IN_LINE.finditer(self._text, self.at + 1))
        self.broke_off = not end[0].strip()
        self.at = end.start() if self.broke_off else end.end()
        # Inline code that was cut short ends in Markdown's backtick.
        return unescaped(self._text[start : end.start()].removesuffix("`" * self.broke_off))

    def _next(self) -> int:
        end = next(_GAP.finditer(self._text, self.at)).end()
        self._effort.spend(end - self.at + 1)
        return end

    def _closes(self, closers: str) -> bool:
        at = self._next()
        if closed := self._text.startswith(tuple(closers), at):
            self.at = at + 1
        return closed

    def _after_blank_line(self, at: int) -> bool:
        gap = self._text[self.at : at]
        return gap.count("\n") > 1 and "," not in gap

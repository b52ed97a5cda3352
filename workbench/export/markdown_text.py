"""Any text, written into GitHub's Markdown so that it stays text and stays short."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from workbench.text.display import escape_controls

T = TypeVar("T")

# A word that GitHub leaves alone: no markup, mention, link, emoji, formula or reference to an issue.
_PLAIN_WORD = re.compile(r"(?!.*(?i:www\.|gh-\d))(?:[^\x00-\x7f]|[A-Za-z0-9.,;'\"()%/=?-])*[:!]?[.,;\"')]*")
_WORD = re.compile(r"(?<!\S)`([^`]+)`([.,;:]?)(?!\S)|(\S+?)([.,;:]?)(?!\S)")


@dataclass
class SizeBudget:
    """How much each kind of thing may take, and a record of what was cut to fit."""

    block: int
    line: int
    rows: int
    shortened: list[str] = field(default_factory=list)
    dropped: Counter[str] = field(default_factory=Counter)

    def prose(self, text: str) -> str:
        """Sentences on one line. A word that could do anything becomes code, where GitHub does nothing."""

        def safe(word: re.Match[str]) -> str:
            if word[1]:
                return _span(word[1]) + word[2]
            return word[0] if _PLAIN_WORD.fullmatch(word[0]) else _span(word[3]) + word[4]

        words = _WORD.sub(safe, self._one_line(" ".join(text.split(maxsplit=self.line))))
        return re.sub(r"^(\d+(?=[.)](?: |$))|(?=[-=]))", r"\1\\", words)

    def code(self, text: str) -> str:
        return _span(self._one_line(text))

    def fenced(self, text: str, what: str, language: str = "text", around: int = 0, share: float = 1) -> str:
        """A cut keeps the start, the end, and what lies at `around`."""
        if len(text) > (room := max(int(self.block * share), 60)):
            self.shortened.append(what)
            text = _excerpt(text, room, around)
        text = escape_controls(text)
        fence = "`" * max(_longest_ticks(text) + 1, 3)
        return f"{fence}{language}\n{text}\n{fence}"

    def few(self, items: Sequence[T], what: str, at_least: int = 0) -> Sequence[T]:
        kept = max(self.rows, at_least)
        if len(items) > kept:
            self.dropped[what] += len(items) - kept
        return items[:kept]

    def cuts(self) -> list[str]:
        parts = [f"part of {what}" for what in dict.fromkeys(self.shortened)]
        return parts + [f"{count:,} of the {what}" for what, count in self.dropped.items()]

    def _one_line(self, text: str) -> str:
        line = escape_controls(text[: self.line + 1]).replace("\n", "\\n").replace("\t", "\\t")
        if len(line) <= self.line:
            return line
        self.shortened.append("each line that ends in …")
        return line[: self.line] + "…"


def cell(markdown: str) -> str:
    """In a table a bar ends the cell, even inside code."""
    return markdown.replace("|", "\\|")


def _span(text: str) -> str:
    ticks, padding = "`" * (_longest_ticks(text) + 1), " " if "`" in text or text != text.strip() else ""
    return f"{ticks}{padding}{text or ' '}{padding}{ticks}"


def _longest_ticks(text: str) -> int:
    return max(map(len, re.findall("`+", text)), default=0)


def _excerpt(text: str, room: int, place: int) -> str:
    third = room // 3
    middle = min(max(place - third // 4, third), len(text) - 2 * third)
    parts, done = [], 0
    for start in (0, middle, len(text) - third):
        if start > done:
            parts.append(f"\n[… {start - done:,} characters cut …]\n")
        parts.append(text[start : start + third])
        done = start + third
    return "".join(parts)

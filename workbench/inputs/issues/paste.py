"""The report's text, without what copying adds, and which parts of it have been read."""

import html
import re
from functools import cached_property

from workbench.inputs.issues.python_script import Script, scripts_in
from workbench.inputs.issues.work_budget import WorkBudget
from workbench.text.redactor import Redactor

# Stands where text has been read, so that later readers pass over it and offsets stay.
TAKEN = "\0"
# In place of a key. It is a plain word, so that the commands and code around it still parse.
REMOVED = "KEY_REMOVED"
_COLOURS = re.compile(r"\x1b\[[0-9;]{0,20}[mK]")
# Markdown's quotation, and what bash, PowerShell, cmd, Python and IPython put before a line.
_LINE_PROMPT = re.compile(r"(?:>{1,3}(?: |$)){1,4}|\.\.\. |More\? |In \[\d{1,5}\]: | {2,8}\.\.\.: ")
_INDENT = re.compile(r"^[ \xa0\u3000\u200b\ufeff]+")
# Chinese prose opens a paragraph with full-width spaces, and they are then part of the prompt.
_IS_CODE = re.compile(r"[ \xa0\u3000\u200b\ufeff]++[!-~]|[ \xa0\u200b\ufeff]++[^\u3000]")
_TRIPLE_QUOTE = re.compile("\"\"\"|'''")


class Paste:
    def __init__(self, raw: str) -> None:
        text = _COLOURS.sub("", raw.lstrip("\ufeff").replace(TAKEN, "").replace("\r\n", "\n").replace("\r", "\n"))
        text = re.sub("[\ud800-\udfff]", "\ufffd", text)
        if "&quot;" in text and '"' not in text:
            text = re.sub(r"&(?:quot|amp|lt|gt|#39|#x27|nbsp);", lambda entity: html.unescape(entity[0]), text)
        self.redactor = Redactor([text], stand_in=REMOVED)
        lines = self.redactor.masked(text).split("\n")
        self.quotation_lines = _clean(lines)
        self.text = "\n".join(lines)
        self.effort = WorkBudget(len(self.text))
        self._rest = self.text
        self._taken: list[tuple[int, int]] = []

    def take(self, start: int, end: int) -> None:
        self._taken.append((start, end))

    def rest(self) -> str:
        """The text that no reader has taken yet."""
        parts, done = [], 0
        for start, end in sorted(self._taken):
            if end > (start := max(start, done)):
                blanked = "\n".join(TAKEN * len(line) for line in self._rest[start:end].split("\n"))
                parts += [self._rest[done:start], blanked]
                done = end
        self._rest, self._taken = "".join(parts) + self._rest[done:], []
        return self._rest

    def line_at(self, offset: int) -> int:
        return self.text.count("\n", 0, offset) + 1

    @cached_property
    def scripts(self) -> list[Script]:
        """The report's Python, once for each turn of its loops and each call of its functions."""
        return scripts_in(self.rest(), self.effort)

    def take_python(self) -> None:
        for start, end in self.scripts[0].spans:
            self.take(start, end)


def _clean(lines: list[str]) -> set[int]:
    """Removes shell prompts and odd indents. Returns the numbers of the lines that were Markdown quotations."""
    quotations, in_string, string_is_prompted = set(), False, False
    for number, line in enumerate(lines):
        prompt = _LINE_PROMPT.match(line)
        # In a long Python string, a ">" belongs to the prompt under test.
        if prompt and (string_is_prompted or not in_string):
            lines[number] = line[prompt.end() :]
            if prompt[0].strip() == ">":
                quotations.add(number)
        if not in_string and _IS_CODE.match(lines[number]):
            lines[number] = _INDENT.sub(lambda indent: " " * len(indent[0].strip("\u200b\ufeff")), lines[number])
        if len(_TRIPLE_QUOTE.findall(line)) % 2:
            in_string, string_is_prompted = not in_string, bool(prompt)
    return quotations

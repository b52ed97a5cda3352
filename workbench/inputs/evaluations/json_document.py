"""One JSON document that holds the records, read a record at a time: an array, or an object keyed by row."""

import re
from collections.abc import Callable, Iterator
from itertools import count
from typing import Any, Literal, NamedTuple

from workbench.inputs.evaluations.columns import names_a_prompt, names_a_reply
from workbench.inputs.evaluations.json_values import decode_at, next_value, problem_of, ran_out
from workbench.inputs.evaluations.rows import BadRow, FileEntry
from workbench.inputs.evaluations.source import encoding_problem

_CHUNK = 2**16
_LOOKAHEAD = 2**12
_DEEPEST_INDENT = 64
_KEY = re.compile(r'"((?:[^"\\\n]|\\.){0,200})"\s*:\s*')
_ROW_NUMBER = re.compile(r"[0-9]{1,9}")
_NUMBERED_RECORD = re.compile(r'"[0-9]{1,9}"\s*:\s*\{')
_OPENS_AN_ARRAY = re.compile(r"\[\s*(?:[{\]]|\[\s*\{)")
_WRAPPERS = ("data", "rows", "records", "results", "samples", "items", "examples", "predictions")


class Container(NamedTuple):
    """`start` is where its first record may begin. A sequence is objects one after another, with no brackets."""

    kind: Literal["array", "keyed", "sequence"]
    start: int


def container_in(head: str, start: int) -> Container | None:
    """How the document that begins at `start` holds its records, or `None` if they are one a line."""
    if head.startswith("{", start) and _NUMBERED_RECORD.match(head, next_value(head, start + 1)):
        return Container("keyed", start + 1)
    first_line, _, rest = head[start:].partition("\n")
    if len(first_line.strip()) > 2 and rest.lstrip().startswith(head[start]) and not first_line.endswith(("[", "{")):
        return None
    if _OPENS_AN_ARRAY.match(head, start):
        return Container("array", start + 1)
    if not head.startswith("{", start):
        return None
    return _inside_an_object(head, start + 1) or (Container("sequence", start) if first_line.strip() == "{" else None)


def _inside_an_object(head: str, start: int) -> Container | None:
    at = start
    while (key := _KEY.match(head, next_value(head, at))) and not names_a_prompt(key[1]):
        if key[1] in _WRAPPERS and _OPENS_AN_ARRAY.match(head, key.end()):
            return Container("array", key.end() + 1)
        try:
            value, end = decode_at(head, key.end())
        except (ValueError, RecursionError):
            return None
        if at == start and isinstance(value, dict) and any(map(names_a_prompt, value)):
            return Container("keyed", start) if any(map(names_a_reply, value)) else None
        at = end
    return None


class _Window:
    """The part of the text that is in memory, a place in it, and that place's line."""

    def __init__(self, read: Callable[[int], str]) -> None:
        self._read, self.text, self.at, self.line = read, "", 0, 1

    def grow(self) -> bool:
        more = self._read(max(_CHUNK, len(self.text) - self.at))
        if more:
            self.text, self.at = self.text[self.at :] + more, 0
        return bool(more)

    def move_to(self, at: int) -> None:
        self.line += self.text.count("\n", self.at, at)
        self.at = at

    def next_character(self) -> str:
        while (at := next_value(self.text, self.at)) + _LOOKAHEAD > len(self.text) and self.grow():
            pass
        self.move_to(at)
        return self.text[at : at + 1]

    def take_value(self) -> tuple[Any, str]:
        """The next value, and its text."""
        while True:
            try:
                value, end = decode_at(self.text, self.at)
            except ValueError as error:
                if not (ran_out(error) and self.grow()):
                    raise
            else:
                text = self.text[self.at : end]
                self.move_to(end)
                return value, text

    def skip_to(self, pattern: re.Pattern[str]) -> bool:
        while not (found := pattern.search(self.text, self.at + 1)):
            self.move_to(max(self.at, len(self.text) - _LOOKAHEAD))
            if not self.grow():
                return False
        self.move_to(found.start())
        return True


def document_records(read: Callable[[int], str], container: Container) -> Iterator[FileEntry | BadRow]:
    window, keyed = _Window(read), container.kind == "keyed"
    while len(window.text) < container.start and window.grow():
        pass
    window.move_to(container.start)
    next_record = None
    for position in count():
        opening = window.next_character()
        if opening == ("}" if keyed else "]") or not opening:
            yield from _after_the_end(window, position, container)
            return
        row, line = position, window.line
        next_record = next_record or _like_this_one(window, keyed)
        if keyed and (key := _KEY.match(window.text, window.at)):
            # An object's order means nothing, so its keys number the rows.
            row = int(key[1]) if _ROW_NUMBER.fullmatch(key[1]) else position
            window.move_to(key.end())
        try:
            value, text = window.take_value()
        except (ValueError, RecursionError) as error:
            problem = problem_of(error)
        else:
            if isinstance(value, dict | list) or window.text.startswith((",", "\n", "]", "}"), window.at):
                stray = encoding_problem(text)
                yield BadRow(row, line, stray) if stray else FileEntry(row, line, value)
                continue
            problem = "not valid JSON: its brackets do not match"
        goes_on = window.skip_to(next_record)
        yield BadRow(row, line, problem if goes_on else f"{problem}. No row was found after it")
        if not goes_on:
            return


def _after_the_end(window: _Window, position: int, container: Container) -> Iterator[BadRow]:
    if window.at == len(window.text):
        if container.kind != "sequence":
            yield BadRow(position, window.line, "the file ends before its closing bracket, so rows may be missing")
        return
    window.move_to(window.at + 1)
    following = window.next_character()
    if following in ("{", "[") or (following and container.kind == "keyed"):
        yield BadRow(position, window.line, "the document has ended, and what follows was not read. Split the file")


def _like_this_one(window: _Window, keyed: bool) -> re.Pattern[str]:
    """How to know the start of a record, to go on from there after a broken one."""
    if keyed and _NUMBERED_RECORD.match(window.text, window.at):
        return _NUMBERED_RECORD
    indent = window.text[window.text.rfind("\n", 0, window.at) + 1 : window.at][:_DEEPEST_INDENT]
    if indent.isspace():
        return re.compile(f'(?<=\n{re.escape(indent)})["{{]' if keyed else f"(?<=\n{re.escape(indent)}){{")
    first_key = _KEY.match(window.text, next_value(window.text, window.at + 1))
    return re.compile(r"\{\s*" + re.escape(first_key[0].rstrip() if first_key else '"'))

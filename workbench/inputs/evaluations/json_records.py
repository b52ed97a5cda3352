"""The records of a JSON or JSONL file, each with its line."""

import json
import re
from collections.abc import Generator, Iterable, Iterator
from itertools import islice
from typing import Any, NamedTuple, TextIO

from workbench.inputs.evaluations.columns import names_a_prompt, names_a_reply
from workbench.inputs.evaluations.rows import BadRow, FileEntry
from workbench.inputs.evaluations.source import encoding_problem

# A tab or a line break typed inside a string is taken as meant.
_DECODE = json.JSONDecoder(strict=False).raw_decode
_BETWEEN_VALUES = re.compile(r"(?:[\s,:\ufeff\x1a]++|(?://|#|```).*)*+")
_FIRST_VALUE = re.compile(r"(?m)^[ \t]*[{\[]")
_WRAPPERS = ("data", "rows", "records", "results", "samples", "items", "examples", "predictions")


def json_records(file: TextIO) -> tuple[str, Iterator[FileEntry | BadRow]]:
    """The format's name, and the records. In JSONL a second record begins a line, and the first is not left open."""
    first, *others = [*islice((line.strip() for line in file if line.startswith(("{", "["))), 2)] or [""]
    file.seek(0)
    is_open = first in ("{", "[") or first.endswith("{") or (first.startswith("[{") and first.endswith(","))
    if others and not is_open:
        return "JSONL", _lines(file)
    return "JSON", _document(file.read())


def _lines(lines: Iterable[str]) -> Iterator[FileEntry | BadRow]:
    filled = ((line, text) for line, text in enumerate(lines, start=1) if not _BETWEEN_VALUES.fullmatch(text))
    for row, (line, text) in enumerate(filled):
        try:
            yield _entry(row, line, json.loads(text.strip(" \t\n,\ufeff\x1a"), strict=False), text)
        except (ValueError, RecursionError) as error:
            yield BadRow(row, line, _problem(error))


def _document(text: str) -> Iterator[FileEntry | BadRow]:
    line, counted_to, row = 1, 0, -1
    try:
        for position, (key, start, end, value) in enumerate(_rows_in(text)):
            line, counted_to = line + text.count("\n", counted_to, start), start
            # An object's order means nothing, so its keys number the rows.
            row = int(key) if re.fullmatch("[0-9]{1,9}", key) else position
            yield _entry(row, line, value, text[start:end])
    except (ValueError, RecursionError) as error:
        yield BadRow(row + 1, getattr(error, "lineno", line), f"{_problem(error)}. Nothing after it was read")


class _Member(NamedTuple):
    key: str
    start: int
    end: int
    value: Any


def _rows_in(text: str) -> Iterator[_Member]:
    """Rows are an array, an object keyed by row, an array in a field such as `data`, or objects one after another."""
    # Past a title.
    at = _skip(text, first.start() if (first := _FIRST_VALUE.search(text)) else 0)
    while at < len(text):
        if text[at] == "[" or (text[at] == "{" and _is_keyed_by_row(next(_members(text, at), None))):
            at = yield from _members(text, at)
        else:
            value, end = _DECODE(text, at)
            is_wrapper = isinstance(value, dict) and not any(map(names_a_prompt, value))
            inner = (each for each in _members(text, at) if each.key in _WRAPPERS) if is_wrapper else ()
            rows = next((each for each in inner if isinstance(each.value, list)), None)
            yield from _members(text, rows.start) if rows else [_Member("", at, end, value)]
            at = end
        at = _skip(text, at)


def _is_keyed_by_row(first: _Member | None) -> bool:
    if first is None or not isinstance(first.value, dict):
        return False
    return first.key.isdecimal() or (any(map(names_a_prompt, first.value)) and any(map(names_a_reply, first.value)))


def _members(text: str, start: int) -> Generator[_Member, None, int]:
    """Of the array or object at `start`, one at a time, so that only the text is held whole. Returns where it ends."""
    at = _skip(text, start + 1)
    while not text.startswith("]" if text[start] == "[" else "}", at):
        key, at = _DECODE(text, at) if text[start] == "{" else ("", at)
        value, end = _DECODE(text, at := _skip(text, at))
        yield _Member(str(key), at, end, value)
        at = _skip(text, end)
    return at + 1


def _skip(text: str, at: int) -> int:
    return gap.end() if (gap := _BETWEEN_VALUES.match(text, at)) else at


def _entry(row: int, line: int, value: Any, text: str) -> FileEntry | BadRow:
    return BadRow(row, line, problem) if (problem := encoding_problem(text)) else FileEntry(row, line, value)


def _problem(error: Exception) -> str:
    if not isinstance(error, json.JSONDecodeError):
        return "it is nested too deeply" if isinstance(error, RecursionError) else "it holds a number that is too long"
    if error.msg.startswith("Unterminated") or not error.doc[error.pos : error.pos + 80].strip():
        return "not valid JSON: it breaks off before its end"
    return f"not valid JSON: {error.msg.removesuffix(' at')} at column {error.colno}"

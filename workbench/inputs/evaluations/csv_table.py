"""CSV and its kin: find the header and the separator, then read a record at a time."""

import csv
import re
from collections import deque
from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple

from workbench.inputs.evaluations.columns import names_a_prompt, names_a_reply, plain_name
from workbench.inputs.evaluations.rows import BadRow, Columns, FileEntry
from workbench.inputs.evaluations.source import STRAIGHT_QUOTES, encoding_problem
from workbench.schema.errors import WorkbenchError
from workbench.schema.limits import MAX_SCAN_BYTES
from workbench.text.display import counted

_SEPARATORS = ",\t;|，"
# Room for a title and export details above the header.
_HEADER_LINES = 30
_TOTALS = ("total", "totals", "sum", "average", "mean", "合计", "总计")
_NOT_A_ROW = re.compile(r"\s*(?:```\w*|\x1a)?\s*")


class Header(NamedTuple):
    line: int
    names: list[str]
    dialect: dict[str, Any]


def find_header(head: str, given: Columns) -> Header:
    """The first line that names both columns; failing that, one that names the reply, or else the widest."""
    found = []
    for line, text in enumerate(head.split("\n", _HEADER_LINES)[:_HEADER_LINES], start=1):
        for separator in _SEPARATORS:
            spaced = text.count(f"{separator} ") == text.count(separator) > 0
            dialect: dict[str, Any] = {"delimiter": separator, "skipinitialspace": spaced}
            names = [name.strip().lstrip("\ufeff") for name in _split(text.translate(STRAIGHT_QUOTES), dialect)]
            if any(names):
                found.append(Header(line, names, dialect))
    if not found:
        raise WorkbenchError("It has no header row. Put the names of the columns on its first line.")
    best = max(found, key=lambda header: (_fit(header.names, given), -header.line, len(header.names)))
    if _fit(best.names, given):
        return best
    first_table_line = next((header.line for header in found if sum(map(bool, header.names)) > 1), found[0].line)
    return max((header for header in found if header.line == first_table_line), key=lambda header: len(header.names))


def _fit(names: list[str], given: Columns) -> int:
    plain = set(map(plain_name, names))
    reply = plain_name(given.reply) in plain if given.reply else any(map(names_a_reply, names))
    prompt = plain_name(given.prompt) in plain if given.prompt else any(map(names_a_prompt, names))
    # Alone on its line, "March predictions" is more likely a title.
    like_a_title = sum(map(bool, names)) == 1 and " " in names[0]
    return (1 if like_a_title else 2) * reply + prompt


def _split(text: str, dialect: dict[str, Any]) -> list[str]:
    try:
        return next(csv.reader([text], **dialect), [])
    except csv.Error:
        return []


class _Lines(Iterator[str]):
    """Remembers the lines of the record being read, so that an unclosed quote can give back what it swallowed."""

    def __init__(self, lines: Iterator[str]) -> None:
        self._lines = lines
        self._again: deque[str] = deque()
        self._rereading = False
        self.taken: list[str] = []

    def begin_record(self) -> None:
        self.taken, self._rereading = [], bool(self._again)

    def give_back_all_but_the_first(self) -> None:
        # Only once for any line, which keeps a file full of stray quotes from taking quadratic time.
        if not self._rereading:
            self._again.extend(self.taken[1:])
            del self.taken[1:]

    def __next__(self) -> str:
        self.taken.append(self._again.popleft() if self._again else next(self._lines))
        return self.taken[-1]


def table_records(text: Iterator[str], header: Header) -> Iterator[FileEntry | BadRow]:
    # The module's default of 131,072 characters is less than a long prompt.
    csv.field_size_limit(max(csv.field_size_limit(), MAX_SCAN_BYTES))
    lines = _Lines(islice(text, header.line, None))
    reader = csv.reader(lines, strict=True, **header.dialect)
    names, row, after = _distinct(header.names), 0, header.line + 1
    while True:
        lines.begin_record()
        try:
            cells: list[str] | None = next(reader)
        except StopIteration:
            return
        except csv.Error:
            lines.give_back_all_but_the_first()
            cells = None
        line, after, raw = after, after + len(lines.taken), "".join(lines.taken)
        if cells is not None and (not any(map(str.strip, cells)) or _NOT_A_ROW.fullmatch(raw) or cells == header.names):
            continue
        if cells is None or len(cells) != len(names):
            cells = _second_reading(raw, header) or cells
        if problem := encoding_problem(raw) or _problem(cells, header.names):
            reach = f" (it runs to line {after - 1:,})" if after - line > 1 else ""
            yield BadRow(row, line, problem + reach)
        else:
            yield FileEntry(row, line, dict(zip(names, cells or [], strict=False)))
        row += 1


def _second_reading(raw: str, header: Header) -> list[str] | None:
    """Tab-separated files often quote nothing, and an editor may have curled the quotes."""
    if header.dialect["delimiter"] == "\t":
        cells = raw.rstrip("\n").split("\t")
    else:
        cells = _split(raw.translate(STRAIGHT_QUOTES), header.dialect) if '"' not in raw else []
    return cells if len(cells) == len(header.names) else None


def _problem(cells: list[str] | None, names: list[str]) -> str | None:
    if cells is None:
        return 'a quote is not closed, or text follows it. Write a quote inside a cell as ""'
    if any(map(str.strip, cells[len(names) :])) or any(names[len(cells) :]):
        advice = ". Put text that holds the separator in double quotes" if len(cells) > len(names) else ""
        return f"it has {counted(len(cells), 'cell')} and the header has {len(names)}{advice}"
    if cells[0].strip().lower() in _TOTALS and not any(letter.isalpha() for cell in cells[1:] for letter in cell):
        return None if all(cells) else "it is a row of totals"
    return None


def _distinct(names: list[str]) -> list[str]:
    """A name that is used twice gets its column's number, so that either can be asked for."""
    return [f"{name}#{number}" if names.count(name) > 1 else name for number, name in enumerate(names, start=1)]

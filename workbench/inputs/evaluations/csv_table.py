"""CSV and its kin: find the header and the separator, then read a record at a time."""

import csv
from collections.abc import Iterator
from itertools import count, islice
from typing import Any

from workbench.inputs.evaluations.header import HEADER_LINES, Header, best_header, distinct
from workbench.inputs.evaluations.rows import BadRow, Columns, FileEntry
from workbench.inputs.evaluations.source import encoding_problem
from workbench.schema.errors import WorkbenchError
from workbench.schema.limits import MAX_SCAN_BYTES
from workbench.text.display import counted

_SEPARATORS = ",\t;|，"


def find_header(head: str, given: Columns) -> Header:
    found = []
    for line, text in enumerate(head.split("\n", HEADER_LINES)[:HEADER_LINES], start=1):
        for separator in _SEPARATORS:
            spaced = text.count(f"{separator} ") == text.count(separator) > 0
            dialect: dict[str, Any] = {"delimiter": separator, "skipinitialspace": spaced}
            names = [name.strip().lstrip("\ufeff") for name in _split(text, dialect)]
            if any(names):
                found.append(Header(line, names, dialect))
    if not found:
        raise WorkbenchError("It has no header row. Put the names of the columns on its first line.")
    return best_header(found, given)


def _split(text: str, dialect: dict[str, Any]) -> list[str]:
    try:
        return next(csv.reader([text], **dialect), [])
    except csv.Error:
        return []


def table_records(lines: Iterator[str], header: Header) -> Iterator[FileEntry | BadRow]:
    # The module's default of 131,072 characters is less than a long prompt.
    csv.field_size_limit(max(csv.field_size_limit(), MAX_SCAN_BYTES))
    # Tab-separated files often quote nothing, so a cell may begin with a quotation.
    reader = csv.reader(islice(lines, header.line, None), strict=header.dialect["delimiter"] != "\t", **header.dialect)
    names, rows = distinct(header.names), count()
    while True:
        line = header.line + reader.line_num + 1
        try:
            cells = next(reader)
            problem = encoding_problem("".join(cells)) or _problem(cells, header.names)
        except StopIteration:
            return
        except csv.Error:
            cells, problem = [""], 'a quote is not closed, or text follows it. Write a quote inside a cell as ""'
        else:
            if not "".join(cells).strip(" \t\n\x1a`") or cells == header.names:
                continue
        last = header.line + reader.line_num
        if problem:
            yield BadRow(next(rows), line, f"{problem} (it runs to line {last:,})" if last > line else problem)
        else:
            yield FileEntry(next(rows), line, dict(zip(names, cells, strict=False)))


def _problem(cells: list[str], names: list[str]) -> str | None:
    if not any(map(str.strip, cells[len(names) :])) and not any(names[len(cells) :]):
        return None
    advice = ". Put text that holds the separator in double quotes" if len(cells) > len(names) else ""
    return f"it has {counted(len(cells), 'cell')} and the header has {len(names)}{advice}"

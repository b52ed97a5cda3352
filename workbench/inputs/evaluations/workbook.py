"""The records of an Excel workbook: every sheet that holds replies, one after another."""

import warnings
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from itertools import count, islice, zip_longest
from typing import Any, NamedTuple

import openpyxl
from openpyxl.utils.escape import unescape

from workbench.inputs.evaluations.header import HEADER_LINES, Header, best_header, distinct, fit
from workbench.inputs.evaluations.rows import WORKBOOK, Columns, FileEntry
from workbench.inputs.evaluations.source import Content, check_unpacked
from workbench.schema.errors import WorkbenchError

# Excel's own limit.
_LAST_ROW = 2**20
_CELL_BYTES = 8


class _Sheet(NamedTuple):
    name: str
    header: Header


def workbook_records(content: Content, given: Columns) -> tuple[str, Iterator[FileEntry]]:
    """The format's name with the sheets that are read, and the records. A line is a row of its sheet."""
    with _damage_reported():
        members = zipfile.ZipFile(content.file).infolist()
        if not any(member.filename.startswith("xl/") for member in members):
            raise WorkbenchError("It is a zip archive, and no Excel workbook. Unpack it, or save it as .xlsx or CSV.")
        check_unpacked(sum(member.file_size for member in members), content.max_bytes)
        book = _load(content, data_only=False)
        sheets = [_Sheet(sheet.title, header) for sheet in book.worksheets if (header := _header(sheet, given))]
    if not sheets:
        raise WorkbenchError("It is empty.")
    # Beside the replies a workbook holds scores and notes.
    best = max(fit(sheet.header.names, given) for sheet in sheets)
    chosen = [sheet for sheet in sheets if fit(sheet.header.names, given) == best] if best else sheets[:1]
    names = ", ".join(f"`{sheet.name}`" for sheet in chosen)
    name = WORKBOOK if len(sheets) == 1 else f"{WORKBOOK} ({names} of {len(sheets)} sheets)"
    return name, _records(content, book, chosen)


def _records(content: Content, book: Any, sheets: list[_Sheet]) -> Iterator[FileEntry]:
    computed, rows, size = cache(lambda: _load(content, data_only=True)), count(), 0
    with _damage_reported():
        for name, header in sheets:
            names = distinct(header.names)
            for line, cells in enumerate(_cells(book[name], computed), start=1):
                # A text that is stored once may stand in any number of cells.
                check_unpacked(size := size + sum(map(len, cells)) + _CELL_BYTES * len(cells), content.max_bytes)
                if line > header.line and any(map(str.strip, cells)) and cells != header.names:
                    yield FileEntry(next(rows), line, dict(zip_longest(names, cells[: len(names)], fillvalue="")))


def _cells(sheet: Any, computed: Callable[[], Any]) -> Iterator[list[str]]:
    """A formula gives its saved result. Having none, it is a reply that begins with "=" and was taken for one."""
    results = None
    for number, row in enumerate(_rows(sheet)):
        values = row
        if any(isinstance(value, str) and value.startswith("=") for value in row):
            results = results or enumerate(_rows(computed()[sheet.title]))
            saved = next(each for at, each in results if at == number)
            values = tuple(typed if result is None else result for typed, result in zip(row, saved, strict=True))
        yield [*map(_text, values)]


def _rows(sheet: Any) -> Iterator[tuple[Any, ...]]:
    # Some programs record a wrong size, which would hide rows.
    sheet.reset_dimensions()
    return islice(sheet.iter_rows(values_only=True), _LAST_ROW)


def _text(value: Any) -> str:
    text = "" if value is None else str(value)
    return unescape(text).replace("\r\n", "\n") if "_x" in text or "\r" in text else text


def _header(sheet: Any, given: Columns) -> Header | None:
    lines = ([_text(value).strip() for value in row] for row in islice(_rows(sheet), HEADER_LINES))
    found = [Header(line, names, {}) for line, names in enumerate(lines, start=1) if any(names)]
    return best_header(found, given) if found else None


def _load(content: Content, data_only: bool) -> Any:
    # It warns of styles and extensions that it would lose on saving.
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        return openpyxl.load_workbook(content.file, read_only=True, data_only=data_only, keep_links=False)


@contextmanager
def _damage_reported() -> Iterator[None]:
    try:
        yield
    except WorkbenchError:
        raise
    # openpyxl lets through whatever zipfile, the XML parser or its own checks raise.
    except Exception as error:
        raise WorkbenchError(f"It is a damaged workbook: {str(error)[:200]}. Save it again, or as CSV.") from error

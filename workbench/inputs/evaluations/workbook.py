"""The records of an Excel workbook: every sheet that holds replies, one after another."""

import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count, takewhile, zip_longest
from typing import NamedTuple

from workbench.inputs.evaluations.header import HEADER_LINES, Header, best_header, distinct, fit
from workbench.inputs.evaluations.rows import WORKBOOK, Columns, FileEntry
from workbench.inputs.evaluations.sheets import Sheets
from workbench.inputs.evaluations.source import Content, check_unpacked
from workbench.schema.errors import WorkbenchError

_CELL_BYTES = 8


class _Sheet(NamedTuple):
    name: str
    header: Header


def workbook_records(content: Content, given: Columns) -> tuple[str, Iterator[FileEntry]]:
    """The format's name with the sheets that are read, and the records. A line is a row of its sheet."""
    with _damage_reported():
        archive = zipfile.ZipFile(content.file)
        members = archive.infolist()
        if not any(member.filename.startswith("xl/") for member in members):
            raise WorkbenchError("It is a zip archive, and no Excel workbook. Unpack it, or save it as .xlsx or CSV.")
        check_unpacked(sum(member.file_size for member in members), content.max_bytes)
        book = Sheets(archive)
        sheets = [_Sheet(name, header) for name in book.paths if (header := _header(book, name, given))]
    if not sheets:
        raise WorkbenchError("It is empty.")
    # Beside the replies a workbook holds scores and notes.
    best = max(fit(sheet.header.names, given) for sheet in sheets)
    chosen = [sheet for sheet in sheets if fit(sheet.header.names, given) == best] if best else sheets[:1]
    names = ", ".join(f"`{sheet.name}`" for sheet in chosen)
    name = WORKBOOK if len(sheets) == 1 else f"{WORKBOOK} ({names} of {len(sheets)} sheets)"
    return name, _records(content, book, chosen)


def _records(content: Content, book: Sheets, sheets: list[_Sheet]) -> Iterator[FileEntry]:
    rows, size = count(), 0
    with _damage_reported():
        for name, header in sheets:
            names = distinct(header.names)
            for line, cells in book.rows(name):
                # A text that is stored once may stand in any number of cells.
                check_unpacked(size := size + sum(map(len, cells)) + _CELL_BYTES * len(cells), content.max_bytes)
                if line > header.line and any(map(str.strip, cells)) and cells != header.names:
                    yield FileEntry(next(rows), line, dict(zip_longest(names, cells[: len(names)], fillvalue="")))


def _header(book: Sheets, sheet: str, given: Columns) -> Header | None:
    top = takewhile(lambda row: row[0] <= HEADER_LINES, book.rows(sheet))
    found = [Header(line, [*map(str.strip, cells)], {}) for line, cells in top if any(map(str.strip, cells))]
    return best_header(found, given) if found else None


@contextmanager
def _damage_reported() -> Iterator[None]:
    try:
        yield
    except WorkbenchError:
        raise
    # zipfile, its decompressors and the XML parser share no class of error.
    except Exception as error:
        raise WorkbenchError(f"It is a damaged workbook: {str(error)[:200]}. Save it again, or as CSV.") from error

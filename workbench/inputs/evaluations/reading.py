"""Tell a file's format from its content, and read its rows."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain, islice
from pathlib import Path
from typing import TextIO

from workbench.inputs.evaluations.csv_table import find_header, table_records
from workbench.inputs.evaluations.json_records import json_records
from workbench.inputs.evaluations.lm_eval import lm_eval_layout
from workbench.inputs.evaluations.mt_bench import mt_bench_layout
from workbench.inputs.evaluations.opencompass import opencompass_layout
from workbench.inputs.evaluations.pairs import pairs_layout
from workbench.inputs.evaluations.rows import (
    CSV,
    TABLES,
    BadRow,
    Columns,
    FileEntry,
    Layout,
    NoRowReadError,
    UnreadableRowError,
)
from workbench.inputs.evaluations.source import JSON_SUFFIXES, as_text, encoding_problem, opened
from workbench.inputs.evaluations.turns import is_chat
from workbench.schema.errors import WorkbenchError

_HEAD = 2**17
# Columns are chosen from this many records, so that one odd record at the top decides nothing.
_SAMPLE = 100
_GIVE_UP_AFTER = 10_000
_OPENS_JSON = re.compile(r'\s*(?:```.*\s*)?(?:\{\s*"|\[\s*[{\[])')
SUFFIXES = (*JSON_SUFFIXES, ".csv", ".tsv", ".parquet", ".xlsx", ".gz")

Records = Iterator[FileEntry | BadRow]


@contextmanager
def read_rows(path: Path, given: Columns, max_bytes: int | None = None) -> Iterator[tuple[Layout, Records]]:
    """Each record's `value` is a `Row`, or `None` where it repeats an earlier one."""
    with read_records(path, given, max_bytes) as (name, records):
        opening = _opening(records)
        layout = _layout(name, opening, given, path)
        yield layout, (_row(record, layout) for record in chain(opening, records))


@contextmanager
def read_records(path: Path, given: Columns, max_bytes: int | None = None) -> Iterator[tuple[str, Records]]:
    """The format's name, and each record as the file has it. `max_bytes` holds before and after unpacking."""
    with opened(path, max_bytes) as content:
        # Their libraries are slow to import.
        if content.begins_with(b"PAR1"):
            from workbench.inputs.evaluations.parquet import parquet_records

            yield "Parquet", parquet_records(content)
        elif content.begins_with(b"PK\x03\x04"):
            from workbench.inputs.evaluations.workbook import workbook_records

            yield workbook_records(content, given)
        else:
            with as_text(content) as file:
                name, records = _text_records(file, content.suffix, given)
                yield name, _up_to_the_break(records) if content.is_cut else records


def _up_to_the_break(records: Records) -> Records:
    """The last record may have lost its end, and still look whole."""
    last = next(records, BadRow(0, 1, ""))
    for record in records:
        yield last
        last = record
    yield BadRow(last.row, last.line, "the gzip data breaks off here. Nothing after it was read")


def _text_records(file: TextIO, suffix: str, given: Columns) -> tuple[str, Records]:
    head = file.read(_HEAD)
    file.seek(0)
    if not head.strip():
        raise WorkbenchError("It is empty.")
    if suffix in JSON_SUFFIXES or _OPENS_JSON.match(head):
        return json_records(file)
    header = find_header(head, given)
    if problem := encoding_problem("".join(header.names)):
        raise WorkbenchError(f"Line {header.line}: {problem}.")
    return CSV, table_records(file, header)


def _opening(records: Records) -> list[FileEntry | BadRow]:
    opening, readable = [], 0
    for record in islice(records, _GIVE_UP_AFTER):
        opening.append(record)
        if (readable := readable + isinstance(record, FileEntry)) == _SAMPLE:
            break
    return opening


def _layout(name: str, opening: list[FileEntry | BadRow], given: Columns, path: Path) -> Layout:
    values = (_as_object(each.value) for each in opening if isinstance(each, FileEntry))
    sample = [value for value in values if value]
    if not sample:
        bad = next((each for each in opening if isinstance(each, BadRow)), None)
        if bad:
            raise NoRowReadError(bad)
        raise WorkbenchError(
            "It holds no rows of prompts and replies. The formats are OpenCompass predictions, lm-eval samples, "
            "MT-Bench answers, and JSONL, JSON, CSV, Parquet or Excel with a column of replies."
        )
    if any(given) or name.startswith(TABLES):
        return pairs_layout(name, sample, given)
    known = opencompass_layout(sample) or lm_eval_layout(sample) or mt_bench_layout(sample, path)
    return known or pairs_layout(name, sample, given)


def _as_object(value: object) -> dict[str, object] | None:
    return value if isinstance(value, dict) else {"messages": value} if is_chat(value) else None


def _row(record: FileEntry | BadRow, layout: Layout) -> FileEntry | BadRow:
    if isinstance(record, BadRow):
        return record
    try:
        if (fields := _as_object(record.value)) is None:
            raise UnreadableRowError("it is not a JSON object")
        return FileEntry(record.row, record.line, layout.read(fields))
    except UnreadableRowError as error:
        return BadRow(record.row, record.line, str(error))
    except RecursionError:
        return BadRow(record.row, record.line, "it is nested too deeply")

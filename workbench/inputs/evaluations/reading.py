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
from workbench.inputs.evaluations.opencompass import opencompass_layout
from workbench.inputs.evaluations.pairs import pairs_layout
from workbench.inputs.evaluations.rows import BadRow, Columns, FileEntry, Layout, NoRowReadError, UnreadableRowError
from workbench.inputs.evaluations.source import JSON_SUFFIXES, encoding_problem, opened
from workbench.inputs.evaluations.turns import is_chat
from workbench.schema.errors import WorkbenchError

_HEAD = 2**17
# Columns are chosen from this many records, so that one odd record at the top decides nothing.
_SAMPLE = 100
_GIVE_UP_AFTER = 10_000
_OPENS_JSON = re.compile(r'\s*(?:```.*\s*)?(?:\{\s*"|\[\s*[{\[])')
SUFFIXES = (*JSON_SUFFIXES, ".csv", ".tsv")


@contextmanager
def read_rows(path: Path, given: Columns) -> Iterator[tuple[Layout, Iterator[FileEntry | BadRow]]]:
    """Each record's `value` is a `Row`, or `None` where it repeats an earlier one."""
    with read_records(path, given) as (name, records):
        opening = _opening(records)
        layout = _layout(name, opening, given)
        yield layout, (_row(record, layout) for record in chain(opening, records))


@contextmanager
def read_records(path: Path, given: Columns) -> Iterator[tuple[str, Iterator[FileEntry | BadRow]]]:
    """The format's name, and each record as the file has it."""
    with opened(path) as file:
        yield _records(file, path.suffix.lower(), given)


def _records(file: TextIO, suffix: str, given: Columns) -> tuple[str, Iterator[FileEntry | BadRow]]:
    head = file.read(_HEAD)
    file.seek(0)
    if not head.strip():
        raise WorkbenchError("It is empty.")
    if suffix in JSON_SUFFIXES or _OPENS_JSON.match(head):
        return json_records(file)
    header = find_header(head, given)
    if problem := encoding_problem("".join(header.names)):
        raise WorkbenchError(f"Line {header.line}: {problem}.")
    return "CSV", table_records(file, header)


def _opening(records: Iterator[FileEntry | BadRow]) -> list[FileEntry | BadRow]:
    opening, readable = [], 0
    for record in islice(records, _GIVE_UP_AFTER):
        opening.append(record)
        if (readable := readable + isinstance(record, FileEntry)) == _SAMPLE:
            break
    return opening


def _layout(name: str, opening: list[FileEntry | BadRow], given: Columns) -> Layout:
    values = (_as_object(each.value) for each in opening if isinstance(each, FileEntry))
    sample = [value for value in values if value]
    if not sample:
        bad = next((each for each in opening if isinstance(each, BadRow)), None)
        if bad:
            raise NoRowReadError(bad)
        raise WorkbenchError(
            "It holds no rows of prompts and replies. The formats are OpenCompass predictions, lm-eval samples, "
            "and JSONL, JSON or CSV with a column of replies."
        )
    known = None if any(given) or name == "CSV" else opencompass_layout(sample) or lm_eval_layout(sample)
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

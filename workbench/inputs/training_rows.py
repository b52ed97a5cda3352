"""A few training rows, from a list or from the start of a file, in the forms that training tools take."""

import codecs
import io
import json
import os
import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

from workbench.chat.openai import mapping
from workbench.chat.written_format import OPENS_THE_ANSWER, format_around, inside
from workbench.inputs.evaluations.columns import plain_name
from workbench.inputs.evaluations.csv_table import find_header, table_records
from workbench.inputs.evaluations.json_records import json_records
from workbench.inputs.evaluations.reading import Records, read_records
from workbench.inputs.evaluations.rows import BadRow, Columns
from workbench.inputs.evaluations.turns import is_chat
from workbench.inputs.training_records import FIELDS, lacks_its_answer, row_of, unread_fields
from workbench.inputs.training_turns import OF_A_TURN
from workbench.schema.errors import WorkbenchError
from workbench.schema.limits import TRAINING_ROWS, TRAINING_SAMPLE_BYTES
from workbench.schema.training import TrainingRow, TrainingRows
from workbench.text.display import shortened

_RECORDS_READ, _ROWS_KEPT = 1_000, 4 * TRAINING_ROWS
_FORMS = "messages, ShareGPT, Alpaca, prompt and completion, text and label, chosen and rejected, or plain text"
_LEFT_OUT = "(not read, and left out)"
_AS_FORMATTED = "For any other form, save a few rows as your training code formats them, as `prompt` and `completion`."


def training_rows(given: str | list[Any]) -> TrainingRows:
    path = Path(os.path.expanduser(given)) if isinstance(given, str) else None  # noqa: PTH111
    records = (_sample_records(path, None) if path else list(given))[:_RECORDS_READ]
    chosen = _chosen(records)
    rows, unanswered = _without_their_format([row for _, row in chosen]), sum(map(lacks_its_answer, records))
    return replace(rows, unanswered=(unanswered, len(records)), unread=tuple(unread_fields(*chosen[0])))


def rows_for_a_case(path: Path, max_bytes: int | None) -> list[Any]:
    """A case is shared, so it gets only the rows that are scored, and only the fields that are read."""
    records = (
        {"messages": each} if isinstance(each, list) else each for each, _ in _chosen(_sample_records(path, max_bytes))
    )
    return [_without_unread_fields(each) for each in islice(records, TRAINING_ROWS)]


def _without_unread_fields(record: Any) -> Any:
    """A field is read if the row changes without it."""
    row, kept = (
        row_of(record),
        {name: _plain_turns(value) for name, value in mapping(record).items() if plain_name(str(name)) in FIELDS},
    )
    for name in [*kept]:
        if row_of(fewer := {other: value for other, value in kept.items() if other != name}) == row:
            kept = fewer
    # That the others are there decides what the rows can show.
    unread = unread_fields(record, row) if row else []
    return kept | dict.fromkeys(unread, _LEFT_OUT) or record


def _plain_turns(value: Any) -> Any:
    return (
        [{name: field for name, field in each.items() if name in OF_A_TURN} for each in value]
        if is_chat(value) and all(isinstance(each, dict) for each in value)
        else value
    )


def _chosen(records: list[Any]) -> list[tuple[Any, TrainingRow]]:
    """Each with its record. Rows with an answer of their own come first, since a file may be sorted by its labels."""
    numbered = enumerate(records[:_RECORDS_READ], start=1)
    rows = [(record, replace(row, number=number)) for number, record in numbered if (row := row_of(record))]
    firsts = {row.answer: row.number for _, row in reversed(rows)}
    rows.sort(key=lambda each: firsts[each[1].answer] != each[1].number)
    if not rows:
        fields = (
            f" Its fields are: {shortened(', '.join(map(str, first)), 200)}."
            if (first := mapping(next(iter(records), None)))
            else ""
        )
        raise WorkbenchError(
            f"`trained_on` holds no row with a question and an answer.{fields} Give {_FORMS}. {_AS_FORMATTED}"
        )
    return rows[:_ROWS_KEPT]


def _sample_records(path: Path, max_bytes: int | None) -> list[Any]:
    if path.suffix.lower() in (".parquet", ".xlsx", ".gz"):
        try:
            with read_records(path, Columns(), max_bytes) as (_, found):
                return _undamaged(list(islice(_values(found), _RECORDS_READ)), path)
        except WorkbenchError as error:
            raise WorkbenchError(f"Cannot read the training rows in {path.name}. {error}") from None
    try:
        with path.open("rb") as file:
            data = file.read(TRAINING_SAMPLE_BYTES)
        # The sample may end inside a character.
        text = codecs.getincrementaldecoder(json.detect_encoding(data))().decode(data)
    except OSError as error:
        raise WorkbenchError(f"Cannot read the training rows in {path}: {error.strerror}. Check the path.") from None
    except UnicodeDecodeError:
        raise WorkbenchError(f"{path.name} is not UTF-8 text. Save a few of its rows as JSONL.") from None
    records = list(islice(_records(text, path.suffix.lower()), _RECORDS_READ + 1))
    # The last may have been cut with the sample.
    whole = records[:-1] if len(data) == TRAINING_SAMPLE_BYTES and records[1:] else records
    return _undamaged(whole, path)


def _undamaged(records: list[Any], path: Path) -> list[Any]:
    if damaged := next((each for each in records[:TRAINING_ROWS] if isinstance(each, BadRow)), None):
        raise WorkbenchError(f"Line {damaged.line} of {path.name} cannot be read: {damaged.problem}.")
    return [each for each in records if not isinstance(each, BadRow)]


def _values(records: Records) -> Iterator[Any]:
    return (each if isinstance(each, BadRow) else each.value for each in records)


def _records(text: str, suffix: str) -> Iterator[Any]:
    text = io.StringIO(text, newline=None).read()
    if suffix in (".csv", ".tsv"):
        yield from _values(table_records(io.StringIO(text), find_header(text, Columns())))
    elif suffix in (".json", ".jsonl") or re.match(r'\s*\[?\s*\{\s*"', text):
        yield from _values(json_records(io.StringIO(text))[1])
    else:
        # A formatted row has blank lines inside it, and begins as the first one does.
        opening = text.strip().partition("\n")[0][:12]
        is_formatted = OPENS_THE_ANSWER.search(text) and text.count(f"\n{opening}")
        yield from re.split(
            f"\n+(?={re.escape(opening)})" if is_formatted else r"\n\s*\n" if "\n\n" in text.strip() else "\n",
            text.strip(),
        )


def _without_their_format(rows: list[TrainingRow]) -> TrainingRows:
    if around := format_around([row.question for row in rows[:TRAINING_ROWS]]):
        rows = [replace(row, question=inside(row.question, around)) for row in rows]
    return TrainingRows(tuple(rows[:TRAINING_ROWS]), around, tuple(rows[TRAINING_ROWS:]))

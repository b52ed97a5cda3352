"""JSONL: one record a line."""

from collections.abc import Iterable, Iterator
from itertools import count

from workbench.inputs.evaluations.json_values import decode_at, next_value, problem_of
from workbench.inputs.evaluations.rows import BadRow, FileEntry
from workbench.inputs.evaluations.source import encoding_problem


def line_records(lines: Iterable[str]) -> Iterator[FileEntry | BadRow]:
    rows = count()
    for line, text in enumerate(lines, start=1):
        if problem := encoding_problem(text):
            yield BadRow(next(rows), line, problem)
            continue
        # Files joined with `cat` can leave two records on a line.
        at = next_value(text, 0)
        while at < len(text):
            row = next(rows)
            try:
                value, at = decode_at(text, at)
            except (ValueError, RecursionError) as error:
                yield BadRow(row, line, problem_of(error))
                break
            at = next_value(text, at)
            if at < len(text) and text[at] != "{":
                yield BadRow(row, line, "not valid JSON: other text follows the value")
                break
            yield FileEntry(row, line, value)

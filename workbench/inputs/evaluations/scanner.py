"""Scan files and folders. Only short excerpts are kept, so memory does not grow with the length of the rows."""

import os
from collections.abc import Callable, Iterator, Sequence

import pandas as pd

from workbench.chat.openai import read_turn
from workbench.inputs.evaluations.faults import Fault, length_of_prompt
from workbench.inputs.evaluations.folders import Source
from workbench.inputs.evaluations.reading import SUFFIXES, read_rows
from workbench.inputs.evaluations.result import Scan, ScannedFile
from workbench.inputs.evaluations.rows import BadRow, Columns, NoRowReadError, Row
from workbench.inputs.evaluations.workers import with_faults
from workbench.schema.errors import WorkbenchError
from workbench.text.display import counted, escape_controls

LISTED_BAD_ROWS = 10_000
_PROGRESS_EVERY = 2_000
_ROW_COLUMNS = {"file": "int32", "row": "int64", "prompt_length": "float64", "faulty": "bool", "prompt": "float64"}


def scan_sources(
    sources: Sequence[Source],
    given: Columns,
    *,
    max_rows: int | None = None,
    cores: int = 1,
    on_progress: Callable[[str, int], None] = lambda name, rows: None,
) -> Scan:
    """Raises `WorkbenchError` only if no row of any file could be read."""
    files: list[ScannedFile] = []
    skipped, faults, measures, lost = [], [], [], 0
    for source in sources:
        room = None if max_rows is None else max_rows - sum(file.rows + file.unreadable for file in files)
        try:
            file, own_faults, own_measures = _scan_file(source, given, room, cores, on_progress)
        except WorkbenchError as error:
            skipped.append((source.name, escape_controls(str(error))))
            # A folder holds logs and summaries too, which have no rows to lose.
            lost += not source.in_a_folder or isinstance(error, NoRowReadError)
            continue
        measures.append(pd.DataFrame(own_measures, columns=list(_ROW_COLUMNS)[1:]).assign(file=len(files)))
        faults += own_faults
        files.append(file)
    # A skipped table matters more than a skipped log.
    skipped.sort(key=lambda each: not each[0].lower().endswith(SUFFIXES))
    if not files:
        raise WorkbenchError(_nothing_read(skipped))
    rows = pd.concat([each.astype(_ROW_COLUMNS) for each in measures], ignore_index=True)
    return Scan(
        files,
        skipped,
        faults,
        rows,
        is_whole=not lost and not any(file.unreadable for file in files),
        references=_references(rows),
    )


def _references(rows: pd.DataFrame) -> dict[int, int]:
    """Files that share most of their prompts are runs of one evaluation. Shards of one run share none."""
    prompts = [set(own.dropna()) for _, own in rows.groupby("file")["prompt"]]
    references = {}
    for file, own in enumerate(prompts):
        alike = (at for at, other in enumerate(prompts[:file]) if 2 * len(own & other) > min(len(own), len(other)))
        if (first := next(alike, None)) is not None:
            references[file] = first
    return references


def _hash_of_prompt(row: Row) -> int | None:
    """Small enough for a float to hold. A logged conversation counts only up to its first reply."""
    prompt, turns_before = (row.replies[0].prompt, row.replies[0].turns_before) if row.replies else (row.prompt, None)
    if isinstance(prompt, list):
        prompt = "\n".join(turn.text for turn in map(read_turn, prompt[:turns_before]) if turn.role != "system")
    return hash(prompt.strip()) % 2**53 if prompt else None


def _scan_file(
    source: Source, given: Columns, room: int | None, cores: int, on_progress: Callable[[str, int], None]
) -> tuple[ScannedFile, list[Fault], list[tuple[int, int | None, bool, int | None]]]:
    if source.in_a_folder and source.path.suffix.lower() not in SUFFIXES and os.path.isfile(source.path):  # noqa: PTH113
        raise WorkbenchError("It is not named as JSON, JSONL, CSV, Parquet, .xlsx or .gz.")
    faults, measures, repeats = [], [], 0
    with read_rows(source.path, given, source.max_bytes) as (layout, records):
        if source.in_a_folder and layout.doubtful:
            raise WorkbenchError(f"It has `{layout.columns.reply}` but no prompts. Scan it by name to read it anyway.")
        file = ScannedFile(source.path, source.name, layout.name, layout.columns, [*map(escape_controls, layout.notes)])
        for number, (record, found) in enumerate(with_faults(iter(records), source.name, cores)):
            if room is not None and number >= room:
                raise WorkbenchError("It takes the scan past this page's limit on rows. Split it, or scan it locally.")
            if number % _PROGRESS_EVERY == 0:
                on_progress(source.name, number)
            if isinstance(record, BadRow):
                file.unreadable += 1
                if len(file.bad_rows) < LISTED_BAD_ROWS:
                    file.bad_rows.append(record._replace(problem=escape_controls(record.problem)))
            elif record.value is None:
                repeats += 1
            else:
                faults += found
                measures.append(
                    (record.row, length_of_prompt(record.value), bool(found), _hash_of_prompt(record.value))
                )
                file.faulty += bool(found)
                file.without_text += not record.value.replies
    file.rows = len(measures)
    if not file.rows:
        raise NoRowReadError(file.bad_rows[0])
    file.notes += _notes(file, repeats)
    return file, sorted(faults, key=lambda fault: fault.row), measures


def _notes(file: ScannedFile, repeats: int) -> Iterator[str]:
    if repeats:
        yield f"Left out: {counted(repeats, 'line')} with the same replies under another filter."
    if file.without_text:
        yield (
            f"No generated text in {counted(file.without_text, 'row')}: they hold log-likelihoods or tool calls. "
            "Log-likelihoods were checked for NaN only."
        )


def _nothing_read(skipped: list[tuple[str, str]]) -> str:
    if len(skipped) == 1:
        return f"{skipped[0][0]}: {skipped[0][1]}"
    if not skipped:
        return "There are no files there. Name a file of predictions, or a folder that holds some."
    lines = [f"  {name}: {why}" for name, why in skipped[:10]]
    return "\n".join([f"None of the {len(skipped):,} files holds replies that can be read.", *lines])

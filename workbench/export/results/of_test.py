"""A test's trace as results."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator
from statistics import fmean

import pandas as pd

from workbench.analysis import gathering
from workbench.analysis.paired_rows import Outcome, PairedRows, paired
from workbench.analysis.verdict import run_verdict
from workbench.export.results.view import BY_LENGTH, GRID_ROWS, Count, GridCell, GridRow, Results, Source, bands_of
from workbench.schema.results import CellResult, Grid
from workbench.schema.trace import Trace
from workbench.text.display import counted, escape_controls, excerpt
from workbench.text.redactor import Redactor

# By lane and row.
_Cells = dict[str, dict[int, list[CellResult]]]


def results_of_test(trace: Trace, grid: Grid) -> Results:
    cells, sentences, bands = _by_lane_and_row(trace, grid), [each.sentence for each in pairs_of(trace, grid)], {}
    for lane, own in cells.items():
        rows = [(row, grid.prompts[row].length, not all(each.passed for each in made)) for row, made in own.items()]
        table, where = (
            pd.DataFrame(rows, columns=["row", "prompt_length", "faulty"]),
            f' in "{lane}"' * (len(cells) > 1),
        )
        if table["faulty"].any() and len(table) >= 2 * gathering.FEWEST_IN_A_BAND:
            sentences += gathering.length_pattern(table, where) + gathering.position_pattern(table, where)
            bands[escape_controls(BY_LENGTH + where)] = bands_of(gathering.by_prompt_length(table))
    shown = range(len(grid.prompts))
    failing = sorted({each.row for each in trace.results if not each.passed})
    is_cut = len(shown) > GRID_ROWS
    listed = sorted([*dict.fromkeys([*failing, *shown[:GRID_ROWS]])][:GRID_ROWS]) if is_cut else shown
    return Results(
        run_verdict(trace),
        "cells",
        [_source(lane, own) for lane, own in cells.items()],
        list(_counts(trace.results)),
        list(map(escape_controls, sentences)),
        bands,
        list(map(escape_controls, grid.lanes)),
        [
            GridRow(str(row), grid.prompts[row].text, [list(map(_cell, own.get(row, []))) for own in cells.values()])
            for row in listed
        ],
        grid.notes,
        f"The grid lists {GRID_ROWS:,} rows, with those that fail taken first." if is_cut else "",
        (len(trace.results), grid.size, grid.seconds_left) if grid.state == "running" else None,
    )


def pairs_of(trace: Trace, grid: Grid) -> list[PairedRows]:
    outcomes: dict[str, dict[Hashable, Outcome]] = {
        lane: {
            row: Outcome(row, fmean(not each.passed for each in made))
            for row, made in own.items()
            if len(made) == grid.repeats
        }
        for lane, own in _by_lane_and_row(trace, grid).items()
    }
    pairs = (
        paired(lane, outcomes.get(lane, {}), reference, outcomes.get(reference, {}))
        for lane, reference in grid.references.items()
    )
    return [each for each in pairs if each.rows]


def place_of(cell: CellResult) -> str:
    return f"row {cell.row}{f', repeat {cell.repeat}' if cell.repeat else ''}, {cell.lane}"


def reply_excerpt(cell: CellResult) -> str:
    return excerpt(Redactor().masked(cell.text[:1_000]), 0)


def _by_lane_and_row(trace: Trace, grid: Grid) -> _Cells:
    cells: _Cells = {lane: defaultdict(list) for lane in grid.lanes}
    for cell in sorted(trace.results, key=lambda each: (each.row, each.repeat)):
        cells[cell.lane][cell.row].append(cell)
    return cells


def _source(lane: str, own: dict[int, list[CellResult]]) -> Source:
    cells = [cell for made in own.values() for cell in made]
    passed, retries = sum(each.passed for each in cells), sum(each.retries for each in cells)
    notes = [f"{counted(retries, 'request')} had to be sent again, since the server was busy."] if retries else []
    if unsteady := sum(len({each.passed for each in made}) > 1 for made in own.values()):
        notes.append(f"The fault comes and goes in {counted(unsteady, 'row')}.")
    if only_fast := sum(each.failed_only_when_fast for each in cells):
        notes.append(f"{counted(only_fast, 'cell')} failed in fast mode only. The exact run counts.")
    return Source(escape_controls(lane), f"{len(cells) - passed:,} failed, {passed:,} passed", notes)


def _counts(cells: list[CellResult]) -> Iterator[Count]:
    for code, count in Counter(code for cell in cells for code in cell.errors).most_common():
        first = max((cell for cell in cells if code in cell.errors), key=lambda cell: cell.errors[0] == code)
        example = f"{place_of(first)}: {first.message}" if first.errors[0] == code else place_of(first)
        yield Count(escape_controls(code), "error", count, count / len(cells), escape_controls(example))


def _cell(cell: CellResult) -> GridCell:
    label = "passed" if cell.passed else ", ".join(cell.errors)
    place = {"row": cell.row, "repeat": cell.repeat}
    return GridCell("healthy" if cell.passed else "error", label, reply_excerpt(cell), cell.message, place)

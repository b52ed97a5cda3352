"""A scan as results."""

from collections import Counter
from collections.abc import Hashable, Iterator

from workbench.analysis import gathering
from workbench.export.results.view import (
    BY_LENGTH,
    GRID_ROWS,
    Band,
    Count,
    GridCell,
    GridRow,
    Results,
    Source,
    bands_of,
)
from workbench.inputs.evaluations import rates, summary
from workbench.inputs.evaluations.faults import Fault
from workbench.inputs.evaluations.result import Scan

_LISTED_BAD_ROWS, _MOST_COLUMNS = 20, 8


def results_of_scan(scan: Scan) -> Results:
    first = {fault.code: fault for fault in reversed(scan.faults)}
    worst_first = sorted(scan.files, key=lambda file: (-file.faulty / file.rows, -file.unreadable))
    listed, is_paired = _listed(scan), bool(scan.references) and len(scan.files) <= _MOST_COLUMNS
    rows = _side_by_side(scan, listed) if is_paired else [_alone(scan, fault) for fault in listed]
    cut = f"The grid lists {len(listed):,} faults, with some of each kind. The CSV has them all."
    return Results(
        summary.verdict(scan),
        "rows",
        [
            Source(file.name, summary.file_line(file), file.notes, summary.bad_row_lines(file, _LISTED_BAD_ROWS))
            for file in worst_first
        ],
        [
            Count(code, severity, count, rate, f"{scan.place_of(first[code])}: {first[code].message}")
            for code, severity, count, rate in rates.counts(scan).itertuples(index=False)
        ],
        [each.sentence for each in rates.pairs(scan)] + (rates.patterns(scan) if scan.faults else []),
        {title: bands for title, bands in _bands(scan) if bands} if scan.faults else {},
        [file.name for file in scan.files] if is_paired else ["reply"],
        rows,
        [summary.UNOBSERVED],
        cut if len(listed) < len(scan.faults) else "",
    )


def _bands(scan: Scan) -> Iterator[tuple[str, list[Band]]]:
    if scan.references:
        for index, file in enumerate(scan.files):
            if file.faulty:
                yield f"{BY_LENGTH} in {file.name}", bands_of(gathering.by_prompt_length(rates.rows_of(scan, index)))
        return
    yield BY_LENGTH, bands_of(gathering.by_prompt_length(scan.rows))
    title, unit = ("position in its file", "%") if scan.files[1:] else ("position (row)", "")
    yield title, bands_of(rates.by_position(scan), unit)


def _listed(scan: Scan) -> list[Fault]:
    """A common fault must not crowd out a rare one."""
    seen, most, listed = Counter[str](), GRID_ROWS // (len({each.code for each in scan.faults}) or 1), []
    for fault in scan.faults:
        seen[fault.code] += 1
        listed += [fault] * (seen[fault.code] <= most)
    return listed


def _alone(scan: Scan, fault: Fault) -> GridRow:
    return GridRow(f"{fault.file}: {fault.row}" if scan.files[1:] else str(fault.row), fault.prompt, [[_cell(fault)]])


def _cell(fault: Fault) -> GridCell:
    return GridCell(fault.severity, fault.code, fault.reply, fault.message, {"file": fault.file, "row": fault.row})


def _side_by_side(scan: Scan, listed: list[Fault]) -> list[GridRow]:
    names, faults = [file.name for file in scan.files], {(each.file, each.row): each for each in scan.faults}
    known = scan.rows.dropna(subset="prompt")[["file", "row", "prompt"]].itertuples(index=False)
    prompt_of = {(names[file], row): prompt for file, row, prompt in known}
    outcomes = [rates.outcomes(scan, index) for index in range(len(names))]
    rows: dict[Hashable, GridRow] = {}
    for fault in listed:
        prompt: Hashable = prompt_of.get((fault.file, fault.row), (fault.file, fault.row))
        own = [
            fault.row if name == fault.file else each[prompt].row if prompt in each else None
            for name, each in zip(names, outcomes, strict=True)
        ]
        cells = [
            [] if row is None else [_cell(faults[name, row]) if (name, row) in faults else _healthy(name, row)]
            for name, row in zip(names, own, strict=True)
        ]
        rows.setdefault(prompt, GridRow(str(fault.row), fault.prompt, cells))
    return list(rows.values())


def _healthy(file: str, row: int) -> GridCell:
    return GridCell("healthy", "no fault shows", "", "", {"file": file, "row": row})

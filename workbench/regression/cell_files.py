"""Each cell's tokens as a trace of its own, in a folder beside the test's. So memory does not grow with the test."""

import re
from pathlib import Path

from workbench.analysis.detect import most_severe_first
from workbench.analysis.detectors.lanes import lanes_diverge
from workbench.export.saving import save_trace
from workbench.inputs.traces import load_trace
from workbench.regression.cells import Made
from workbench.regression.plan import Plan
from workbench.schema.errors import WorkbenchError
from workbench.schema.trace import Trace

_CELL_FILE = re.compile(r"row\d+-repeat\d+-lane\d+\.json")


def folder_beside(test_file: Path) -> Path:
    return test_file.with_suffix(".cells")


def save_cell(made: Made, plan: Plan, folder: Path, *, is_first: bool) -> None:
    """The first replaces the cells of an earlier test, which would otherwise pass for this one's."""
    if is_first:
        try:
            folder.mkdir(parents=True, exist_ok=True)
            for earlier in (each for each in folder.iterdir() if _CELL_FILE.fullmatch(each.name)):
                earlier.unlink()
        except OSError as error:
            raise WorkbenchError(f"Cannot write {folder}: {error.strerror}. Choose another place.") from error
    row, lane, repeat = made.cell
    update = {"case": plan.case_of(row, repeat).model_dump(mode="json"), "about": _about(row, repeat, plan.repeats)}
    name = f"row{row}-repeat{repeat}-lane{list(plan.lanes).index(lane)}.json"
    save_trace(made.trace.model_copy(update=update), folder / name)


def open_row(folder: Path, row: int, repeat: int) -> Trace | None:
    """The row's lanes side by side. `None` where none was saved."""
    cells = list(map(load_trace, sorted(folder.glob(f"row{row:d}-repeat{repeat:d}-lane*.json"))))
    if not cells:
        return None
    trace = cells[0].model_copy(update={"lanes": [lane for cell in cells for lane in cell.lanes]})
    divergences = [finding for lane in trace.lanes for finding in lanes_diverge(lane, trace)]
    trace.findings = most_severe_first([*(each for cell in cells for each in cell.findings), *divergences])
    return trace


def _about(row: int, repeat: int, repeats: int) -> str:
    return f"Row {row} of a test{f', repeat {repeat}' if repeats > 1 else ''}."

"""Each cell's tokens as a trace of its own, in a folder beside the test's. So memory does not grow with the test."""

import re
from dataclasses import dataclass, field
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


@dataclass
class CellFolder:
    """An earlier test's cells would pass for this one's, so they go, but only once this one has made a token."""

    path: Path
    plan: Plan
    _waiting: list[Made] = field(default_factory=list)
    _is_cleared: bool = False

    def save(self, made: Made) -> None:
        self._waiting.append(made)
        self._is_cleared = self._is_cleared or self._clear(may_delete=len(made.lane.tokens) > 0)
        while self._is_cleared and self._waiting:
            self._write(self._waiting.pop())

    def _clear(self, *, may_delete: bool) -> bool:
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            for earlier in (each for each in self.path.iterdir() if _CELL_FILE.fullmatch(each.name)):
                if not may_delete:
                    return False
                earlier.unlink()
        except OSError as error:
            raise WorkbenchError(f"Cannot write {self.path}: {error.strerror}. Choose another place.") from error
        return True

    def _write(self, made: Made) -> None:
        (row, lane, repeat), plan = made.cell, self.plan
        case, about = plan.case_of(row, repeat).model_dump(mode="json"), _about(row, repeat, plan.repeats)
        name = f"row{row}-repeat{repeat}-lane{list(plan.lanes).index(lane)}.json"
        save_trace(made.trace.model_copy(update={"case": case, "about": about}), self.path / name)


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

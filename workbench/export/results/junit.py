"""A test's results as JUnit XML, which CI systems show."""

import re
from xml.etree import ElementTree

from workbench.schema.results import CellResult, Grid
from workbench.schema.trace import Trace
from workbench.text.display import escape_controls


def junit(trace: Trace, grid: Grid) -> str:
    """A suite for each lane. A cell that was not run is there as skipped."""
    made = {(each.lane, each.row, each.repeat): each for each in trace.results}
    suites = ElementTree.Element("testsuites", _totals(trace.results, grid.size), name="workbench test")
    for lane in grid.lanes:
        totals = _totals([each for each in trace.results if each.lane == lane], grid.size // len(grid.lanes))
        suite = ElementTree.SubElement(suites, "testsuite", totals, name=_text(lane))
        for row, prompt in enumerate(grid.prompts):
            for repeat in range(grid.repeats):
                name = f"row {row}{f', repeat {repeat}' if grid.repeats > 1 else ''}: {prompt.text}"
                case = ElementTree.SubElement(suite, "testcase", classname=_text(lane), name=_text(name))
                _add_result(case, made.get((lane, row, repeat)))
    ElementTree.indent(suites)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{ElementTree.tostring(suites, encoding="unicode")}\n'


def _add_result(case: ElementTree.Element, cell: CellResult | None) -> None:
    if cell is None:
        ElementTree.SubElement(case, "skipped", message="The test was stopped before this cell.")
        return
    case.set("time", f"{cell.seconds:.3f}")
    if not cell.passed:
        failure = ElementTree.SubElement(case, "failure", message=_text(cell.message), type=",".join(cell.errors))
        failure.text = _text(f"{cell.message}\n\nThe reply:\n{cell.text}")


def _totals(cells: list[CellResult], size: int) -> dict[str, str]:
    counts = {
        "tests": size,
        "failures": sum(not each.passed for each in cells),
        "errors": 0,
        "skipped": size - len(cells),
    }
    return {name: str(count) for name, count in counts.items()} | {"time": f"{sum(each.seconds for each in cells):.3f}"}


def _text(text: str) -> str:
    """XML cannot hold control characters, or these two."""
    return re.sub("[\ufffe\uffff]", "\ufffd", escape_controls(text))

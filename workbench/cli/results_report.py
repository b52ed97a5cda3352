"""Many rows in the terminal: a scan's or a test's."""

import math
from collections.abc import Iterable, Iterator

from rich.text import Text

from workbench.cli.render import badge, heading
from workbench.export.results.of_test import place_of, reply_excerpt, results_of_test
from workbench.export.results.view import Band, Results
from workbench.schema.results import Grid
from workbench.schema.trace import Trace
from workbench.text.display import escape_controls, percent

_LISTED_SOURCES, _LISTED_FAILURES, _BAR, _MOST_MARKS = 30, 10, 20, 400
_STYLES = {"error": "bold red", "warning": "bold yellow"}


def results_report(results: Results, *examples: Iterable[Text]) -> Text:
    """The verdict comes last, where the terminal leaves it in view."""
    parts = [list(_sources(results)), *map(list, examples), list(_counts(results))]
    parts += [list(_rates(title, bands)) for title, bands in results.bands.items()]
    parts += [list(map(Text, results.sentences))]
    notes = (Text(escape_controls(note), "dim") for note in results.notes)
    return Text("\n\n").join(Text("\n").join(lines) for lines in [*parts, [*notes, badge(results.verdict)]] if lines)


def report_of_test(trace: Trace, grid: Grid, case: str) -> Text:
    return results_report(results_of_test(trace, grid), _marks(trace, grid), _failures(trace, grid, case))


def the_rest(count: int, verb: str) -> list[Text]:
    return [Text(f"{count:,} more {verb}; --json lists them all.", "dim")] if count > 0 else []


def _marks(trace: Trace, grid: Grid) -> Iterator[Text]:
    """A dot for each cell that passed, as pytest has it."""
    width = max(map(len, grid.lanes), default=0)
    for lane in grid.lanes if grid.size <= _MOST_MARKS else ():
        marks = ((".", "green") if each.passed else ("F", "bold red") for each in trace.results if each.lane == lane)
        yield Text.assemble(f"{escape_controls(lane):<{width}} ", *marks)


def _failures(trace: Trace, grid: Grid, case: str) -> Iterator[Text]:
    failed = [each for each in trace.results if not each.passed]
    for cell in failed[:_LISTED_FAILURES]:
        yield heading("error", ", ".join(cell.errors), place_of(cell))
        yield Text(f"  {escape_controls(cell.message)}")
        yield Text(f"  prompt: {escape_controls(grid.prompts[cell.row].text)}\n  reply:  {reply_excerpt(cell)}", "dim")
    yield from the_rest(len(failed) - _LISTED_FAILURES, "failed")
    for cell in failed[:1]:
        repeat = f" --repeat {cell.repeat}" if cell.repeat else ""
        yield Text(escape_controls(f"next: workbench diagnose {case} --row {cell.row}{repeat}"), "dim")


def _sources(results: Results) -> Iterator[Text]:
    for source in results.sources[:_LISTED_SOURCES]:
        yield Text.assemble((source.name, "bold"), f"  {source.about}")
        yield from (Text(f"  {note}", "dim") for note in source.notes)
        yield from (Text(f"  {line}", "yellow") for line in source.problems)
    yield from the_rest(len(results.sources) - _LISTED_SOURCES, "read")


def _counts(results: Results) -> Iterator[Text]:
    if results.counts:
        yield Text(f"{'fault':<28}{results.unit:>9}{'rate':>8}", "bold")
    for each in results.counts:
        yield Text.assemble((f"{each.code:<28}", _STYLES[each.severity]), f"{each.rows:>9,}{percent(each.rate):>8}")


def _rates(title: str, bands: list[Band]) -> Iterator[Text]:
    width, highest = max(len(title), 28), max(each.rate for each in bands) or 1
    yield Text(f"{title:<{width}}{'rows':>9}{'faulty':>8}{'rate':>8}", "bold")
    for band in bands:
        figures = f"{band.label:<{width}}{band.rows:>9,}{band.faulty:>8,}{percent(band.rate):>8}"
        yield Text.assemble(figures, (f"  {'#' * math.ceil(_BAR * band.rate / highest)}".rstrip(), "red"))

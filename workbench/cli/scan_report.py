"""A scan for the terminal."""

import math
import shlex
from collections import Counter
from collections.abc import Iterator

import pandas as pd
from rich.text import Text

from workbench.cli.render import badge
from workbench.inputs.evaluations import rates, summary
from workbench.inputs.evaluations.faults import Fault
from workbench.inputs.evaluations.result import Scan
from workbench.inputs.evaluations.rows import Columns

_LISTED_FILES, _LISTED_BAD_ROWS, _LISTED_SKIPS, _LISTED_OF_A_CODE = 30, 20, 8, 5
_BAR = 20
_STYLES = {"error": "bold red", "warning": "bold yellow"}


def scan_report(scan: Scan, given: Columns) -> Text:
    """The verdict comes last, where the terminal leaves it in view."""
    parts = [list(_files(scan))]
    if scan.faults:
        parts += [list(_examples(scan, given)), list(_counts(scan))]
        parts += [list(_rates(title, table)) for title, table in summary.rate_tables(scan).items()]
        parts += [[Text(sentence) for sentence in rates.patterns(scan)]]
    parts += [[Text(summary.UNOBSERVED, "dim"), badge(summary.verdict(scan))]]
    return Text("\n\n").join(Text("\n").join(lines) for lines in parts if lines)


def _files(scan: Scan) -> Iterator[Text]:
    worst_first = sorted(scan.files, key=lambda file: (-file.faulty / file.rows, -file.unreadable))
    for file in worst_first[:_LISTED_FILES]:
        yield Text.assemble((file.name, "bold"), f"  {summary.file_line(file)}")
        yield from (Text(f"  {note}", "dim") for note in file.notes)
        yield from (Text(f"  {line}", "yellow") for line in summary.bad_row_lines(file, _LISTED_BAD_ROWS))
    yield from _the_rest(len(scan.files) - _LISTED_FILES, "read")
    yield from (Text(f"skipped {name}: {why}", "dim") for name, why in scan.skipped[:_LISTED_SKIPS])
    yield from _the_rest(len(scan.skipped) - _LISTED_SKIPS, "skipped")


def _the_rest(count: int, verb: str) -> list[Text]:
    return [Text(f"{count:,} more {verb}; --json lists every file.", "dim")] if count > 0 else []


def _examples(scan: Scan, given: Columns) -> Iterator[Text]:
    seen: Counter[str] = Counter()
    for fault in scan.faults:
        seen[fault.code] += 1
        if seen[fault.code] <= _LISTED_OF_A_CODE:
            place = scan.place_of(fault)
            yield Text.assemble((f"{fault.severity}[{fault.code}]", _STYLES[fault.severity]), f" {place}")
            yield Text(f"  {fault.message}")
    if hidden := sum(max(0, count - _LISTED_OF_A_CODE) for count in seen.values()):
        yield Text(f"{hidden:,} more are not shown. -o faults.csv saves them all.", "dim")
    yield Text(f"next: {_opening_command(scan.faults[0], given)}", "dim")


def _opening_command(fault: Fault, given: Columns) -> str:
    named = [f"--{role}-column={name}" for role, name in given._asdict().items() if name]
    file = f"./{fault.file}" if fault.file.startswith("-") else fault.file
    words = ["workbench", "scan", file, *named, "--row", str(fault.row), "--model", "MODEL", "-o", "case.yaml"]
    return shlex.join(words)


def _counts(scan: Scan) -> Iterator[Text]:
    yield Text(f"{'fault':<28}{'rows':>9}{'rate':>8}", "bold")
    for code, severity, rows, rate in rates.counts(scan).itertuples(index=False):
        yield Text.assemble((f"{code:<28}", _STYLES[severity]), f"{rows:>9,}{rates.percent(rate):>8}")


def _rates(title: str, table: pd.DataFrame) -> Iterator[Text]:
    yield Text(f"{title:<28}{'rows':>9}{'faulty':>8}{'rate':>8}", "bold")
    for band in table.to_dict("records"):
        bar = "#" * math.ceil(_BAR * band["rate"] / (table["rate"].max() or 1))
        figures = f"{band['band']:<28}{band['rows']:>9,}{band['faulty']:>8,}{rates.percent(band['rate']):>8}"
        yield Text.assemble(figures, (f"  {bar}".rstrip(), "red"))

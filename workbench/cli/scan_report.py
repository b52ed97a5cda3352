"""A scan for the terminal."""

import shlex
from collections import Counter
from collections.abc import Iterator

from rich.text import Text

from workbench.cli.render import heading
from workbench.cli.results_report import results_report, the_rest
from workbench.export.results.of_scan import results_of_scan
from workbench.inputs.evaluations.faults import Fault
from workbench.inputs.evaluations.result import Scan
from workbench.inputs.evaluations.rows import Columns

_LISTED_SKIPS, _LISTED_OF_A_CODE = 8, 5


def scan_report(scan: Scan, given: Columns) -> Text:
    skipped = [Text(f"skipped {name}: {why}", "dim") for name, why in scan.skipped[:_LISTED_SKIPS]]
    skipped += the_rest(len(scan.skipped) - _LISTED_SKIPS, "skipped")
    return results_report(results_of_scan(scan), skipped, _examples(scan, given) if scan.faults else ())


def _examples(scan: Scan, given: Columns) -> Iterator[Text]:
    seen: Counter[str] = Counter()
    for fault in scan.faults:
        seen[fault.code] += 1
        if seen[fault.code] <= _LISTED_OF_A_CODE:
            yield heading(fault.severity, fault.code, scan.place_of(fault))
            yield Text(f"  {fault.message}")
    if hidden := sum(max(0, count - _LISTED_OF_A_CODE) for count in seen.values()):
        yield Text(f"{hidden:,} more are not shown. -o faults.csv saves them all.", "dim")
    yield Text(f"next: {_opening_command(scan.faults[0], given)}", "dim")


def _opening_command(fault: Fault, given: Columns) -> str:
    named = [f"--{role}-column={name}" for role, name in given._asdict().items() if name]
    file = f"./{fault.file}" if fault.file.startswith("-") else fault.file
    words = ["workbench", "scan", file, *named, "--row", str(fault.row), "--model", "MODEL", "-o", "case.yaml"]
    return shlex.join(words)

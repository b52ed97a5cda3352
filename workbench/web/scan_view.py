"""A scan laid out for the page: the summary that scan.js draws, and the table of faults."""

import json
from collections import Counter

import pandas as pd

from workbench.analysis.verdict import MARKS
from workbench.inputs.evaluations import rates, summary
from workbench.inputs.evaluations.result import Scan

# The browser gets the table whole. The CSV has no such limit.
LISTED_OF_A_CODE = 500
_LISTED_BAD_ROWS, _LISTED_FILES = 50, 200


def card(title: str, *lines: str, tone: str = "open") -> str:
    return json.dumps({"tone": tone, "title": title, "lines": lines})


def summary_card(scan: Scan) -> str:
    verdict = summary.verdict(scan)
    first = {fault.code: fault for fault in reversed(scan.faults)}
    counts = [
        {
            "code": code,
            "severity": severity,
            "rows": f"{rows:,}",
            "rate": rates.percent(rate),
            "example": f"{scan.place_of(first[code])}: {first[code].message}",
        }
        for code, severity, rows, rate in rates.counts(scan).itertuples(index=False)
    ]
    files = [
        {
            "name": file.name,
            "about": summary.file_line(file),
            "lines": file.notes,
            "problems": summary.bad_row_lines(file, _LISTED_BAD_ROWS),
        }
        for file in scan.files
    ]
    skips = [{"name": name, "about": f"skipped. {why}", "lines": [], "problems": []} for name, why in scan.skipped]
    return json.dumps(
        {
            "tone": verdict.tone,
            "title": f"{MARKS[verdict.tone]} {verdict.text}",
            "lines": rates.patterns(scan) if scan.faults else [summary.UNOBSERVED],
            "counts": counts,
            "files": files + skips[:_LISTED_FILES],
        }
    )


def listed_faults(scan: Scan) -> pd.DataFrame:
    seen: Counter[str] = Counter()
    rows = []
    for fault in scan.faults:
        seen[fault.code] += 1
        if seen[fault.code] <= LISTED_OF_A_CODE:
            rows.append((fault.file, fault.row, f"{MARKS[fault.severity]} {fault.code}", fault.prompt, fault.reply))
    table = pd.DataFrame(rows, columns=["file", "row", "fault", "prompt", "reply"])
    return table if len(scan.files) > 1 else table.drop(columns="file")

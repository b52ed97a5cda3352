"""A scan in words, as JSON and as CSV. The terminal and the page share these."""

from typing import Any

import pandas as pd

from workbench.analysis.verdict import Verdict
from workbench.inputs.evaluations import rates
from workbench.inputs.evaluations.result import Scan, ScannedFile
from workbench.text.display import counted, escape_controls
from workbench.text.spreadsheet import as_csv

UNOBSERVED = "Text alone shows no logits, timing or token ids, and a wrong answer is not a fault."


def verdict(scan: Scan) -> Verdict:
    rows, faulty, unreadable, without_text = (
        sum(getattr(file, name) for file in scan.files) for name in ("rows", "faulty", "unreadable", "without_text")
    )
    gaps = [f"{counted(unreadable, 'row')} could not be read."] if unreadable else []
    gaps += [f"{counted(len(scan.skipped), 'file')} skipped."] if scan.skipped else []
    if faulty:
        text = f"Faults in {faulty:,} of {counted(rows, 'row')} ({rates.percent(faulty / rows)})."
        return Verdict("error" if has_errors(scan) else "warning", " ".join([text, *gaps]))
    if without_text == rows:
        return Verdict("open", " ".join([f"No generated text to check in {counted(rows, 'row')}.", *gaps]))
    text = f"No fault shows in the text of {counted(rows - without_text, 'row')}."
    return Verdict("healthy" if scan.is_whole else "open", " ".join([text, *gaps]))


def has_errors(scan: Scan) -> bool:
    return any(fault.severity == "error" for fault in scan.faults)


def file_line(file: ScannedFile) -> str:
    prompt, reply = file.columns
    read = f"replies in `{reply}`" + (f", prompts in `{prompt}`" if prompt and prompt != reply else "")
    return escape_controls(f"{file.format}, {counted(file.rows, 'row')}, {file.faulty:,} faulty; {read}")


def bad_row_lines(file: ScannedFile, most: int) -> list[str]:
    lines = [f"line {bad.line} was not read: {bad.problem}." for bad in file.bad_rows[:most]]
    return lines + ([f"Nor were {file.unreadable - most:,} more rows."] if file.unreadable > most else [])


def rate_tables(scan: Scan) -> dict[str, pd.DataFrame]:
    """By title, each with a `band` to print. One that the files give no data for is left out."""
    one_file = len(scan.files) == 1
    tables = {
        "prompt length (characters)": (rates.by_prompt_length(scan), ""),
        "position (row)" if one_file else "position in its file": (rates.by_position(scan), "" if one_file else "%"),
    }
    return {
        title: table.assign(band=[_band(*ends) + unit for ends in zip(table["from"], table["to"], strict=True)])
        for title, (table, unit) in tables.items()
        if len(table)
    }


def _band(low: int, high: int) -> str:
    return f"{low:,}" if low == high else f"{low:,}–{high:,}"


def document(scan: Scan) -> dict[str, Any]:
    return {
        "rows": len(scan.rows),
        "faulty_rows": sum(file.faulty for file in scan.files),
        "counts": {row["code"]: row["rows"] for row in rates.counts(scan).to_dict("records")},
        "by_prompt_length": rates.by_prompt_length(scan).to_dict("records"),
        "by_position": rates.by_position(scan).to_dict("records"),
        "patterns": rates.patterns(scan),
        "files": [_file_entry(file) for file in scan.files],
        "skipped": [{"file": name, "reason": why} for name, why in scan.skipped],
        "bad_rows": [{"file": file.name} | bad._asdict() for file in scan.files for bad in file.bad_rows],
        "findings": [fault._asdict() for fault in scan.faults],
    }


def _file_entry(file: ScannedFile) -> dict[str, Any]:
    return {
        "file": file.name,
        "format": file.format,
        "columns": {role: name and escape_controls(name) for role, name in file.columns._asdict().items()},
        "rows": file.rows,
        "faulty_rows": file.faulty,
        "rows_without_text": file.without_text,
        "unreadable_rows": file.unreadable,
        "notes": file.notes,
    }


def faults_csv(scan: Scan) -> str:
    first = ["file", "row", "line", "id", "sample", "severity", "code", "message"]
    return as_csv(rates.fault_table(scan)[[*first, "prompt_length", "prompt", "reply"]])

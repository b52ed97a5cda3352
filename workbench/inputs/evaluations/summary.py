"""A scan in words, as JSON and as CSV. The terminal and the page share these."""

from dataclasses import asdict
from typing import Any

from workbench.analysis import gathering
from workbench.analysis.verdict import Verdict
from workbench.inputs.evaluations import rates
from workbench.inputs.evaluations.result import Scan, ScannedFile
from workbench.text.display import counted, escape_controls, percent
from workbench.text.spreadsheet import as_csv

UNOBSERVED = (
    "Text alone shows no logits, timing or token ids, and no drift into fluent but unrelated text. "
    "A wrong answer is not a fault."
)
_NAMED_FILES = 4


def verdict(scan: Scan) -> Verdict:
    rows, faulty, unreadable, without_text = (
        sum(getattr(file, name) for file in scan.files) for name in ("rows", "faulty", "unreadable", "without_text")
    )
    gaps = [f"{counted(unreadable, 'row')} could not be read."] if unreadable else []
    gaps += [f"{counted(len(scan.skipped), 'file')} skipped."] if scan.skipped else []
    if faulty:
        text = f"Faults in {faulty:,} of {counted(rows, 'row')} ({percent(faulty / rows)})."
        if scan.references:
            each = [f"{file.faulty:,} of {counted(file.rows, 'row')} in {file.name}" for file in scan.files]
            text = f"Faults in {', '.join(each[:_NAMED_FILES])}{', …' if each[_NAMED_FILES:] else '.'}"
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


def document(scan: Scan) -> dict[str, Any]:
    return {
        "rows": len(scan.rows),
        "faulty_rows": sum(file.faulty for file in scan.files),
        "counts": {row["code"]: row["rows"] for row in rates.counts(scan).to_dict("records")},
        "by_prompt_length": gathering.by_prompt_length(scan.rows).to_dict("records"),
        "by_position": rates.by_position(scan).to_dict("records"),
        "pairs": list(map(asdict, rates.pairs(scan))),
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

"""What `-o` may replace: only a file of the kind that it is about to write."""

import re
from pathlib import Path
from typing import Literal

from workbench.export.saving import save_trace
from workbench.inputs.disk import check_writable, read_text
from workbench.inputs.settings_text import parse_settings
from workbench.inputs.traces import load_trace
from workbench.schema.case import Case
from workbench.schema.errors import WorkbenchError
from workbench.schema.limits import MAX_CASE_BYTES
from workbench.schema.trace import Trace

FileKind = Literal["trace", "case", "report", "table of faults", "JUnit report"]
_HEAD_BYTES = 4_096
_REPORT = re.compile(r"\A## [✕▲✓…] |<title>[^<]*Decode Workbench|Decode Workbench trace again")
_JUNIT = re.compile(r"<testsuites?\b")
_TABLE = re.compile(r"\A\ufeff?file,row,line,")


def check_output(path: Path, kind: FileKind) -> None:
    check_writable(path)
    if path.is_file() and path.stat().st_size and not _holds(path, kind):
        raise WorkbenchError(f"{path} exists and is not a {kind}, so it was left as it is. Give another name.")


def save_run(trace: Trace, path: Path) -> Path:
    """A run that made nothing goes beside an earlier one that did."""
    while not _has_tokens(trace) and path.is_file() and path.stat().st_size and not _is_empty_run(path):
        path = path.with_stem(f"{path.stem}-empty")
    save_trace(trace, path)
    return path


def _has_tokens(trace: Trace) -> bool:
    return any(len(lane.tokens) for lane in trace.lanes) or any(each.tokens for each in trace.results)


def _is_empty_run(path: Path) -> bool:
    return _holds(path, "trace") and not _has_tokens(load_trace(path))


def _holds(path: Path, kind: FileKind) -> bool:
    try:
        if kind == "trace":
            return load_trace(path) is not None
        if kind == "case":
            return parse_settings(read_text(path, MAX_CASE_BYTES), path.name).keys() <= Case.model_fields.keys()
        with path.open("rb") as file:
            head = file.read(_HEAD_BYTES).decode(errors="replace")
    except (WorkbenchError, OSError):
        return False
    return bool({"report": _REPORT, "JUnit report": _JUNIT}.get(kind, _TABLE).search(head))

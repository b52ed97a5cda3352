"""Scan uploaded files. What was found stays with the tab that sent them."""

from collections import Counter
from dataclasses import asdict
from pathlib import Path
from threading import Lock

from workbench.export.export import Exported
from workbench.export.results.of_scan import results_of_scan
from workbench.inputs.evaluations import summary
from workbench.inputs.evaluations.cases import flagged_as_test, row_as_case
from workbench.inputs.evaluations.folders import Source
from workbench.inputs.evaluations.rows import Columns
from workbench.inputs.evaluations.scanner import scan_sources
from workbench.schema.errors import WorkbenchError
from workbench.schema.limits import MAX_PUBLIC_SCAN_ROWS
from workbench.text.display import escape_controls, shortened
from workbench.web.caller import UPLOAD_GONE, Answer, Caller, call
from workbench.web.calls.editing import for_review
from workbench.web.history.entry import file_name

_PREVIEW = 20_000
# One scan at a time limits the memory, whoever asks.
_ONE_SCAN = Lock()


@call
def scan(caller: Caller, columns: Columns, uploads: list[str] | None = None) -> Answer:
    """Without uploads, the last ones are scanned again."""
    tab = caller.tab
    if uploads:
        tab.discard([each.path for each in tab.scanned.values()])
        tab.scanned, tab.scan = _sources(list(map(caller.upload, uploads)), caller.max_unpacked), None
    if not tab.scanned or not all(each.path.exists() for each in tab.scanned.values()):
        raise WorkbenchError(UPLOAD_GONE)
    with _ONE_SCAN:
        found = scan_sources(
            list(tab.scanned.values()), columns, max_rows=MAX_PUBLIC_SCAN_ROWS if caller.public else None
        )
    results = asdict(results_of_scan(found))
    results["sources"] += [
        {"name": name, "about": f"skipped. {why}", "notes": [], "problems": []} for name, why in found.skipped
    ]
    tab.scan = {"results": results, "files": [file.name for file in found.files if file.faulty], "columns": columns}
    # As a file, since a hundred thousand faults would be much to keep in memory for each tab.
    if found.faults:
        _faults_file(caller).write_bytes(summary.faults_csv(found).encode())
    return tab.scan


@call
def scan_faults(caller: Caller) -> Exported:
    if not caller.tab.scan or not (file := _faults_file(caller)).exists():
        raise WorkbenchError(UPLOAD_GONE)
    return Exported(f"{file_name(Path(next(iter(caller.tab.scanned))).stem)}.faults.csv", file.read_bytes().decode())


@call
def scanned_row(caller: Caller, file: str, row: int, columns: Columns, model: str = "") -> Answer:
    case = row_as_case(_path(caller, file), row, columns, model.strip() or None, caller.max_unpacked)
    turns = (f"{turn['role']}: {turn['content']}" for turn in case.settings.get("messages", []))
    texts = case.settings.get("prompt") or "\n\n".join(turns), case.settings.get("reported", {}).get("output", "")
    prompt, reply = (escape_controls(shortened(text, _PREVIEW)) for text in texts)
    words = " ".join([f"Row {row} of {file} is in the form.", *case.notes])
    return for_review(case.settings, words) | {"prompt": prompt, "reply": reply}


@call
def scanned_as_test(caller: Caller, file: str, columns: Columns, model: str = "") -> Answer:
    case = flagged_as_test(_path(caller, file), columns, model.strip() or None, caller.max_unpacked)
    return for_review(case.settings, " ".join([f"The faulty rows of {file} are the prompts.", *case.notes]))


def _sources(paths: list[Path], max_bytes: int | None) -> dict[str, Source]:
    """An upload keeps its name but not its folder, so names may repeat."""
    sources, seen = {}, Counter[str]()
    for path in paths:
        seen[path.name] += 1
        name = escape_controls(f"{path.name} ({seen[path.name]})" if seen[path.name] > 1 else path.name)
        sources[name] = Source(path, name, in_a_folder=len(paths) > 1, max_bytes=max_bytes)
    return sources


def _path(caller: Caller, name: str) -> Path:
    """`name` comes from the browser, so it is only ever a key."""
    if name not in caller.tab.scanned or not caller.tab.scanned[name].path.exists():
        raise WorkbenchError(UPLOAD_GONE)
    return caller.tab.scanned[name].path


def _faults_file(caller: Caller) -> Path:
    first = next(iter(caller.tab.scanned.values())).path
    return first.with_name("faults.csv" if first.name != "faults.csv" else "its-faults.csv")

"""The files that one visitor has sent to the Scan tab."""

from collections import Counter
from pathlib import Path

from workbench.inputs.evaluations.cases import RowCase, row_as_case
from workbench.inputs.evaluations.folders import Source
from workbench.inputs.evaluations.result import Scan
from workbench.inputs.evaluations.rows import Columns
from workbench.inputs.evaluations.scanner import scan_sources
from workbench.schema.errors import WorkbenchError
from workbench.text.display import escape_controls

_GONE = "The upload is no longer on the server. Choose the file again."


class ScanUploads:
    def __init__(self) -> None:
        self.sources: dict[str, Source] = {}
        self.columns = Columns()

    def replace_with(self, paths: list[str]) -> None:
        """An upload keeps its name but not its folder, so names may repeat."""
        self.sources = {}
        seen: Counter[str] = Counter()
        for path in sorted(map(Path, paths), key=lambda path: path.name):
            seen[path.name] += 1
            name = escape_controls(f"{path.name} ({seen[path.name]})" if seen[path.name] > 1 else path.name)
            self.sources[name] = Source(path, name, in_a_folder=len(paths) > 1)

    def scan(self, max_rows: int | None) -> Scan:
        sources = list(self.sources.values())
        if not sources or not all(source.path.exists() for source in sources):
            raise WorkbenchError(_GONE)
        return scan_sources(sources, self.columns, max_rows=max_rows)

    def case(self, name: str, row: object, model: str | None = None) -> RowCase:
        """`name` and `row` come from the browser, so `name` is only ever a key."""
        if name not in self.sources or not self.sources[name].path.exists():
            raise WorkbenchError(_GONE)
        if not str(row).isdecimal():
            raise WorkbenchError("Give a row's number, from 0.")
        return row_as_case(self.sources[name].path, int(str(row)), self.columns, model)

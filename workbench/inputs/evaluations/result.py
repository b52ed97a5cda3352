"""What a scan found."""

from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from workbench.inputs.evaluations.faults import Fault
from workbench.inputs.evaluations.rows import BadRow, Columns


@dataclass
class ScannedFile:
    path: Path
    name: str
    format: str
    columns: Columns
    notes: list[str]
    rows: int = 0
    faulty: int = 0
    without_text: int = 0
    unreadable: int = 0
    bad_rows: list[BadRow] = field(default_factory=list)


@dataclass
class Scan:
    files: list[ScannedFile]
    # The name of each file that was not read, and why.
    skipped: list[tuple[str, str]]
    faults: list[Fault]
    # One for each row that was read. `file` is an index into `files`, and `prompt` a hash.
    rows: pd.DataFrame
    # No row went unread.
    is_whole: bool
    # For each file that has the prompts of an earlier one, the first such. Both are indexes into `files`.
    references: dict[int, int] = field(default_factory=dict)

    def place_of(self, fault: Fault) -> str:
        place = f"row {fault.row} (line {fault.line})"
        place = f"{fault.file}, {place}" if len(self.files) > 1 else place
        return place if fault.sample is None else f"{place}, reply {fault.sample}"

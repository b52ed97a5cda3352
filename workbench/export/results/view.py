"""What is shown of many rows. All of its text is ready to print."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from workbench.analysis.verdict import Verdict

if TYPE_CHECKING:
    import pandas as pd

# The browser gets the grid whole. The trace, the JSON and the CSV have no such limit.
GRID_ROWS = 1_000
BY_LENGTH = "prompt length (characters)"


@dataclass(frozen=True)
class Source:
    """A lane, or a file."""

    name: str
    about: str
    notes: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Count:
    code: str
    severity: str
    rows: int
    rate: float
    example: str


@dataclass(frozen=True)
class Band:
    label: str
    rows: int
    faulty: int
    rate: float


@dataclass(frozen=True)
class GridCell:
    """`place` tells the page what to open."""

    tone: str
    label: str
    text: str
    message: str
    place: dict[str, Any]


@dataclass(frozen=True)
class GridRow:
    """For each column, a cell for each repeat that has been made."""

    label: str
    prompt: str
    cells: list[list[GridCell]]


@dataclass(frozen=True)
class Results:
    verdict: Verdict
    # What is counted: rows, or cells.
    unit: str
    sources: list[Source]
    counts: list[Count]
    # What broke against a reference, and where faults gather.
    sentences: list[str]
    bands: dict[str, list[Band]]
    columns: list[str]
    rows: list[GridRow]
    notes: list[str]
    # Which rows the grid leaves out.
    grid_note: str
    # Cells done, cells in all, and the seconds left.
    progress: tuple[int, int, float | None] | None = None


def bands_of(table: "pd.DataFrame", unit: str = "") -> list[Band]:
    def label(low: int, high: int) -> str:
        return (f"{low:,}" if low == high else f"{low:,}–{high:,}") + unit

    records = table.to_dict("records")
    return [Band(label(each["from"], each["to"]), each["rows"], each["faulty"], each["rate"]) for each in records]

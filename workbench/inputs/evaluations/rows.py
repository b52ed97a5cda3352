"""What the readers pass on: a file's records, and the rows of prompts and replies that they hold."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from workbench.schema.errors import WorkbenchError

# Formats whose cells are text, and empty where they hold nothing.
CSV, WORKBOOK = "CSV", "Excel workbook"
TABLES = (CSV, WORKBOOK)


class Columns(NamedTuple):
    """The names that the user gave. `None` leaves the choice to the reader."""

    prompt: str | None = None
    reply: str | None = None


class FileEntry(NamedTuple):
    """One entry of a file. `row` counts entries from 0, and `line` counts lines from 1."""

    row: int
    line: int
    value: Any


class BadRow(NamedTuple):
    row: int
    line: int
    problem: str


class NoRowReadError(WorkbenchError):
    def __init__(self, first: BadRow) -> None:
        super().__init__(f"No row could be read. Line {first.line:,}: {first.problem}.")


class UnreadableRowError(ValueError):
    """Its text says what is wrong with one record."""


class RowReply(NamedTuple):
    text: str
    cut_off: bool | None = None
    # A text or a list of turns, as the file has it.
    prompt: Any = None
    # Where the reply is itself one of those turns, how many come before it.
    turns_before: int | None = None
    # Where it comes from another column than the one that was taken for replies.
    column: str | None = None


@dataclass(slots=True)
class Row:
    replies: list[RowReply]
    id: Any = None
    # A row of a log-likelihood task has scores in place of replies.
    scores: list[float] = field(default_factory=list)
    prompt: Any = None
    # What the file says about how the reply was made, as case settings.
    settings: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Layout:
    """How one file's records become rows. `read` gives `None` for a record that repeats an earlier one."""

    name: str
    columns: Columns
    read: Callable[[dict[str, Any]], Row | None]
    notes: tuple[str, ...] = ()
    # What a case made from one of its rows takes for granted.
    assumptions: tuple[str, ...] = ()
    # Nothing but a common word such as `output` suggests that the file holds replies.
    doubtful: bool = False

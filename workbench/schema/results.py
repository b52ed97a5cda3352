"""What a test records in its trace: its prompts and lanes, and a result for each cell."""

from typing import Literal

from pydantic import Field

from workbench.schema.audit import Record


class CellResult(Record):
    """One reply. `findings` are codes, and `message` is that of the first error."""

    row: int = Field(ge=0)
    lane: str
    repeat: int = Field(default=0, ge=0)
    passed: bool
    text: str = ""
    findings: list[str] = Field(default_factory=list)
    errors: list[str] = Field(default_factory=list)
    message: str = ""
    tokens: int = 0
    seed: int | None = None
    seconds: float = 0
    retries: int = 0
    # It failed in fast mode and passed in exact mode, which is the result that counts.
    failed_only_when_fast: bool = False


class PromptLine(Record):
    """`text` is the end of the last turn, and `length` the characters of all turns."""

    text: str
    length: int


class Grid(Record):
    prompts: list[PromptLine]
    lanes: list[str]
    # Each lane's reference.
    references: dict[str, str] = Field(default_factory=dict)
    repeats: int = Field(default=1, ge=1)
    state: Literal["running", "done", "stopped"] = "running"
    seconds_left: float | None = None
    notes: list[str] = Field(default_factory=list)

    @property
    def size(self) -> int:
        return len(self.prompts) * len(self.lanes) * self.repeats

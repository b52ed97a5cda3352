"""What a test will run: each prompt in each lane, so many times."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from workbench.chat.openai import read_turn
from workbench.engines.images import image_bytes, open_image
from workbench.inputs.cases import build_case
from workbench.inputs.prompt_rows import Prompts, read_prompts
from workbench.policy.access import Access
from workbench.schema.case import Case
from workbench.schema.conversation import conversation, images_of
from workbench.schema.errors import WorkbenchError
from workbench.schema.expectation import combined
from workbench.schema.limits import MAX_REPEATS, MAX_TEST_CELLS, MAX_TEST_PROMPTS, PUBLIC_TEST_CELLS
from workbench.schema.results import Grid, PromptLine
from workbench.schema.settings import Settings
from workbench.text.display import excerpt
from workbench.text.redactor import Redactor


class Cell(NamedTuple):
    row: int
    lane: str
    repeat: int


@dataclass(frozen=True)
class Plan:
    case: Case
    repeats: int = 1

    @cached_property
    def prompts(self) -> Prompts:
        return Prompts() if self.case.prompts is None else read_prompts(self.case.prompts)

    @cached_property
    def lanes(self) -> dict[str, Settings]:
        return self.case.resolved()

    @property
    def rows(self) -> range:
        return range(len(self.prompts.rows) or 1)

    def cells_of(self, lanes: list[str]) -> Iterator[Cell]:
        return (Cell(row, lane, repeat) for row in self.rows for repeat in range(self.repeats) for lane in lanes)

    def case_of(self, row: int, repeat: int = 0) -> Case:
        """An ordinary case, which gives that row's replies again."""
        if row not in self.rows:
            raise WorkbenchError(f"There is no row {row}. Rows count from 0, and the last is {self.rows[-1]}.")
        shared = self.case.model_dump(exclude={"prompts", "lanes"})
        if self.prompts.rows:
            shared = {name: value for name, value in shared.items() if name not in ("prompt", "messages")}
            shared |= self.prompts.rows[row].model_dump(exclude={"expect"})
        lanes = [lane.model_dump() for lane in self.case.lanes or []] or [{}]
        own = [self._of_the_row(settings, row, repeat) for settings in self.lanes.values()]
        alike = {name: value for name, value in own[0].items() if all(each.get(name) == value for each in own)}
        for lane, each in zip(lanes, own, strict=True):
            lane |= {name: value for name, value in each.items() if name not in alike or name in lane}
        return build_case(shared | alike | ({"lanes": lanes} if self.case.lanes else {}))

    def settings_of(self, cell: Cell) -> Settings:
        """Lanes are paired by their results, so a cell is not held against its reference."""
        return self.case_of(cell.row, cell.repeat).resolved()[cell.lane].model_copy(update={"reference": None})

    def _of_the_row(self, lane: Settings, row: int, repeat: int) -> dict[str, Any]:
        own: dict[str, Any] = {}
        if expect := combined(lane.expect, self.prompts.rows[row].expect if self.prompts.rows else None):
            own["expect"] = expect
        # Fixed, so that a test gives the same result twice. Each cell has its own, so that rows are independent.
        if lane.temperature != 0:
            own["seed"] = (repeat * MAX_TEST_PROMPTS + row if lane.seed is None else lane.seed + repeat) % 2**64
        return own

    def admitted_grid(self, access: Access) -> Grid:
        """Every row is admitted before the first one runs."""
        lines = []
        for row in self.rows:
            access.admit(case := self.case_of(row))
            self._check_row(row, case)
            texts = [read_turn(turn).text for turn in conversation(case if self.prompts.rows else self._first_lane)]
            # Before the cut, which could leave part of a key that no pattern knows.
            last = Redactor(texts).masked(texts[-1])
            lines.append(PromptLine(text=excerpt(last, len(last)), length=sum(map(len, texts))))
        references = {name: each.reference for name, each in self.lanes.items() if each.reference not in (None, name)}
        return Grid(
            prompts=lines, lanes=list(self.lanes), references=references, repeats=self.repeats, notes=self.prompts.notes
        )

    def _check_row(self, row: int, case: Case) -> None:
        if not self.prompts.rows:
            return
        has_system = any(turn.role == "system" for turn in (case.messages or [])[:1])
        if has_system and (lane := next((name for name, each in self.lanes.items() if each.system is not None), None)):
            raise WorkbenchError(f'Row {row} has a system prompt, which that of "{lane}" would replace. Remove one.')
        try:
            for url in (each for each in images_of(case) if not each.startswith(("http:", "https:"))):
                open_image(image_bytes(url))
        except WorkbenchError as error:
            raise WorkbenchError(f"Row {row}: {error}") from None

    @property
    def _first_lane(self) -> Settings:
        return next(iter(self.lanes.values()))


def plan_for(case: Case, repeats: int, access: Access) -> Plan:
    """A case with no `prompts` is a test of its one prompt."""
    access.admit(case)
    if not 1 <= repeats <= MAX_REPEATS:
        raise WorkbenchError(f"The repeats should be from 1 to {MAX_REPEATS}.")
    if case.prompts is not None and any(lane.prompt or lane.messages for lane in case.lanes or []):
        raise WorkbenchError("A lane has a prompt of its own, which `prompts` would replace. Remove it from the lane.")
    plan = Plan(case, repeats)
    most = PUBLIC_TEST_CELLS if access.public else MAX_TEST_CELLS
    if (cells := len(plan.rows) * len(plan.lanes) * repeats) > most:
        raise WorkbenchError(
            f"That is {cells:,} cells, and the limit is {most:,}. Use fewer prompts, lanes or repeats."
        )
    return plan


def row_of(case: Case, row: int, repeat: int) -> Case:
    return Plan(case).case_of(row, repeat)

"""Generate some cells, and judge each as the run of one lane that it is."""

from contextlib import closing
from dataclasses import dataclass, field, replace
from time import perf_counter

from workbench.analysis.detect import detect
from workbench.engines.dispatch import generate
from workbench.engines.events import NothingLoadedError
from workbench.engines.interface import RunContext, RunOptions
from workbench.engines.recorder import RunRecorder
from workbench.regression.plan import Cell, Plan
from workbench.schema.results import CellResult
from workbench.schema.settings import Settings
from workbench.schema.trace import Finding, LaneTrace, Trace


@dataclass(frozen=True)
class Made:
    """`trace` holds the cell's one lane."""

    cell: Cell
    trace: Trace
    seconds: float
    retries: int = 0
    failed_only_when_fast: bool = False

    @property
    def lane(self) -> LaneTrace:
        return self.trace.lanes[0]

    @property
    def errors(self) -> list[Finding]:
        return [each for each in self.trace.findings if each.severity == "error"]

    @property
    def passed(self) -> bool:
        return not self.errors

    def result(self) -> CellResult:
        errors, seed = self.errors, self.lane.settings.get("seed")
        return CellResult(
            **self.cell._asdict(),
            passed=self.passed,
            text=self.lane.text,
            findings=list(dict.fromkeys(each.code for each in self.trace.findings)),
            errors=list(dict.fromkeys(each.code for each in errors)),
            message=errors[0].message if errors else "",
            tokens=len(self.lane.tokens),
            seed=seed if isinstance(seed, int) else None,
            seconds=round(self.seconds, 3),
            retries=self.retries,
            failed_only_when_fast=self.failed_only_when_fast,
        )


@dataclass
class CellMaker:
    plan: Plan
    context: RunContext
    options: RunOptions = field(default_factory=lambda: RunOptions(measure=False, of_one_lane=True))
    # By lane: the run in which the model was measured, since that does not depend on the prompt.
    measured: dict[str, LaneTrace] = field(default_factory=dict)
    # Why a lane could not be loaded, for each that could not.
    refusals: list[str] = field(default_factory=list)

    def make(self, cells: list[Cell], *, exact: bool = False) -> list[Made]:
        """Those that were stopped are left out."""
        began, mode = perf_counter(), {"mode": None} if exact else {}
        lanes = {str(cell): self.plan.settings_of(cell).model_copy(update=mode) for cell in cells}
        run = self.record(lanes, self.options)
        seconds, ended = (perf_counter() - began) / len(cells), zip(cells, run.lanes, strict=True)
        return [self.judged(cell, lane, run, seconds) for cell, lane in ended if lane.finish != "cancelled"]

    def record(self, lanes: dict[str, Settings], options: RunOptions) -> Trace:
        recorder = RunRecorder(run := Trace(lanes=[]))
        try:
            with closing(generate(lanes, self.context, options)) as events:
                for event in events:
                    recorder.take(event)
        except NothingLoadedError as error:
            run.lanes = [lane.model_copy(update={"finish": "error", "error": str(error)}) for lane in error.lanes]
        return run

    def judged(self, cell: Cell, lane: LaneTrace, run: Trace, seconds: float) -> Made:
        lane = lane.model_copy(update={"name": cell.lane, "shared_steps_with": []})
        if (whole := self.measured.get(cell.lane)) and whole.audit and lane.audit:
            lane.audit.predicting = whole.audit.predicting
            lane.training = whole.training or lane.training
        trace = Trace(lanes=[lane], environment=run.environment)
        trace.findings = detect(trace)
        return Made(cell, trace, seconds)

    def quietly(self) -> "CellMaker":
        """Loading is worth telling of once, and not for every cell."""
        return replace(self, context=replace(self.context, on_progress=lambda _: None))

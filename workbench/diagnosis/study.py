"""What the diagnosis of any fault has, local or served: its experiments so far, and a conclusion from them."""

from abc import ABC, abstractmethod
from typing import Literal

from workbench.diagnosis.advice import HEADLINES
from workbench.diagnosis.experiments import Fault
from workbench.diagnosis.search import Search, Steps
from workbench.diagnosis.trials import TrialRunner, faults_of
from workbench.schema.diagnosis import Diagnosis, Experiment
from workbench.schema.reported import lacks_bfloat16
from workbench.schema.trace import Finding, Trace


class Study(ABC):
    """`conclusion` can be drawn at any point, from the experiments that have finished."""

    def __init__(self, trace: Trace, fault: Finding, lab: TrialRunner) -> None:
        lane = next(each for each in trace.lanes if each.name == fault.lane)
        self.trace, self.lab, self.faults = trace, lab, faults_of(trace, lane.name)
        # A fix must run on the reporter's GPU as well as on this one.
        gpus = [lab.settings.reported.gpu if lab.settings.reported else None, trace.environment.get("gpu")]
        self.subject = Fault(fault, lane, lab.settings, max((str(gpu or "") for gpu in gpus), key=lacks_bfloat16))
        self.search = Search(self.subject, lab, {each.code for each in self.faults})
        self.repeats: tuple[int, int] | None = None

    @abstractmethod
    def experiment(self) -> Steps[None]: ...

    @abstractmethod
    def conclude(self, result: Diagnosis) -> None:
        """Fill in the cause, its proof and the fix."""

    def so_far(self) -> Diagnosis:
        return Diagnosis(
            lane=self.subject.lane.name,
            finding=self.subject.code,
            state="running",
            headline="experimenting…",
            experiments=list(self.search.log),
            repeats=self.repeats,
        )

    def conclusion(self, state: Literal["done", "stopped", "out of time"]) -> Diagnosis:
        if state != "done":
            self.skip(
                "the remaining experiments", "you stopped it" if state == "stopped" else "the time budget ran out"
            )
        result = self.so_far()
        result.state, result.headline = state, ""
        if self.repeats and self.repeats[0] < self.repeats[1]:
            result.explanation.append(f"The fault showed in {self.repeats[0]} of {self.repeats[1]} runs {self._how}.")
        self.conclude(result)
        if not result.headline:
            place = f" in {result.where}" if result.where and result.cause != "undetermined" else ""
            result.headline = HEADLINES[result.cause] + place * (
                not self.subject.lane.server or result.cause == "server"
            )
            if result.cause == "undetermined":
                self._rule_out(result)
        result.headline += "" if state == "done" else f" ({state})"
        return result

    def skip(self, name: str, why: str) -> None:
        self.search.log.append(Experiment(name=name, outcome="skipped", detail=why))

    @property
    def _how(self) -> str:
        if self.search.by_chance:
            return "with other seeds"
        was_fast = self.subject.lane.settings.get("mode") == "fast"
        return "(the first in fast mode, the others exact)" if was_fast else "with nothing changed"

    def _rule_out(self, result: Diagnosis) -> None:
        stayed = self.search.ruled_out
        result.explanation.append(f"Ruled out: {'; '.join(stayed)}." if stayed else "Nothing could be ruled out.")
        if self.subject.was_forced:
            result.explanation.append("The faulty tokens were forced, so what first produced them was not observed.")

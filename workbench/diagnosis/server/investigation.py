"""One fault of a server lane, from the first rerun to its conclusion."""

from workbench.diagnosis.advice import WITHOUT_A_FIX, in_the_request, in_your_tool
from workbench.diagnosis.experiments import CANNOT_CAUSE
from workbench.diagnosis.flip import sound_neighbour
from workbench.diagnosis.search import Cure, Steps
from workbench.diagnosis.server.chance import failures_together, holds_in_turns, needs_company
from workbench.diagnosis.server.experiments import EXPERIMENTS, failure_of, is_too_long, timed_out
from workbench.diagnosis.server.local_reference import Twin, compare, local_lane
from workbench.diagnosis.server.sweep import Lengths, sweep_lengths
from workbench.diagnosis.study import Study
from workbench.diagnosis.trials import TrialRunner, lane_settings
from workbench.schema.diagnosis import Diagnosis
from workbench.schema.trace import Finding, Trace

# The request was turned away before any model saw it.
_AT_THE_DOOR = ("connection", "key", "model", "redirect")
_OF_THE_TRANSPORT = ("stream-buffered", "logprobs-unreliable")


class ServerInvestigation(Study):
    def __init__(self, trace: Trace, fault: Finding, lab: TrialRunner) -> None:
        super().__init__(trace, fault, lab)
        self._failure = failure_of(self.subject)
        self._lengths: Lengths | None = None
        self._twin: Twin | None = None
        self._needs_company = False
        # Only those that held when tried again.
        self._cures: list[Cure] = []

    @property
    def _turned_away(self) -> bool:
        failure = self._failure
        return failure is not None and (failure.kind in _AT_THE_DOOR or failure.status in (404, 405, 429))

    def experiment(self) -> Steps[None]:
        search = self.search
        self.repeats = shown, runs = yield from search.repeat()
        if self._turned_away:
            yield from search.singles({"the served name": EXPERIMENTS["the served name"]})
            self._cures = search.cures
            return
        if shown == runs or search.by_chance:
            yield from self._vary()
        else:
            self.skip("every change", "the fault does not repeat, so a change could seem to remove it by luck")
            self._needs_company = shown == 1 and (yield from needs_company(search))
            if not self._needs_company:
                return
        if local := local_lane(self.trace, self.subject.lane):
            self._twin = yield from compare(search, self.trace, local)
        else:
            self.skip("the same model locally", "the case has no local lane")

    def _vary(self) -> Steps[None]:
        search, lane = self.search, self.subject.lane
        yield from search.singles(EXPERIMENTS)
        lengths = None
        if self.subject.code in _OF_THE_TRANSPORT or timed_out(self.subject):
            self.skip("other prompts", "each would wait as long" if timed_out(self.subject) else CANNOT_CAUSE)
        elif search.by_chance:
            self.skip("other prompts", "the fault comes and goes with the seed")
        else:
            neighbour = sound_neighbour(self.trace, lane, self.subject.code)
            lengths = yield from sweep_lengths(search, lane_settings(self.trace, neighbour.name) if neighbour else None)
            yield from failures_together(search)
        for cure in search.cures:
            if cure.is_fix and (yield from holds_in_turns(search, f"{cure.changes[0].title}, again", cure.overrides)):
                self._cures.append(cure)
        witness = lengths.witness if lengths and lengths.trigger else None
        title = "the nearest sound prompt, again" if witness else "unchanged, once more"
        if lengths and (yield from holds_in_turns(search, title, witness)):
            self._lengths = lengths

    def conclude(self, result: Diagnosis) -> None:
        if self._lengths:
            result.trigger, result.sweep = self._lengths.trigger, self._lengths.sweep
            result.explanation.append(self._lengths.sentence)
        if self._needs_company:
            result.trigger = "concurrent-requests"
            result.explanation.append("It never showed alone, and often when requests were sent together.")
        result.cause = self._cause(result.trigger)
        self._add_twin(result)
        if cure := self._fix(result.cause):
            result.fix, result.verified = cure.overrides, cure.trial.is_whole
            result.explanation.insert(0, f'The fault is there unchanged, and gone under "{cure.changes[0].title}".')
            result.advice += in_the_request(cure.overrides)
        causes = (cure.changes[0].cause for cure in self._cures)
        result.other_causes = [cause for cause in dict.fromkeys(causes) if cause not in (result.cause, "undetermined")]
        if self._failure and self._turned_away:
            result.headline = "the request never reaches a model"
            result.advice = [self._failure.message]
        elif result.fix and "timeout" in result.fix:
            result.headline, result.advice = "the server is slower than the time-out allows", []
        elif self._needs_company and result.cause == "undetermined":
            result.headline = "other requests at the same time trigger it"
        elif result.cause == "fp16-overflow":
            result.advice += in_your_tool({"dtype": "bfloat16"}, "")
        elif result.cause in WITHOUT_A_FIX and (not cure or result.cause == "server"):
            result.advice.append(WITHOUT_A_FIX[result.cause])

    def _cause(self, trigger: str | None) -> str:
        proven = [cure.changes[0] for cure in self._cures if cure.changes[0].cause != "undetermined"]
        undone = next((change.cause for change in proven if not change.masks), None)
        twin, by_length = self._twin, trigger == "prompt-length"
        if undone in ("context-length", "token-limit", "stop-tokens"):
            return undone
        if any("timeout" in cure.overrides for cure in self._cures):
            return "undetermined"
        if by_length and is_too_long(self.subject):
            return "context-length"
        # Another prompt has another length, so where length decides, a change of template proves nothing.
        if twin and twin.cause and not (twin.cause == "template" and by_length):
            return twin.cause
        if twin and not twin.differences:
            return "server"
        if by_length:
            return "prompt-length"
        masked = next((change.cause for change in proven), None)
        return undone or masked or (trigger if trigger == "prompt-wording" else "undetermined")

    def _fix(self, cause: str) -> Cure | None:
        """One for the cause, or else any change that gets around the fault."""
        fixes = [cure for cure in self._cures if cure.is_fix]
        return next((cure for cure in fixes if cure.changes[0].cause == cause), next(iter(fixes), None))

    def _add_twin(self, result: Diagnosis) -> None:
        if not (twin := self._twin):
            if result.state == "done" and not self._turned_away and not local_lane(self.trace, self.subject.lane):
                result.advice.append("To tell the model from the server, add a local lane of the same checkpoint.")
            return
        result.where, result.differences = twin.stage, twin.differences
        if result.cause == "server":
            same = "the same checkpoint, quantization and prompt ids"
            result.explanation.insert(0, f'The local lane "{twin.name}" is sound with {same}.')
        result.explanation += twin.sentences

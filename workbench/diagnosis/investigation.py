"""One fault of a local lane, from the first rerun to its conclusion."""

from workbench.analysis.catalogue import KINDS
from workbench.diagnosis.advice import WITHOUT_A_FIX, in_your_tool
from workbench.diagnosis.decoder import tried_decoder
from workbench.diagnosis.defects import cause_in_audit, defects_behind
from workbench.diagnosis.experiments import EXPERIMENTS, PICKED
from workbench.diagnosis.flip import Flip, examine_flip, sound_neighbour
from workbench.diagnosis.locate import Location, locate
from workbench.diagnosis.root import Candidate, candidates
from workbench.diagnosis.search import Cure, Steps
from workbench.diagnosis.study import Study
from workbench.diagnosis.trials import TrialRunner
from workbench.schema.diagnosis import Diagnosis
from workbench.schema.trace import Finding, Trace
from workbench.text.display import counted


class Investigation(Study):
    def __init__(self, trace: Trace, fault: Finding, lab: TrialRunner) -> None:
        super().__init__(trace, fault, lab)
        self._defects = defects_behind(self.subject, self.faults)
        self._location: Location | None = None
        self._flip: Flip | None = None

    def experiment(self) -> Steps[None]:
        search, subject = self.search, self.subject
        if self.trace.audit_only:
            self.skip("every experiment", "the lane cannot be loaded")
            return
        self.repeats = shown, runs = yield from search.repeat()
        if shown < runs and not search.by_chance:
            self.skip("every change", "the fault does not repeat, so a change could seem to remove it by luck")
            return
        self._location = locate(subject, self.lab)
        yield from search.singles(EXPERIMENTS)
        if not any(each.is_fix for each in search.cures) and not candidates(subject, [], self._defects, None):
            yield from search.pairs()
        can_flip = subject.code in PICKED | {"nonfinite-logits", "lane-failed"} and not search.by_chance
        if can_flip and (sound := sound_neighbour(self.trace, subject.lane, subject.code)):
            from workbench.engines.local.engine import prompt_counter

            count = prompt_counter(subject.given, self.lab.context.access)
            self._flip = yield from examine_flip(search, self.trace, sound, count)

    def conclude(self, result: Diagnosis) -> None:
        if self._location:
            result.where = self._location.where
            result.explanation.append(self._location.sentence)
        if found := candidates(self.subject, self.search.cures, self._defects, self._location):
            _name_the_root(result, found)
            self._add_fix(result, found)
        if flip := self._flip:
            result.trigger, result.smallest_prompt = flip.trigger, flip.smallest
            result.explanation += flip.sentences
            if result.cause == "undetermined" and flip.trigger:
                result.cause, result.advice = flip.trigger, result.advice or [WITHOUT_A_FIX[flip.trigger]]

    def _add_fix(self, result: Diagnosis, found: list[Candidate]) -> None:
        root, fixes = found[0], [each for each in found if each.cure and each.cure.is_fix]
        # A setting that hides what broken files do is not their fix, but one for a sound adapter's habits is.
        cure = next((each.cure for each in fixes if each.cause == root.cause), None)
        cure = cure or next((each.cure for each in fixes if not root.defect), None)
        result.explains = [each.code for each in self.faults if self._accounts_for(each, root, cure)]
        if cure is None:
            repair = root.defect and root.cause != "context-length" and KINDS[root.defect.finding.code].next_step
            opening = "No setting mends this. " if result.state == "done" else ""
            result.advice = [opening + repair] if repair else [WITHOUT_A_FIX[root.cause]] * (result.state == "done")
            return
        result.fix, result.verified = cure.overrides, cure.trial.is_whole
        result.advice = in_your_tool(cure.overrides, self.subject.gpu)
        if remaining := [each.code for each in cure.trial.faults if each.code != "slow-step"]:
            result.explanation.append(f"The fix mends this fault only. The lane then still has {', '.join(remaining)}.")
        if root.cause == "streamer":
            self._add_decoder(result)

    def _accounts_for(self, other: Finding, root: Candidate, cure: Cure | None) -> bool:
        """Whether something that the audit found is this same fault, seen from the other side."""
        if other.code == self.subject.code or cause_in_audit(other) != root.cause:
            return False
        return bool(root.defect and root.defect.finding is other) or bool(cure and not cure.trial.shows(other.code))

    def _add_decoder(self, result: Diagnosis) -> None:
        from workbench.engines.local.engine import stock_tokenizer

        ids = [token for token in self.subject.lane.tokens.id if token is not None]
        if tried := tried_decoder(stock_tokenizer(self.subject.given, self.lab.context.access), ids):
            result.decoder, longest = tried
            wait = counted(longest, "token")
            tested = f"On these {len(ids):,} tokens it gave the exact text, and waited for at most {wait}."
            result.advice.insert(0, f"Stream through the decoder below. {tested}")


def _name_the_root(result: Diagnosis, found: list[Candidate]) -> None:
    root = found[0]
    result.cause = root.cause
    if root.defect:
        result.where = root.defect.where or result.where
        result.explanation.insert(0, root.defect.finding.message)
    elif root.cure:
        titles = " together with ".join(f'"{change.title}"' for change in root.cure.changes)
        result.explanation.insert(0, f"The fault is there unchanged, and gone under {titles}.")
    causes = [change.cause for each in found if each.cure for change in each.cure.changes]
    result.other_causes = [cause for cause in dict.fromkeys(causes) if cause not in (root.cause, "undetermined")]
    for other in found[1:]:
        if other.cure and other.cause != root.cause:
            title = " with ".join(change.title for change in other.cure.changes)
            result.explanation.append(f'"{title}" removes it too, but the root is {root.cause}: {root.why}.')

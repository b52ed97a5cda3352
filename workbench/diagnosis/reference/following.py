"""Whether what differs from a lane's reference is also the cause of one of its faults."""

from dataclasses import dataclass

from workbench.analysis.catalogue import DIFFERS_FROM_REFERENCE, MISSING_WEIGHTS, MODEL_DAMAGED
from workbench.analysis.kind import Nature
from workbench.analysis.reply_parts import offered_tools
from workbench.diagnosis.defects import cause_in_audit
from workbench.diagnosis.evidence import expected_with
from workbench.diagnosis.fault import Change, Overrides
from workbench.diagnosis.reference.rival_differences import after_trying_the_prompt, of_one_difference
from workbench.diagnosis.root import Candidate, Proof
from workbench.diagnosis.search import Search, Steps
from workbench.diagnosis.trials import faults_of
from workbench.schema.causes import Cause
from workbench.schema.diagnosis import Diagnosis
from workbench.schema.reference import Against, Difference
from workbench.schema.trace import Trace

_LEADS_FIX = "the fix against the reference"
_OF_A_SETTING = (Proof.MEASURED, Proof.LIMIT, Proof.UNDONE, Proof.DEFECT)


@dataclass
class Following:
    trace: Trace
    search: Search
    # The diagnosis against the reference, where that explains this fault too.
    _lead: Diagnosis | None = None
    # The same for weights that may only be a fine-tune's, which counts if no setting explains the fault.
    _last_resort: Diagnosis | None = None

    @property
    def against_the_reference(self) -> Diagnosis | None:
        wanted = self.search.fault.lane.name, DIFFERS_FROM_REFERENCE.code
        own = (each for each in self.trace.diagnoses if (each.lane, each.finding) == wanted)
        return next((each for each in own if each.cause != Cause.UNDETERMINED), None)

    def follow(self, *, by_the_reply: bool) -> Steps[bool]:
        """A loop from a broken tokenizer is the tokenizer's fault, though a penalty would also end it."""
        fault, lead = self.search.fault, self.against_the_reference
        if not (lead and (against := fault.lane.against)):
            return False
        if fault.kind.is_in(faults_of(self.trace, against.reference)):
            return False
        # The template is the reference's, so it is the tokenizer that lacks its markers.
        lacks_markers = lead.cause == Cause.TOKENIZER and fault.lane.server and "markers" in fault.finding.evidence
        is_missing = fault.kind is MISSING_WEIGHTS and not lead.fix and any(map(self._tells_of, against.mattering))
        if lacks_markers or is_missing:
            self._lead = lead
        elif lead.fix and lead.verified and not fault.finding.span and cause_in_audit(fault.finding):
            # What the audit found is the same defect, if the same fix removes it.
            self._lead = lead if (yield from self.search.observe(_LEADS_FIX, lead.fix)) is False else None
        elif by_the_reply:
            self._lead = yield from self._by_experiment(lead, against)
        return self._lead is not None

    def _by_experiment(self, widest: Diagnosis, against: Against) -> Steps[Diagnosis | None]:
        fault, found = self.search.fault, against.mattering
        needs_no_fix = not against.asked and not fault.has(Nature.TEMPLATE)
        if found and found[0].may_be_trained and not MODEL_DAMAGED.is_in(self.search.known):
            self._last_resort = widest if needs_no_fix else None
            # A fine-tune may bring its own template.
            return (yield from self._one_at_a_time([each for each in found if each.cause != Cause.TEMPLATE]))
        if not (lead := (yield from after_trying_the_prompt(widest, self.search, self.trace))):
            return None
        if lead.fix and lead.verified and fault.lane.server and "template" in lead.fix and offered_tools(fault.lane):
            # A plain completion has no parser for calls, so its text is held against the reference's.
            trial, good = self.search.runner.run(_LEADS_FIX, lead.fix), self.trace.lane(against.reference)
            if trial.lane and b"".join(trial.lane.reply_bytes()).strip() == b"".join(good.reply_bytes()).strip():
                return lead
        # A lesser difference counts only once the widest has been undone in vain.
        can_tell_apart = lead is widest and found and found[0].fix and (found[1:] or not lead.verified)
        if can_tell_apart and (alone := (yield from self._one_at_a_time(found))):
            return alone
        if not (lead.fix and lead.verified):
            return lead if needs_no_fix else None
        yield from self._attempt(_LEADS_FIX, lead.cause, lead.fix)
        # With a detail, the finding is gone, and what lingers is the reference's own way of answering.
        tried = self.search.log[-1]
        has_failed = tried.outcome == "fault stays" and not tried.detail
        return None if has_failed or (fault.has(Nature.COMPLAINT) and not self.search.working) else lead

    def _one_at_a_time(self, differences: list[Difference]) -> Steps[Diagnosis | None]:
        for each in differences:
            title = f"the reference's {each.where or each.stage}"
            if each.fix and not self._may_only_hide(each) and (yield from self._attempt(title, each.cause, each.fix)):
                return of_one_difference(each, self.search.fault.lane.name)
        return None

    def _may_only_hide(self, difference: Difference) -> bool:
        """A penalty or a stop ends a loop or garbage, whatever began it."""
        fault = self.search.fault
        if fault.has(Nature.COMPLAINT) or difference.stage != "sampler":
            return False
        return fault.has(Nature.TOKEN_CHOICE | Nature.GARBAGE) and not fault.kind.proves

    def _attempt(self, title: str, cause: str, fix: Overrides) -> Steps[bool]:
        self.search.known = [*self.search.known, *expected_with(fix)]
        return (yield from self.search.attempt(Change(title, Cause(cause), fix, new_reply=True)))

    def _tells_of(self, difference: Difference) -> bool:
        return str(self.search.fault.finding.evidence.get("tensor")) in difference.what

    def conclude(self, result: Diagnosis, candidates: list[Candidate]) -> bool:
        """Whether the reference explains the fault, which `result` then says."""
        is_of_a_setting = any(
            each.proof in _OF_A_SETTING and not each.defect and each.cause is not Cause.UNDETERMINED
            for each in candidates
        )
        if not (lead := self._lead or (None if is_of_a_setting else self._last_resort)):
            return False
        fault = self.search.fault
        result.cause, result.where, result.headline, result.advice = lead.cause, lead.where, lead.headline, lead.advice
        result.explanation = [f'"{fault.lane.reference}" does not have this fault.', *lead.explanation[:1]]
        if lead.verified and (self.search.working or not fault.finding.span):
            result.fix, result.verified = lead.fix, True
        return True

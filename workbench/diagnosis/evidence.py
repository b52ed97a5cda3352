"""When a rerun counts as evidence, and when a reply counts as fixed."""

from workbench.analysis.catalogue import COLLAPSED_DISTRIBUTION, EXPECTATION_FAILED, NONFINITE_LOGITS, VOCAB_MISMATCH
from workbench.analysis.comparison import align
from workbench.analysis.kind import Nature
from workbench.analysis.reproduction import gives_output
from workbench.chat.openai import items
from workbench.diagnosis.fault import Fault, Overrides
from workbench.diagnosis.trials import Trial
from workbench.schema.audit import Audit
from workbench.schema.errors import OUT_OF_MEMORY
from workbench.schema.settings import TRAITS
from workbench.schema.trace import Finding, LaneTrace

# Two runs whose likely tokens stay this close in logprob differ only by rounding.
_ROUNDING_NATS = 1.0
DID_NOT_FIT = "it did not fit in memory"


def why_not_run(fault: Fault, overrides: Overrides, trial: Trial) -> str | None:
    """Why the trial is not the experiment that was asked for."""
    if trial.did_not_fit and OUT_OF_MEMORY not in (fault.lane.error or ""):
        return DID_NOT_FIT
    if (lane := trial.lane) is None:
        return f"it could not be run: {trial.refusal}"
    for name, wanted in overrides.items():
        is_recorded = not TRAITS[name].is_text and name in lane.settings and isinstance(wanted, str | int | float)
        if is_recorded and lane.settings[name] != wanted:
            return f"`{name}` did not take effect"
    before, now = _digests(fault.lane), _digests(lane)
    if lane.changed_on_disk or any(before[name] != now[name] for name in before.keys() & now):
        return "the weights on disk are no longer those that the lane ran with"
    return None


def _digests(lane: LaneTrace) -> dict[object, str]:
    audit = lane.audit or Audit()
    named: dict[object, str | None] = {each.name: each.digest for each in audit.adapters}
    named[lane.settings.get("model")] = audit.weights.digest if audit.weights else None
    return {name: digest for name, digest in named.items() if digest}


def why_out_of_sight(fault: Fault, lane: LaneTrace) -> str | None:
    """Why a lane that does not show the fault might have it all the same."""
    if lane.finish == "error":
        return f"the rerun failed: {lane.error}"
    if fault.is_in_a_parsed_call and not lane.tool_calls:
        return "the reply makes no call at all"
    # Where NaN showed as a run of one token, the text alone tells that it is gone.
    if fault.kind is NONFINITE_LOGITS and not lane.sees_nan and COLLAPSED_DISTRIBUTION.code not in fault.finding.folded:
        return "the server gave no logprobs, so NaN could not be seen"
    return None


def differ_by_rounding(one: LaneTrace, other: LaneTrace, nats: float = _ROUNDING_NATS) -> bool:
    """Whether both gave nearly the same distributions for as long as they read the same text."""
    drifts = [step.drift() for step in align(one, other).steps]
    return bool(drifts) and all(drift is not None and drift <= nats for drift in drifts)


def reads_the_same(one: LaneTrace, other: LaneTrace) -> bool:
    """Whether a reader would get the same text, shown in the same way, with the same ending."""

    def view(lane: LaneTrace) -> object:
        broken = [index for index in range(len(lane.tokens)) if lane.tokens.is_broken(index)]
        held = [at for index, at in enumerate(lane.tokens.shown_at) if at != index] if lane.is_tokenized else None
        sent = lane.server and (lane.server.calls_without_id, lane.server.calls_as_objects, lane.server.finish_reason)
        return b"".join(lane.reply_bytes()), lane.tool_calls, sent, lane.finish, broken, held

    return view(one) == view(other)


def remaining_symptom(fault: Fault, lane: LaneTrace, faults: list[Finding], before: list[Finding]) -> str | None:
    """What the reader complained of and still sees, though the fault's own finding is gone."""
    if _is_of_the_audit(fault):
        # The audit found it, so the reader's symptom is whatever else was wrong with the reply.
        seen = _errors_in_the_reply(before)
        seen |= {EXPECTATION_FAILED.code} if fault.finding.is_in_doubt else set()
        if stays := [each.code for each in faults if each.code in seen]:
            return f"the reply still has {stays[0]}"
    reported = fault.given.reported.output if fault.given.reported else None
    if not fault.has(Nature.STREAMER | Nature.TIMING) and lane.text == fault.lane.text and gives_output(lane, reported):
        return "the reply is still the reported output"
    return None


def fails_other_checks(fault: Fault, faults: list[Finding]) -> bool:
    """Of `expect`, and none of those that the lane failed."""
    if fault.kind is not EXPECTATION_FAILED:
        return False
    now = [check for each in faults if each.code == fault.kind.code for check in items(each.evidence.get("checks"))]
    return not any(check in now for check in items(fault.finding.evidence.get("checks")))


def leaves_the_only_symptom(fault: Fault, faults: list[Finding], before: list[Finding]) -> bool:
    """The audit's defect is mended, but all that the reader saw was a wrong reply, and it is still wrong."""
    is_alone = _is_of_the_audit(fault) and _errors_in_the_reply(before) <= {EXPECTATION_FAILED.code}
    return is_alone and EXPECTATION_FAILED.is_in(before) and EXPECTATION_FAILED.is_in(faults)


def _is_of_the_audit(fault: Fault) -> bool:
    return not (fault.finding.span or fault.has(Nature.CRASH))


def _errors_in_the_reply(faults: list[Finding]) -> set[str]:
    return {each.code for each in faults if each.span and each.severity == "error"}


def expected_with(fix: Overrides) -> list[Finding]:
    """Alone, a lane with its reference's tokenizer is told that this differs from its own. That is the fix."""
    return [VOCAB_MISMATCH.at(None, None, "", label="", severity="error")] if "tokenizer" in fix else []

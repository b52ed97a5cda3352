"""A server's prompt may differ from its reference's, and move the logprobs, and yet not be the cause of a fault."""

from workbench.analysis.catalogue import DIFFERS_FROM_REFERENCE
from workbench.analysis.kind import Nature
from workbench.diagnosis.fault import as_raw_prompt
from workbench.diagnosis.search import OUTCOME_IF_SHOWN, Search, Steps
from workbench.diagnosis.trials import TrialRunner
from workbench.inputs.rerunning import lane_settings
from workbench.schema.causes import Cause
from workbench.schema.diagnosis import Diagnosis, Experiment
from workbench.schema.reference import Difference
from workbench.schema.trace import Trace


def after_trying_the_prompt(lead: Diagnosis, search: Search, trace: Trace) -> Steps[Diagnosis | None]:
    """`lead` if the server's prompt gives the reference the fault. Otherwise the other difference, if there is one."""
    lane = search.fault.lane
    rivals = [each for each in lane.against.mattering if each.cause != lead.cause] if lane.against else []
    # A fix will be tried on this fault, and a fault in the prompt itself needs no proof.
    needs_proof = rivals or not (lead.verified or search.fault.has(Nature.TEMPLATE))
    if not (needs_proof and lead.cause == Cause.TEMPLATE and lane.server and lane.prompt_text and lane.reference):
        return lead
    title, reference = f'"{lane.reference}" on the server\'s prompt', lane_settings(trace, lane.reference)
    if reference.endpoint:
        return lead
    trial = TrialRunner(reference, search.runner.context).run(title, as_raw_prompt(lane.prompt_text))
    shows = search.shows(trial)
    search.log.append(Experiment(name=title, outcome=OUTCOME_IF_SHOWN[shows] if trial.lane else "inconclusive"))
    yield
    if shows or not trial.lane:
        return lead
    if len({each.cause for each in rivals}) != 1:
        return None
    also = " The prompt differs too, but that does not give the reference this fault."
    return of_one_difference(rivals[0], lane.name, also)


def of_one_difference(difference: Difference, lane: str, remark: str = "") -> Diagnosis:
    """Its fix is handed on only if it works on the fault."""
    cause = Cause(difference.cause)
    return Diagnosis(
        lane=lane,
        finding=DIFFERS_FROM_REFERENCE.code,
        cause=cause.value,
        where=difference.where,
        headline=headline_of(difference),
        explanation=[difference.what + remark],
        fix=difference.fix,
        verified=bool(difference.fix),
        advice=[difference.advice or cause.advice],
    )


def headline_of(difference: Difference) -> str:
    usual = Cause(difference.cause).headline
    return difference.headline or (f"{usual} ({difference.where})" if difference.where else usual)

"""Hold one lane against its reference, in the way that the two allow."""

from dataclasses import replace

from workbench.reference.pairing import Pairing, Side
from workbench.reference.two_servers import between_servers
from workbench.reference.walk import Walk
from workbench.schema.errors import WorkbenchError
from workbench.schema.reference import Against
from workbench.schema.trace import LaneTrace

# A model that is this much better on the rows was trained on them, and the other was not.
_FINE_TUNED = 0.5


def hold_against(pairing: Pairing) -> Against:
    """Never raises but for Stop: the lanes have their tokens, and a comparison that fails is only a gap."""
    good, bad = pairing.good, pairing.bad
    try:
        if not (failure := _obstacle(good, bad)):
            is_scored = good.can_score or bad.can_score
            return _unless_its_base(_walk(pairing), bad.lane) if is_scored else between_servers(pairing)
    except WorkbenchError as error:
        failure = str(error).rstrip(".")
    return Against(reference=good.lane.name, failure=failure)


def _walk(pairing: Pairing) -> Against:
    good, bad = (_with_all_its_tokens(each, pairing) for each in (pairing.good, pairing.bad))
    against = Walk(replace(pairing, good=good, bad=bad)).walk()
    # Those of another request do not line up with the lane's tokens.
    against.gaps = against.gaps if bad is pairing.bad else []
    return against


def _with_all_its_tokens(side: Side, pairing: Pairing) -> Side:
    if not side.needs_asking_whole:
        return side
    whole = Side(pairing.rerun(side.given.model_copy(update={"stream": False}), None), side.given)
    return whole if whole.has_logprobs else side


def _obstacle(good: Side, bad: Side) -> str | None:
    if not (good.given.model and bad.given.model):
        return "a replay has no model"
    weights = good.lane.weights_audit
    if (weights and weights.missing.count) or any(map(good.lane.tokens.is_broken, range(len(good.lane.tokens)))):
        return "the reference itself is broken, as its own findings say"
    return next((f'"{side.lane.name}" has no reply' for side in (bad, good) if not side.lane.tokens), None)


def _unless_its_base(against: Against, lane: LaneTrace) -> Against:
    """A fine-tune's weights are meant to differ from those of the model that it was trained from."""
    scores = lane.training.formats if lane.training and lane.training.base_lane == against.reference else []
    if any(each.base and each.tuned < _FINE_TUNED * each.base for each in scores):
        against.asked, against.remaining = [*against.asked, "model"], None
        for difference in (each for each in against.differences if each.stage == "weights"):
            difference.matters, difference.proof = False, "The reference is this fine-tune's base."
    return against

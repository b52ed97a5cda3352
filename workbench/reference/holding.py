"""Hold one lane against its reference, in the way that the two allow."""

from workbench.analysis.detectors.training import has_learned
from workbench.reference.pairing import Pairing
from workbench.reference.two_servers import between_servers
from workbench.reference.walk import Walk
from workbench.schema.errors import WorkbenchError
from workbench.schema.reference import Against
from workbench.schema.trace import LaneTrace


def hold_against(pairing: Pairing) -> Against:
    """Never raises but for Stop: the lanes have their tokens, and a comparison that fails is only a gap."""
    good, bad = pairing.good, pairing.bad
    failure = next(
        (f'"{side.lane.name}" has no reply' for side in (bad, good) if not side.lane.tokens),
        None,
    )
    if not all(side.given.model for side in (good, bad)):
        failure = "a replay has no model"
    try:
        if not failure:
            return (
                _unless_its_base(Walk(pairing).walk(), bad.lane)
                if good.can_score or bad.can_score
                else between_servers(pairing)
            )
    except WorkbenchError as error:
        failure = str(error).rstrip(".")
    return Against(reference=good.lane.name, failure=failure)


def _unless_its_base(against: Against, lane: LaneTrace) -> Against:
    """A fine-tune is meant to differ from the model that it was trained from."""
    training = lane.training
    if training and training.base_lane == against.reference and has_learned(training):
        against.asked, against.remaining = [*against.asked, "model"], None
        for difference in against.differences:
            difference.matters, difference.proof = False, "The reference is this fine-tune's base."
    return against

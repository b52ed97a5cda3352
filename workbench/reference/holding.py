"""Hold one lane against its reference, in the way that the two allow."""

from workbench.reference.pairing import Pairing
from workbench.reference.two_servers import between_servers
from workbench.reference.walk import Walk
from workbench.schema.errors import WorkbenchError
from workbench.schema.reference import Against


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
            return Walk(pairing).walk() if good.can_score or bad.can_score else between_servers(pairing)
    except WorkbenchError as error:
        failure = str(error).rstrip(".")
    return Against(reference=good.lane.name, failure=failure)

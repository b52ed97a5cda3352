"""How a lane ended."""

from collections.abc import Iterator

from workbench.findings.catalogue import LANE_FAILED, TOKEN_LIMIT
from workbench.text.display import counted
from workbench.trace import Finding, LaneTrace


def token_limit(lane: LaneTrace) -> Iterator[Finding]:
    if lane.finish == "length" and (made := len(lane.tokens)):
        message = f"The reply was cut off at the limit of {counted(made, 'new token')}."
        yield TOKEN_LIMIT.at(lane, range(made - 1, made), message, label="cut off", tokens=made)


def lane_failed(lane: LaneTrace) -> Iterator[Finding]:
    if lane.finish == "error":
        made = len(lane.tokens)
        when = f"after {counted(made, 'token')}" if made else "before its first token"
        message = f"The lane failed {when}. {lane.error or 'The trace does not say why.'}"
        yield LANE_FAILED.at(lane, None, message, label="failed", tokens=made)

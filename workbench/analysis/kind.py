"""A kind of finding with its traits, and the registers that kinds and detectors join when they are defined."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from enum import Flag, auto

from pydantic import JsonValue

from workbench.schema.causes import Cause
from workbench.schema.trace import Finding, LaneTrace, Severity, Trace

Detector = Callable[[LaneTrace, Trace], Iterator[Finding]]
KINDS: dict[str, "Kind"] = {}
DETECTORS: list[Detector] = []


def detector(function: Detector) -> Detector:
    """It is called for each lane, and may read the whole trace."""
    DETECTORS.append(function)
    return function


class Nature(Flag):
    """What a fault is about. That decides which experiments apply, and how their results are judged."""

    NONE = 0
    # Values out of range.
    NUMERIC = auto()
    # Which tokens were picked. Any small change can tip that one way or the other.
    TOKEN_CHOICE = auto()
    # How the model is loaded and run.
    COMPUTATION = auto()
    CRASH = auto()
    TEMPLATE = auto()
    # How the reply is split into reasoning, answer and tool calls.
    PARSING = auto()
    STREAMER = auto()
    TIMING = auto()
    TRANSPORT = auto()
    # It ruins the rest of the reply, so what is GARBAGE there is folded into it.
    SPOILS = auto()
    GARBAGE = auto()
    # Only a finished lane can be judged for it.
    NEEDS_THE_END = auto()
    # More tokens can take it back: a table ends, a refrain moves on.
    PROVISIONAL = auto()
    # It comes from what is measured after a run, which experiments otherwise leave out.
    MEASURED_AFTER = auto()
    # The user says that the reply is wrong. That is about all of it, wherever the finding points.
    COMPLAINT = auto()


@dataclass(frozen=True)
class Kind:
    code: str
    family: str
    severity: Severity
    nature: Nature
    meaning: str
    rule: str
    causes: str
    next_step: str
    # Codes that are folded into it where they overlap it.
    absorbs: tuple[str, ...] = ()
    # For a defect that the audit shows: the cause that it proves, and the faults that it can produce.
    proves: Cause | None = None
    explains: Nature = Nature.NONE
    # For its diagnosis, where the cause's own headline would mislead.
    headline: str = ""
    # Tokens past its start within which it would show again. `None` is as far as it ran.
    margin: int | None = 64
    # A pattern for the words in which people report it.
    reported_as: str | None = None

    def __post_init__(self) -> None:
        KINDS[self.code] = self

    def at(
        self,
        lane: LaneTrace | None,
        span: range | None,
        message: str,
        *,
        label: str,
        severity: Severity | None = None,
        latent: bool = False,
        **evidence: JsonValue,
    ) -> Finding:
        """`message` is a plain sentence, and `label` the few words for the lane's badge.

        A `latent` finding is a risk that this reply did not meet.
        """
        return Finding(
            code=self.code,
            severity=severity or self.severity,
            lane=lane.name if lane else None,
            start=span.start if span else None,
            end=span.stop if span else None,
            message=message,
            label=label,
            evidence=evidence | {"latent": True} if latent else evidence,
        )

    def is_in(self, findings: list[Finding]) -> bool:
        """By itself, or folded into another."""
        return any(self.code == each.code or self.code in each.folded for each in findings)

"""A kind of finding, and the register that each kind joins when it is defined."""

from dataclasses import dataclass

from pydantic import JsonValue

from workbench.schema.trace import Finding, LaneTrace, Severity

KINDS: dict[str, "Kind"] = {}


@dataclass(frozen=True)
class Kind:
    code: str
    family: str
    severity: Severity
    meaning: str
    rule: str
    causes: str
    next_step: str

    def __post_init__(self) -> None:
        KINDS[self.code] = self

    def at(
        self,
        lane: LaneTrace,
        span: range | None,
        message: str,
        *,
        label: str,
        severity: Severity | None = None,
        **evidence: JsonValue,
    ) -> Finding:
        """`message` is a plain sentence, and `label` the few words for the lane's badge."""
        return Finding(
            code=self.code,
            severity=severity or self.severity,
            lane=lane.name,
            start=span.start if span else None,
            end=span.stop if span else None,
            message=message,
            label=label,
            evidence=evidence,
        )

"""Defects that the audit has shown, which explain a fault without any experiment."""

from dataclasses import dataclass

from workbench.diagnosis.experiments import PICKED, Fault
from workbench.schema.trace import Finding

# What each defect can do to a reply.
_EXPLAINS = {
    "nonfinite-weights": {"nonfinite-logits", "lane-failed"},
    "missing-weights": PICKED | {"lane-failed"},
    "vocab-mismatch": PICKED | {"lane-failed"},
    "adapter-overpowering": PICKED | {"nonfinite-logits", "low-headroom"},
    "adapter-base-mismatch": PICKED | {"lane-failed"},
    "context-overflow": PICKED,
}
_CAUSES = {
    "nonfinite-weights": "bad-weights",
    "missing-weights": "bad-weights",
    "vocab-mismatch": "bad-weights",
    "adapter-overpowering": "adapter",
    "adapter-base-mismatch": "adapter",
    "adapter-not-applied": "adapter",
    "context-overflow": "context-length",
    "missed-stop": "stop-tokens",
    "right-padding": "padding",
    "double-bos": "template",
    "system-dropped": "template",
    "template-error": "template",
    "template-mismatch": "template",
}


@dataclass(frozen=True)
class Defect:
    finding: Finding
    cause: str

    @property
    def where(self) -> str | None:
        place = self.finding.evidence.get("tensor") or self.finding.evidence.get("module")
        return str(place) if place else None


def cause_in_audit(finding: Finding) -> str | None:
    if finding.evidence.get("beyond_dtype"):
        return "fp16-overflow"
    return "adapter" if finding.evidence.get("in_adapter") else _CAUSES.get(finding.code)


def defects_behind(subject: Fault, faults: list[Finding]) -> list[Defect]:
    """The fault itself if the audit found it, and otherwise the lane's defects that could produce it."""
    if cause := cause_in_audit(subject.finding):
        return [Defect(subject.finding, cause)]
    if subject.was_forced and subject.code in PICKED - {"collapsed-distribution"}:
        return []
    able = [fault for fault in faults if subject.code in _EXPLAINS.get(fault.code, ()) and _in_play(fault, subject)]
    # A NaN weight is certain to reach the logits, so it goes before a weight that is merely odd.
    able.sort(key=lambda fault: (fault.code != "nonfinite-weights", bool(fault.evidence.get("beyond_dtype"))))
    return [Defect(fault, cause_in_audit(fault) or "") for fault in able]


def _in_play(defect: Finding, subject: Fault) -> bool:
    if defect.code == "context-overflow":
        prompt_alone = defect.severity == "error" and not defect.span
        return prompt_alone or (bool(defect.span) and subject.finding.span.start >= defect.span.start)
    if defect.code == "missing-weights":
        # Only a misshapen tensor stops a load, and transformers keeps a head that is wrongly tied.
        return bool(defect.evidence.get("misshapen")) == (subject.code == "lane-failed") and not defect.evidence.get(
            "tied"
        )
    if subject.code == "lane-failed" and defect.code == "nonfinite-weights":
        return subject.failed_on_nan
    if subject.code == "lane-failed" and defect.code == "adapter-base-mismatch":
        return defect.severity == "error"
    return defect.code != "vocab-mismatch" or defect.severity == "error" or subject.code == "unknown-token-id"

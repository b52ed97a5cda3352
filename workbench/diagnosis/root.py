"""Where several things remove a fault, which one is the root?"""

from dataclasses import dataclass

from workbench.analysis.adapters import SWAMPS_MOST_MODULES
from workbench.diagnosis.defects import Defect
from workbench.diagnosis.experiments import NUMERIC, Fault
from workbench.diagnosis.locate import Location
from workbench.diagnosis.search import Cure


@dataclass(frozen=True)
class Candidate:
    """A cause with its proof. The lowest rank is the root."""

    rank: int
    cause: str
    why: str
    cure: Cure | None = None
    defect: Defect | None = None


_BROKEN, _MEASURED, _UNDONE, _DEFECT, _UNEXPLAINED, _REMOVED, _UNCURED, _MASKED = range(8)


def candidates(subject: Fault, cures: list[Cure], defects: list[Defect], location: Location | None) -> list[Candidate]:
    found = [_from_cure(cure, subject, location) for cure in cures]
    adapter_off_cures = any(cure.changes[0].cause == "adapter" for cure in cures)
    if location and location.overflows:
        found.append(Candidate(_UNCURED, "fp16-overflow", "the same tokens give no NaN in float32"))
    for defect in defects:
        is_the_fault = defect.finding is subject.finding
        # A NaN weight that this prompt never reads cannot be what a setting removed.
        if _is_nan(defect) and not is_the_fault and any(each.rank in (_MEASURED, _UNDONE, _UNCURED) for each in found):
            continue
        # An odd adapter explains a symptom only if the symptom goes with it.
        if defect.cause == "adapter" and not (is_the_fault or adapter_off_cures or _is_nan(defect)):
            continue
        usual = defect.finding.evidence.get("median_ratio")
        ruinous = _is_nan(defect) or (isinstance(usual, float) and usual >= SWAMPS_MOST_MODULES)
        found.append(
            Candidate(_BROKEN if ruinous else _DEFECT, defect.cause, "the audit shows the defect", defect=defect)
        )
    return sorted(found, key=lambda each: each.rank)


def _is_nan(defect: Defect) -> bool:
    return defect.finding.code == "nonfinite-weights" and not defect.finding.evidence.get("beyond_dtype")


def _from_cure(cure: Cure, subject: Fault, location: Location | None) -> Candidate:
    first = cure.changes[0]
    if first.cause == "fp16-overflow":
        if location and location.overflows:
            return Candidate(
                _MEASURED, first.cause, "a value was measured at the edge of float16's range or past it", cure
            )
        # Without a NaN, nothing says that range was the trouble rather than precision.
        cause = first.cause if subject.code in NUMERIC or subject.failed_on_nan else "undetermined"
        return Candidate(_UNEXPLAINED, cause, "a wider dtype removes it", cure)
    if not first.is_fix:
        return Candidate(_REMOVED, first.cause, "the base model is sound under the same settings", cure)
    if first.masks:
        return Candidate(_MASKED, first.cause, "nothing deeper was found", cure)
    return Candidate(_UNDONE, first.cause, "that setting alone removes the fault and takes nothing away", cure)

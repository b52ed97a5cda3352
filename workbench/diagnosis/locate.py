"""Where a NaN was made, and how large the value really was."""

from dataclasses import dataclass

from workbench.diagnosis.experiments import Fault
from workbench.diagnosis.trials import TrialRunner
from workbench.schema.audit import FLOAT16_MAX, Origin, Peaks


@dataclass(frozen=True)
class Location:
    """`overflows` is true only where a wider dtype showed a value past float16's range."""

    where: str | None
    sentence: str
    overflows: bool = False


def locate(subject: Fault, lab: TrialRunner) -> Location | None:
    lane = subject.lane
    if subject.code == "low-headroom":
        return Location(_plain(str(subject.finding.evidence.get("module"))), subject.finding.message, overflows=True)
    if subject.code != "nonfinite-logits":
        return None
    same_tokens = {"force": [token or 0 for token in lane.tokens.id[: subject.finding.span.start + 1]]}
    peaks = lane.peaks or getattr(
        lab.run("the same tokens again, watching every module", same_tokens).lane, "peaks", None
    )
    if peaks is None:
        return None
    wide = None
    if lane.settings.get("dtype") == "float16":
        wide = getattr(lab.run("the same tokens in float32", same_tokens | {"dtype": "float32"}).lane, "peaks", None)
    if not peaks.origin:
        return Location(
            None, "One pass over these tokens finds no NaN in any module, so it depends on how they are run."
        )
    origin = peaks.origin
    sentence = f"The first {'NaN' if origin.is_nan else 'infinity'} is in {origin.module}, {_when(peaks, origin)}."
    if wide and not wide.origin and (large := wide.first_beyond_float16) and large.value:
        same = (large.module, large.position) == (origin.module, origin.position)
        place = "that value" if same else f"{large.module} at {wide.place(large.position)}"
        sentence += f" In float32 {place} is {large.value:,.0f}, and float16 ends at {FLOAT16_MAX:,}."
        return Location(_plain(origin.module), sentence + _whose(origin, subject), overflows=True)
    if wide and wide.origin:
        same = (wide.origin.module, wide.origin.position) == (origin.module, origin.position)
        sentence += (
            " It is there in float32 too."
            if same
            else f" In float32 that value is finite, and the first is in {wide.origin.module}."
        )
    elif wide:
        sentence += " In float32 no module's output is too large."
    return Location(_plain(origin.module), sentence + _whose(origin, subject))


def _when(peaks: Peaks, origin: Origin) -> str:
    phase = "prefill" if origin.position < peaks.prompt_length else "decoding"
    return f"at {peaks.place(origin.position)}, during {phase}"


def _whose(origin: Origin, subject: Fault) -> str:
    """peft's wrapper holds the base layer, whose output is checked first."""
    modules = subject.lane.peaks.modules if subject.lane.peaks else []
    if origin.module.endswith(".base_layer"):
        return " It comes from the base weight, before the adapter's update is added."
    wrapped = any(f"{origin.module}.base_layer".endswith(each) for each in modules if each.endswith(".base_layer"))
    return " The base weight's output is finite there: it is the adapter's update." if wrapped else ""


def _plain(module: str) -> str:
    return module.partition(" (")[0].removesuffix(".base_layer")

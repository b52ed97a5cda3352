"""Where a NaN was made, and how large the value really was."""

from dataclasses import dataclass, replace

from workbench.analysis.catalogue import NONFINITE_LOGITS
from workbench.diagnosis.fault import Fault, Overrides
from workbench.diagnosis.trials import TrialRunner
from workbench.schema.audit import FLOAT16_MAX, Origin, Peaks


@dataclass(frozen=True)
class Location:
    """`overflows` is true only where a wider dtype showed a value past float16's range."""

    where: str | None
    sentence: str
    overflows: bool = False


def locate(fault: Fault, runner: TrialRunner) -> Location | None:
    lane = fault.lane
    if fault.kind is not NONFINITE_LOGITS:
        return None
    runner = replace(runner.afresh(), measure=True)
    same_tokens: Overrides = {"force": [token or 0 for token in lane.tokens.id[: fault.finding.span.start + 1]]}
    peaks = lane.peaks or _peaks(runner, "the same tokens again, watching every module", same_tokens)
    if peaks is None:
        return None
    is_float16 = lane.settings.get("dtype") == "float16"
    wide, dtype = _in_a_wider_dtype(runner, same_tokens) if is_float16 and peaks.origin else (None, "")
    if not peaks.origin:
        return Location(
            None, "One pass over these tokens finds no NaN in any module, so it depends on how they are run."
        )
    origin = peaks.origin
    sentence = f"The first {'NaN' if origin.is_nan else 'infinity'} is in {origin.module}, {_when(peaks, origin)}."
    if wide and not wide.origin and (large := wide.first_beyond_float16) and large.value:
        same = (large.module, large.position) == (origin.module, origin.position)
        place = "that value" if same else f"{large.module} at {wide.place_of(large)}"
        sentence += f" In {dtype} {place} is {large.value:,.0f}, and float16 ends at {FLOAT16_MAX:,}."
        return Location(_plain(origin.module), sentence + _whose(origin, fault), overflows=True)
    if wide and wide.origin:
        same = (wide.origin.module, wide.origin.position) == (origin.module, origin.position)
        sentence += (
            f" It is there in {dtype} too."
            if same
            else f" In {dtype} that value is finite, and the first is in {wide.origin.module}."
        )
    elif wide:
        sentence += f" In {dtype} no module's output is too large."
    return Location(_plain(origin.module), sentence + _whose(origin, fault))


def _in_a_wider_dtype(runner: TrialRunner, same_tokens: Overrides) -> tuple[Peaks | None, str]:
    # Widening needs no second model, but cannot bring back a weight that overflowed as it was loaded.
    wide = _peaks(replace(runner.afresh(), widen=True), "the same tokens in float32", same_tokens)
    if wide and not wide.origin and wide.first_beyond_float16:
        return wide, "float32"
    # bfloat16 has float32's range, and fits wherever the lane does.
    for dtype in ("float32", "bfloat16"):
        if wide := _peaks(runner, f"the same tokens, with weights in {dtype}", same_tokens | {"dtype": dtype}):
            return wide, dtype
    return None, ""


def _peaks(runner: TrialRunner, title: str, overrides: Overrides) -> Peaks | None:
    lane = runner.run(title, overrides).lane
    return lane.peaks if lane else None


def _when(peaks: Peaks, origin: Origin) -> str:
    phase = "prefill" if origin.position < peaks.prompt_length else "decoding"
    return f"at {peaks.place_of(origin)}, during {phase}"


def _whose(origin: Origin, fault: Fault) -> str:
    """peft's wrapper holds the base layer, whose output is checked first."""
    modules = fault.lane.peaks.modules if fault.lane.peaks else []
    if origin.module.endswith(".base_layer"):
        return " It comes from the base weight, before the adapter's update is added."
    wrapped = any(f"{origin.module}.base_layer".endswith(each) for each in modules if each.endswith(".base_layer"))
    return " The base weight's output is finite there: it is the adapter's update." if wrapped else ""


def _plain(module: str) -> str:
    return module.partition(" (")[0].removesuffix(".base_layer")

"""How large a gap each side's storage type and dtype can explain."""

import math
from dataclasses import dataclass

from workbench.analysis.storage import BFLOAT16_ERROR, bits_of, usual_error
from workbench.engines.interface import Planted, Rounding
from workbench.reference.pairing import Side
from workbench.reference.scorer import NOTHING, Scorer
from workbench.schema.server import READS_GGUF
from workbench.schema.trace import LaneTrace

# Other kernels move a logprob by this much, even in float32.
_FLOOR_NATS = 0.005
# Over the gap that stand-in noise makes. Few tokens make both figures uncertain.
_MARGIN, _MARGIN_FOR_FEW = 2.5, 6
# A pick changes only at a near-tie, so the picks show a small part of the gap.
_SHOWN_BY_PICKS = 0.25
# Nats for each unit of relative error, in SmolLM2-135M. Larger models are less sensitive.
_FROM_WEIGHTS, _FROM_ACTIVATIONS = 5, 20
# A reply that the model is sure of shows little of stand-in noise, and real rounding can still tip it.
_LEAST_SHARE_OF_USUAL = 0.3
# A whole token's integers share one scale, and a few activations are far larger than the rest. So they err as fp8 does.
_ROUNDED_INPUTS = usual_error("fp8")
_EIGHT_BITS = usual_error("8bit")
_IF_UNKNOWN = "4bit"


@dataclass(frozen=True)
class Precision:
    """`storage` is `None` where a server does not tell."""

    storage: str | None
    dtype: str
    # The storage was told from the file's size, which is the same for float16.
    is_width_only: bool = False
    # The type that each matrix's input is rounded to.
    inputs: str | None = None

    @property
    def is_quantized(self) -> bool:
        return bool(bits_of(self.storage or ""))

    def __str__(self) -> str:
        if self.storage is None:
            return "a precision that the server does not tell"
        storage = "16-bit" if self.is_width_only and self.storage == "bfloat16" else self.storage
        inputs = f" and {self.inputs} activations" if self.inputs else ""
        return self.dtype if self.storage == self.dtype else f"{storage} weights{inputs} in {self.dtype}"


def precision_of(side: Side) -> Precision:
    lane, given = side.lane, side.given
    if not (server := lane.server):
        saved = lane.weights_audit
        own = given.quantization or (saved and saved.stored_as) or "bfloat16"
        return Precision(own, str(lane.settings.get("dtype")), inputs=saved.activations if saved else None)
    reads_gguf = server.software in READS_GGUF
    dtype = (
        server.dtype or (given.dtype if given.dtype != "auto" else None) or ("float16" if reads_gguf else "bfloat16")
    )
    told = server.quantization or given.quantization or _from_size(server.bits_a_weight)
    if told is None and (bits := bits_of(server.checkpoint or str(given.model))):
        told = f"{bits}bit"
    is_known = told and (bits_of(told) or usual_error(told) or told.lower() in ("f32", "float32"))
    storage = told if is_known else dtype if server.dtype and not told else None
    return Precision(storage, dtype, server.bits_a_weight is not None)


def _from_size(bits: float | None) -> str | None:
    """A GGUF file's mean takes in its scales, and the tensors that it keeps wider."""
    if bits is None:
        return None
    if bits > 15.5:
        return "float32" if bits > 31 else "bfloat16"
    return "8bit" if 8.45 <= bits < 8.8 else f"{min(max(int(bits - 1), 1), 5)}bit"


def rounding_of(*sides: Precision, if_unknown: str = _IF_UNKNOWN) -> Rounding:
    weights = [usual_error(each.storage or if_unknown) for each in sides]
    # An error in a matrix's input shows in its output as one in its weights does.
    weights += [max(_ROUNDED_INPUTS, usual_error(each.inputs)) for each in sides if each.inputs]
    # A dtype rounds the weights too, as they load.
    dtypes = [usual_error(each.dtype) for each in sides]
    return Rounding(math.hypot(*weights, *dtypes), math.hypot(*dtypes))


def expected_gap(scorer: Scorer | None, reply: LaneTrace, rounding: Rounding, beside: Planted = NOTHING) -> float:
    """Models differ widely in how rounding moves them, so it is measured on this one where that can be done."""

    def part(size: float, probe: Rounding, usual: float) -> float:
        # The gap grows in proportion to slight noise, so one pass serves every such size.
        measured = scorer.effect(reply, Planted(rounding=probe), beside) if scorer and size else None
        return size * (usual if measured is None else measured / (probe.weights or probe.activations))

    return math.hypot(
        part(rounding.weights, Rounding(weights=max(round(rounding.weights, 2), _EIGHT_BITS)), _FROM_WEIGHTS),
        part(rounding.activations, Rounding(activations=BFLOAT16_ERROR), _FROM_ACTIVATIONS),
    )


def allowed_gap(
    scorer: Scorer | None, reply: LaneTrace, rounding: Rounding, tokens: int, *, from_logprobs: bool = True
) -> float:
    margin = (_MARGIN + _MARGIN_FOR_FEW / math.sqrt(max(tokens, 1))) * (1 if from_logprobs else _SHOWN_BY_PICKS)
    least = _LEAST_SHARE_OF_USUAL * _FROM_WEIGHTS * rounding.weights
    return _FLOOR_NATS + margin * max(expected_gap(scorer, reply, rounding), least)

"""Other ways to read a checkpoint that was saved quantized, as values for `config`."""

from typing import Any

from workbench.schema.quantization import GPTQ_FORMATS, PLAIN_ACTIVATIONS, QUANTIZATION
from workbench.schema.trace import LaneTrace


def other_zero_points(lane: LaneTrace) -> dict[str, Any] | None:
    """GPTQ's two formats differ by one in every zero point, and only config.json tells them apart."""
    weights = lane.weights_audit
    if not (weights and weights.layout in GPTQ_FORMATS):
        return None
    return next({QUANTIZATION: values} for name, values in GPTQ_FORMATS.items() if name != weights.layout)


def plain_activations(lane: LaneTrace) -> dict[str, Any] | None:
    weights = lane.weights_audit
    return {QUANTIZATION: PLAIN_ACTIVATIONS} if weights and weights.activations else None

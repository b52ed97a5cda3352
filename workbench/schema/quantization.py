"""All that `config` may change in a `quantization_config`. Its other keys can make transformers fetch and run code."""

from typing import Any

QUANTIZATION = "quantization_config"
PLAIN_ACTIVATIONS = {"dequantize": True}
GPTQ_FORMATS = {name: {"checkpoint_format": name, "format": name} for name in ("gptq", "gptq_v2")}
READINGS: dict[str, list[dict[str, Any]]] = {
    "compressed-tensors": [PLAIN_ACTIVATIONS],
    "gptq": [*GPTQ_FORMATS.values()],
}


def is_another_reading(name: str, value: object) -> bool:
    return name == QUANTIZATION and any(value in each for each in READINGS.values())

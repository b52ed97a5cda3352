"""How far a storage type or a dtype moves a value."""

import re

# The root mean square of the relative error.
_FLOATS = {"float16": 2.1e-4, "f16": 2.1e-4, "half": 2.1e-4, "bfloat16": 1.7e-3, "bf16": 1.7e-3}
BFLOAT16_ERROR = _FLOATS["bfloat16"]
# It spends half its bits on the exponent.
_FP8 = 0.027
# Over one step of the grid, for blocks of weights that share a scale: as is usual, and with one large weight a block.
_USUAL, _WORST = 1.45, 3.3


def bits_of(stored_as: str) -> int | None:
    """`None` for a floating-point type of 16 bits or more."""
    found = re.search(r"(?<![a-z])(?:[it]?q|mxfp|nf|fp|int|w)([1-8])(?!\d)|(?<!\d)([2-8])-?bit", stored_as.lower())
    return int(found[1] or found[2]) if found else 4 if re.search("gptq|awq|bitsandbytes", stored_as.lower()) else None


def usual_error(stored_as: str) -> float:
    if "fp8" in stored_as.lower():
        return _FP8
    return _USUAL / 2**bits if (bits := bits_of(stored_as)) else _FLOATS.get(stored_as.lower(), 0)


def worst_error(*stored_as: str) -> float:
    """Any file may have passed through bfloat16 on its way, more than once."""
    return 3.5 * BFLOAT16_ERROR + sum(usual_error(each) * _WORST / _USUAL for each in stored_as if bits_of(each))

"""GPTQ and AWQ: small integers packed into 32-bit words, with a scale and a zero point for each group of inputs."""

import math
from functools import partial

import torch

from workbench.checkpoints.quantized.scheme import Scheme
from workbench.checkpoints.quantized.stored import PackedMatrix, StoredTensors
from workbench.schema.errors import WorkbenchError

PARTS = ("qweight", "qzeros", "scales", "g_idx")
# Where in a word AWQ keeps each of eight neighbouring outputs.
_AWQ_PLACES = [0, 4, 1, 5, 2, 6, 3, 7]


def matrices(stored: StoredTensors, scheme: Scheme) -> dict[str, PackedMatrix]:
    return {f"{module}.weight": _matrix(stored, scheme, module) for module in stored.modules_with("qweight")}


def _matrix(stored: StoredTensors, scheme: Scheme, module: str) -> PackedMatrix:
    if absent := [each for each in PARTS[:3] if f"{module}.{each}" not in stored.homes]:
        raise WorkbenchError(f"The checkpoint lacks {module}.{absent[0]}. Download or quantize it again.")
    words, zeros, (groups, outputs) = (stored.shapes[f"{module}.{each}"] for each in PARTS[:3])
    bits = 32 * zeros[1] // outputs
    inputs = words[0] if scheme.method == "awq" else 32 * words[0] // bits
    size = scheme.values.get("group_size", 128)
    fits = f"{bits}bit" == scheme.weights and groups == (math.ceil(inputs / size) if size > 0 else 1)
    if not fits and not scheme.values.get("dynamic"):
        raise WorkbenchError(
            f"{module} holds {bits} bits in groups of {math.ceil(inputs / groups):,}, and `quantization_config` has "
            f"`bits` {scheme.values.get('bits')} and `group_size` {size}. Correct config.json."
        )
    if bits not in ((4,) if scheme.method == "awq" else (2, 3, 4, 8)):
        raise WorkbenchError(f"{module} holds {bits} bits, which only gptqmodel can read. Install that package.")
    unpack = partial(_unpack, stored, scheme, module, bits, size if fits and size > 0 else math.ceil(inputs / groups))
    return PackedMatrix([outputs, inputs], f"{bits}bit", unpack, f"{module}.scales")


def _unpack(stored: StoredTensors, scheme: Scheme, module: str, bits: int, group_size: int) -> torch.Tensor:
    parts = stored.parts_of(module)
    if scheme.method == "awq":
        codes, zeros = (
            _fields(parts[each], bits).unflatten(1, (-1, 8))[..., _AWQ_PLACES].flatten(1) for each in PARTS[:2]
        )
    else:
        codes, zeros = _fields(parts["qweight"].T, bits).T, _fields(parts["qzeros"], bits)
        if scheme.layout == "gptq":
            # The first format stores each zero point less one.
            zeros = (zeros + 1) % 2**bits
    groups = parts.get("g_idx", torch.arange(len(codes)) // group_size).long()
    return parts["scales"].float()[groups].mul(codes - zeros[groups]).T


def _fields(words: torch.Tensor, bits: int) -> torch.Tensor:
    """Each row is one stream of bits, lowest first. A field of 3 bits may lie across two bytes."""
    stream = words.contiguous().view(torch.uint8).short()
    pairs = stream | (stream.roll(-1, dims=1) << 8)
    starts = torch.arange(0, 8 * stream.shape[1], bits)
    return (pairs[:, starts // 8] >> (starts % 8).short()).bitwise_and(2**bits - 1)

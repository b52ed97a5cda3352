"""A quantized checkpoint's matrices as the values that they stand for, whichever method packed them."""

import math
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import torch

from workbench.checkpoints.quantized import gptq
from workbench.checkpoints.quantized.scheme import COMPRESSED_TENSORS, Scheme
from workbench.checkpoints.quantized.stored import PackedMatrix, StoredTensors
from workbench.schema.errors import WorkbenchError
from workbench.schema.progress import OnProgress, Progress


def packed_matrices(stored: StoredTensors, scheme: Scheme) -> dict[str, PackedMatrix]:
    """By the names that they would be saved under unquantized. Empty for a method that cannot be read."""
    if scheme.has_the_usual_layout:
        return gptq.matrices(stored, scheme)
    if scheme.method == "bitsandbytes" and find_spec("bitsandbytes"):
        from workbench.checkpoints.quantized import bitsandbytes

        return bitsandbytes.matrices(stored)
    if scheme.method == COMPRESSED_TENSORS and not scheme.missing_packages:
        from workbench.checkpoints.quantized import compressed

        return compressed.matrices(stored, scheme)
    modules = stored.modules_with("weight_scale_inv") if scheme.method == "fp8" else []
    return {
        f"{each}.weight": PackedMatrix(
            stored.shapes[f"{each}.weight"], "fp8", partial(_in_blocks, stored, scheme, each)
        )
        for each in modules
    }


def _in_blocks(stored: StoredTensors, scheme: Scheme, module: str) -> torch.Tensor:
    values, scales = stored.read(f"{module}.weight").float(), stored.read(f"{module}.weight_scale_inv").float()
    blocks = scheme.values.get("weight_block_size") or ()
    for axis, (length, count) in enumerate(zip(values.shape, scales.shape, strict=False)):
        # transformers goes by the scales' shape, which cannot tell a last block that is cut short.
        size = next((each for each in blocks[axis : axis + 1] if math.ceil(length / each) == count), length // count)
        scales = scales.index_select(axis, torch.arange(length) // size)
    return values * scales


def unpacked_values(files: list[Path], scheme: Scheme | None) -> tuple[int, set[str]]:
    """Where the model runs dequantized: how many values the packed matrices become, and their modules."""
    if not (scheme and scheme.is_unpacked_to_run):
        return 0, set()
    found = packed_matrices(StoredTensors(files), scheme)
    return sum(math.prod(each.shape) for each in found.values()), {name.removesuffix(".weight") for name in found}


def dequantized(
    files: list[Path], scheme: Scheme, dtype: torch.dtype | None, on_progress: OnProgress
) -> dict[str, torch.Tensor]:
    """All the tensors of a GPTQ or AWQ checkpoint. With no `dtype`, their shapes alone, on the meta device."""
    stored = StoredTensors(files)
    if not (packed := gptq.matrices(stored, scheme)):
        raise WorkbenchError(
            f"config.json says {scheme.method}, and no .safetensors file holds a `qweight`. If the weights are not "
            f"quantized, remove `quantization_config`. Otherwise run `pip install {' '.join(scheme.missing_packages)}`."
        )
    plain = [name for name in stored.homes if name.rpartition(".")[2] not in gptq.PARTS]
    if not dtype:
        shapes = {name: stored.shapes[name] for name in plain} | {name: each.shape for name, each in packed.items()}
        return {name: torch.empty(shape, device="meta") for name, shape in shapes.items()}
    tensors = {name: stored.read(name).clone() for name in plain}
    for done, (name, each) in enumerate(packed.items()):
        on_progress(Progress("Dequantizing the weights", done / len(packed)))
        tensors[name] = each.unpack().to(dtype).contiguous()
    return tensors

"""A LoRA's update can be smaller than the rounding of 4 bits, and still show: rounding has no direction of its own."""

import re
from dataclasses import replace
from statistics import median

import torch

from workbench.analysis.storage import bits_of, usual_error
from workbench.checkpoints.diff.result import TensorDiff
from workbench.checkpoints.diff.tensors import LaneWeights
from workbench.text.names import layer_of

_ROWS, _COLUMNS, _SMALLEST = 512, 1024, 32
_ITERATIONS = 16
# In SmolLM2, eight quantizers that round each value alone stay under 1.2, and a merged LoRA makes 3 to 5.
_PLAIN, _STANDS_OUT = 1.15, 2
# GPTQ and its kin leave errors that do have a direction, and they write every format but these.
_ROUNDED_ALONE = re.compile(r"I?Q\d.*|nf4")


def with_its_spike(found: TensorDiff, good: LaneWeights, bad: LaneWeights) -> TensorDiff:
    sides = good.tensors[found.name], bad.tensors[found.name]
    if not _is_only_rounded(found, sides[0].shape, [each.stored_as for each in sides]):
        return found
    return replace(found, spike=_spike(*(side.read(found.name, slice(_ROWS))[:, :_COLUMNS] for side in (good, bad))))


def with_hidden_updates(found: list[TensorDiff], good: LaneWeights, bad: LaneWeights) -> list[TensorDiff]:
    spikes = {each.name: each.spike for each in found if each.spike is not None}
    kinds = (kind for name in spikes for side in (good, bad) if bits_of(kind := side.tensors[name].stored_as))
    if not spikes or not (all(map(_ROUNDED_ALONE.fullmatch, kinds)) or median(spikes.values()) < _PLAIN):
        return found
    hidden = {name for name, spike in spikes.items() if spike > _STANDS_OUT}
    words = "differs by an update of low rank, as well as by its rounding"
    return [
        replace(each, kind="low rank", words=words) if each.name in hidden and len(hidden) > 1 else each
        for each in found
    ]


def _is_only_rounded(found: TensorDiff, shape: list[int], stored_as: list[str]) -> bool:
    is_a_matrix = len(shape) == 2 and min(shape) >= _SMALLEST and layer_of(found.name) is not None
    rounding = max((usual_error(each) for each in stored_as if bits_of(each)), default=0)
    return is_a_matrix and not (found.kind or found.update) and 0 < rounding / 4 < found.error


def _spike(one: torch.Tensor, other: torch.Tensor) -> float:
    """The difference's largest singular value, over the largest that noise of its size would have."""
    moved = (other - one * ((one * other).sum() / one.square().sum())).nan_to_num(0, 0, 0)
    # Rounding is coarser in some rows and columns than in others.
    for axis in (0, 1, 0, 1):
        moved = moved / moved.square().mean(axis, keepdim=True).sqrt().clamp(min=1e-20)
    direction = torch.randn(moved.shape[1], generator=torch.Generator().manual_seed(0))
    for _ in range(_ITERATIONS):
        direction = torch.nn.functional.normalize(moved.T @ (moved @ direction), dim=0)
    return float((moved @ direction).norm() / sum(size**0.5 for size in moved.shape))

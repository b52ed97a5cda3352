"""AWQ and SmoothQuant move a factor for each channel from one tensor into the next, and the model computes the same."""

import re
from collections import defaultdict
from dataclasses import replace
from statistics import median_high

import torch

from workbench.checkpoints.diff.tensors import LaneWeights

# The layer, and the block in it.
_PLACE = re.compile(r"(.*?\.\d+)\.([^.]+)\..+")
_WRITES_THE_OUTPUT = re.compile(r"\.(?:o_proj|out_proj|down_proj|dense|dense_4h_to_h|c_proj|fc2|w2|wo)\.weight")
_SAMPLE = slice(128)
_SAMPLED_MATRICES = 3
# Of the factors' logarithms. Rounding a norm to 16 bits spreads them by 0.002.
_LEAST_SPREAD = 0.01


def smoothed_like(good: LaneWeights, bad: LaneWeights, names: list[str]) -> LaneWeights:
    """`good`, with the factors that `bad` has moved. One that nothing makes up for is left to show as a difference."""
    smoothed = replace(good, tensors=dict(good.tensors), row_scales={}, column_scales={})
    layers: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for name in names:
        if name.endswith(".weight") and (place := _PLACE.fullmatch(name)):
            layers[place[1]][place[2]].append(name)
    for blocks in layers.values():
        norms = [each[0] for each in blocks.values() if len(each) == 1 and len(good.tensors[each[0]].shape) == 1]
        factors = {name: each for name in norms if _is_uneven(each := _lost_by(name, good, bad))}
        for block in blocks.values() if factors else ():
            matrices = [name for name in block if len(good.tensors[name].shape) == 2]
            writers = [name for name in matrices if _WRITES_THE_OUTPUT.search(name)]
            readers = [name for name in matrices if name not in writers]
            if _from_a_norm(smoothed, bad, readers, factors):
                for writer in writers:
                    siblings = [name for name in readers if name.split(".")[:-2] == writer.split(".")[:-2]]
                    _from_a_matrix(smoothed, bad, writer, siblings)
    return smoothed


def _lost_by(norm: str, good: LaneWeights, bad: LaneWeights) -> torch.Tensor:
    own, theirs = (each.read(norm) + each.norm_offset for each in (good, bad))
    return torch.where(own == theirs, 1, own / theirs)


def _is_uneven(factors: torch.Tensor) -> bool:
    return bool(factors.log().std() > _LEAST_SPREAD)


def _from_a_norm(good: LaneWeights, bad: LaneWeights, readers: list[str], factors: dict[str, torch.Tensor]) -> bool:
    def fed_by(norm: str) -> list[str]:
        return [name for name in readers if good.tensors[name].shape[1] == len(factors[norm])]

    def fit(norm: str) -> float:
        largest = sorted(fed_by(norm), key=lambda name: -good.tensors[name].shape[0])[:_SAMPLED_MATRICES]
        return median_high([_fit_on_columns(factors[norm], name, good, bad) for name in largest] or [0])

    best, norm = max((fit(each), each) for each in factors)
    if best:
        good.tensors[norm] = bad.tensors[norm]
        good.row_scales[_bias_of(norm)] = 1 / factors[norm]
        good.column_scales.update(dict.fromkeys(fed_by(norm), factors[norm]))
    return bool(best)


def _from_a_matrix(good: LaneWeights, bad: LaneWeights, writer: str, readers: list[str]) -> None:
    """In a fused matrix, the rows that feed the writer come last."""
    width = good.tensors[writer].shape[1]
    for reader in (name for name in reversed(readers) if good.tensors[name].shape[0] >= width):
        own, theirs = (each.read(reader, slice(-width, None)) for each in (good, bad))
        shrunk = ((own * theirs).sum(1) / own.square().sum(1)).nan_to_num(1)
        if _is_uneven(shrunk) and _fit_on_columns(1 / shrunk, writer, good, bad):
            factors = torch.cat([torch.ones(good.tensors[reader].shape[0] - width), shrunk])
            good.row_scales.update(dict.fromkeys((reader, _bias_of(reader)), factors))
            good.column_scales[writer] = 1 / shrunk
            return


def _fit_on_columns(factors: torch.Tensor, name: str, good: LaneWeights, bad: LaneWeights) -> float:
    """A cosine, since the rows may be scaled too. 0 where far weaker or stronger factors fit better."""
    own, theirs = good.read(name, _SAMPLE), bad.read(name, _SAMPLE)
    fits = [float(torch.cosine_similarity(own * factors**power, theirs).mean()) for power in (1, 1 / 3, 5 / 3)]
    return fits[0] if fits[0] > max(0, *fits[1:]) else 0


def _bias_of(weight: str) -> str:
    return f"{weight.removesuffix('weight')}bias"

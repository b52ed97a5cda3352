"""AWQ and SmoothQuant move a factor for each channel from one tensor into the next, and the model computes the same."""

import re
from collections import defaultdict
from dataclasses import replace
from operator import itemgetter
from statistics import median_high

import torch

from workbench.checkpoints.diff.tensors import LaneWeights

# The layer, and the block in it.
_PLACE = re.compile(r"(.*?\.\d+)\.([^.]+)\..+")
_WRITES_THE_OUTPUT = re.compile(r"\.(?:o_proj|out_proj|down_proj|dense|dense_4h_to_h|c_proj|fc2|w2|wo)\.weight")
# Nothing but a product lies between these and the matrix that writes the block's output.
_FEEDS_THE_WRITER = re.compile(r"\.(?:(?:qk)?v_proj|(?:gate_)?up_proj|w3)\.weight")
_IS_AN_MLP = re.compile("mlp|feed_forward|moe")
_BEFORE_ATTENTION = ("input_layernorm", "ln_1", "operator_norm")
_BEFORE_THE_MLP = ("pre_feedforward_layernorm", "post_attention_layernorm", "ln_2", "ffn_norm")
_HEAD_SIZES = (128, 64, 256, 96, 80, 32, 16)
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
        fed: dict[str, list[str]] = defaultdict(list)
        for block, tensors in blocks.items():
            if norm := _norm_before(block, blocks):
                fed[blocks[norm][0]] += [name for name in tensors if len(good.tensors[name].shape) == 2]
        for norm, matrices in fed.items():
            writers = [name for name in matrices if _WRITES_THE_OUTPUT.search(name)]
            readers = [name for name in matrices if name not in writers]
            if _from_a_norm(smoothed, bad, norm, readers):
                feeding = {name.rsplit(".", 2)[0]: name for name in readers if _FEEDS_THE_WRITER.search(name)}
                for writer in (name for name in writers if name.rsplit(".", 2)[0] in feeding):
                    _from_a_matrix(smoothed, bad, feeding[writer.rsplit(".", 2)[0]], writer)
    return smoothed


def _norm_before(block: str, blocks: dict[str, list[str]]) -> str | None:
    """Some families have their norms only after each block, and in some one norm feeds both."""
    if not (first := next((each for each in _BEFORE_ATTENTION if each in blocks), None)):
        return None
    return next((each for each in _BEFORE_THE_MLP if each in blocks), first) if _IS_AN_MLP.search(block) else first


def _lost_by(norm: str, good: LaneWeights, bad: LaneWeights) -> torch.Tensor:
    own, theirs = (each.read(norm) + each.norm_offset for each in (good, bad))
    return torch.where(own == theirs, 1, own / theirs)


def _is_uneven(factors: torch.Tensor) -> bool:
    return bool(factors.log().std() > _LEAST_SPREAD)


def _from_a_norm(good: LaneWeights, bad: LaneWeights, norm: str, readers: list[str]) -> bool:
    if not _is_uneven(factors := _lost_by(norm, good, bad)):
        return False
    fed = [name for name in readers if good.tensors[name].shape[1] == len(factors)]
    largest = sorted(fed, key=lambda name: -good.tensors[name].shape[0])[:_SAMPLED_MATRICES]
    if not median_high([_fit_on_columns(factors, name, good, bad) for name in largest] or [0]):
        return False
    good.tensors[norm] = bad.tensors[norm]
    good.row_scales[_bias_of(norm)] = 1 / factors
    good.column_scales.update(dict.fromkeys(fed, factors))
    return True


def _from_a_matrix(good: LaneWeights, bad: LaneWeights, reader: str, writer: str) -> None:
    """In a fused matrix, the rows that feed the writer come last. Several heads may read one head's values."""
    rows, width = good.tensors[reader].shape[0], good.tensors[writer].shape[1]
    own, theirs = (each.read(reader, slice(-width, None)) for each in (good, bad))
    shrunk = ((own * theirs).sum(1) / own.square().sum(1)).nan_to_num(1)
    if not _is_uneven(shrunk) or width % len(shrunk):
        return
    sizes = [each for each in _HEAD_SIZES if rows < width and not rows % each] or [len(shrunk)]
    layouts = (1 / shrunk.view(-1, size).repeat_interleave(width // len(shrunk), 0).flatten() for size in sizes)
    fit, factors = max(((_fit_on_columns(each, writer, good, bad), each) for each in layouts), key=itemgetter(0))
    if fit:
        good.row_scales.update(
            dict.fromkeys((reader, _bias_of(reader)), torch.cat([torch.ones(rows - len(shrunk)), shrunk]))
        )
        good.column_scales[writer] = factors


def _fit_on_columns(factors: torch.Tensor, name: str, good: LaneWeights, bad: LaneWeights) -> float:
    """A cosine, since the rows may be scaled too. 0 where far weaker or stronger factors fit better."""
    own, theirs = good.read(name, _SAMPLE), bad.read(name, _SAMPLE)
    fits = [float(torch.cosine_similarity(own * factors**power, theirs).mean()) for power in (1, 1 / 3, 5 / 3)]
    return fits[0] if fits[0] > max(0, *fits[1:]) else 0


def _bias_of(weight: str) -> str:
    return f"{weight.removesuffix('weight')}bias"

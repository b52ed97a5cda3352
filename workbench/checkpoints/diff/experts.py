"""One file holds a layer's experts as two tensors, and another as three matrices for each."""

import re
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import torch

from workbench.checkpoints.diff.tensors import LaneWeights, SavedTensor

_FUSED = re.compile(r"(.*?\.\d+)\..*experts\.(gate_up|down)_proj")
_SINGLE = re.compile(r"(.*?\.\d+)\..*experts\.(\d+)\.(gate_proj|up_proj|down_proj|w[123])\.weight")
_PARTS = {"gate_up": (("gate_proj", "w1"), ("up_proj", "w3")), "down": (("down_proj", "w2"),)}


class Place(NamedTuple):
    """A matrix is one of the equal parts of an expert's rows."""

    expert: int
    part: int
    parts: int


def split_like(own: LaneWeights, other: LaneWeights) -> LaneWeights:
    """`own`, with its fused experts cut into the other's matrices."""
    split = replace(own, tensors=dict(own.tensors))
    for fused in filter(_FUSED.fullmatch, own.tensors):
        _split(split, fused, held_by(fused, other.tensors))
    return split


def matrices_of(fused: str, weights: LaneWeights) -> dict[str, Place]:
    """Those that this tensor of the model is made of. If the file holds it whole, it is cut up first."""
    if (kind := _FUSED.fullmatch(fused)) and (whole := weights.tensors.get(fused)):
        parts, stem = _PARTS[kind[2]], fused.rpartition(".")[0]
        places = (Place(expert, part, len(parts)) for expert in range(whole.shape[0]) for part in range(len(parts)))
        _split(weights, fused, {f"{stem}.{each.expert}.{parts[each.part][0]}.weight": each for each in places})
    return held_by(fused, weights.tensors)


def held_by(fused: str, names: Iterable[str]) -> dict[str, Place]:
    """Those of `names` that are parts of this tensor."""
    if not (whole := _FUSED.fullmatch(fused)):
        return {}
    parts, in_its_layer = _PARTS[whole[2]], (name for name in names if name.startswith(f"{whole[1]}."))
    return {
        found[0]: Place(int(found[2]), part, len(parts))
        for found in filter(None, map(_SINGLE.fullmatch, in_its_layer))
        for part, spellings in enumerate(parts)
        if found[3] in spellings
    }


def _split(weights: LaneWeights, fused: str, places: dict[str, Place]) -> None:
    if not places:
        return
    whole = weights.tensors.pop(fused)
    experts, rows, columns = whole.shape
    for name, place in places.items():
        if place.expert < experts:
            weights.tensors[name] = SavedTensor(
                [rows // place.parts, columns], whole.stored_as, partial(_rows, whole, place)
            )


def _rows(whole: SavedTensor, place: Place, wanted: slice) -> torch.Tensor:
    return whole.rows(slice(place.expert, place.expert + 1))[0].chunk(place.parts)[place.part][wanted]

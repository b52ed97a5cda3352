"""Statistics of every tensor in a checkpoint, read a slice at a time and cached for each file."""

import hashlib
import math
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import torch
from pydantic import TypeAdapter

from workbench.checkpoints.cache_folder import cached_on_disk, file_identity
from workbench.checkpoints.gguf.tensors import GgufModel
from workbench.checkpoints.tensors import Slice, slices_of
from workbench.schema.audit import FLOAT16_MAX, BadValues
from workbench.schema.progress import OnProgress, Progress

# Raise it when `TensorStats` changes, so that older cache entries are not read.
_CACHE_VERSION = 4
# So many values, widened to float32, stay in the processor's cache for all that is asked of them.
_PIECE_VALUES = 2**19
# Llama 3's base leaves its chat tokens at about 1e-21.
_EMPTY_ROW = 1e-10
_EMBEDDING = re.compile(r"(?:embed_tokens|embed_in|wte|word_embeddings|tok_embeddings|token_embd)\.weight$")


@dataclass
class TensorStats:
    """`peak` and `norm` are over the finite values."""

    shape: list[int]
    stored_as: str
    is_float: bool = False
    nonfinite: int = 0
    beyond_float16: int = 0
    peak: float = 0.0
    norm: float = 0.0
    # Only for an embedding.
    empty_rows: list[int] = field(default_factory=list)

    @property
    def is_zero(self) -> bool:
        return self.is_float and self.peak == 0 and not self.nonfinite


Stats = dict[str, TensorStats]
_STATS = TypeAdapter(Stats)


def scan(files: list[Path], name: str, on_progress: OnProgress) -> Stats:
    stats: Stats = {}
    for done, file in enumerate(files):

        def report(fraction: float, done: int = done) -> None:
            on_progress(Progress(f"Auditing the weights of {name}", (done + fraction) / len(files)))

        stats |= _cached([file], partial(slices_of, file, report))
    return stats


def scan_gguf(model: GgufModel, config: Any | None, name: str, on_progress: OnProgress) -> Stats:
    def report(fraction: float) -> None:
        on_progress(Progress(f"Auditing the weights of {name}", fraction))

    return _cached(model.files, partial(model.slices, config, report))


def usual_storage(stats: Stats) -> str | None:
    kinds = Counter(each.stored_as for each in stats.values() if len(each.shape) > 1)
    return kinds.most_common(1)[0][0] if kinds else None


def nonfinite_values(stats: Stats) -> list[BadValues]:
    return [_bad(name, each, each.nonfinite) for name, each in stats.items() if each.nonfinite]


def values_beyond(dtype: str, stats: Stats) -> list[BadValues]:
    too_large = stats.items() if dtype == "float16" else ()
    return [_bad(name, each, each.beyond_float16) for name, each in too_large if each.beyond_float16]


def _bad(name: str, stats: TensorStats, count: int) -> BadValues:
    return BadValues(tensor=name, count=count, size=math.prod(stats.shape), peak=stats.peak)


def _cached(files: Sequence[Path], slices: Callable[[], Iterator[Slice]]) -> Stats:
    def measure() -> Stats:
        stats: Stats = {}
        for each in slices():
            _add(stats.setdefault(each.name, TensorStats(each.shape, each.stored_as)), each.values)
            if _EMBEDDING.search(each.name) and each.values.dim() == 2 and each.values.is_floating_point():
                stats[each.name].empty_rows += _empty_rows(each)
        return stats

    return cached_on_disk("audit", (_CACHE_VERSION, *map(file_identity, files)), _STATS, measure)


def _empty_rows(part: Slice) -> list[int]:
    """Only rows that start with nothing are looked at whole."""
    (maybe,) = (part.values[:, :8].float().abs().amax(1) < _EMPTY_ROW).nonzero(as_tuple=True)
    rows: list[int] = (maybe[part.values[maybe].float().abs().amax(1) < _EMPTY_ROW] + part.start).tolist()
    return rows


def _add(stats: TensorStats, values: torch.Tensor) -> None:
    if not values.is_floating_point() or not values.numel():
        return
    stats.is_float = True
    for piece in values.flatten().split(_PIECE_VALUES):
        _add_piece(stats, piece.float())


def _add_piece(stats: TensorStats, values: torch.Tensor) -> None:
    low, high = values.aminmax()
    if not math.isfinite(peak := max(-float(low), float(high))):
        stats.nonfinite += int((~values.isfinite()).sum())
        values = values.nan_to_num(0, 0, 0)
        peak = float(values.abs().max())
    if peak > FLOAT16_MAX:
        stats.beyond_float16 += int(values.half().isinf().sum())
    # Squares far from 1 would leave float32's range.
    values = values if 1e-12 < peak < 1e12 else values.double()
    stats.peak, stats.norm = max(stats.peak, peak), math.hypot(stats.norm, math.sqrt(values.dot(values)))


def digest(stats: Stats) -> str:
    """Of the peaks alone, since a norm is rounded differently on another processor."""
    return hashlib.sha256(repr(sorted((name, each.peak) for name, each in stats.items())).encode()).hexdigest()[:16]

"""Statistics of every tensor in a checkpoint, read a slice at a time and cached for each file."""

import hashlib
import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from zipfile import is_zipfile

import torch
from pydantic import TypeAdapter
from safetensors import safe_open

from workbench.checkpoints.cache_folder import cache_folder, file_identity
from workbench.schema.audit import FLOAT16_MAX, BadValues
from workbench.schema.progress import OnProgress, Progress

_SLICE_VALUES = 2**24
_VALUES_PER_MAPPING = 2**26
# Raise it when `TensorStats` changes, so that older cache entries are not read.
_CACHE_VERSION = 1


@dataclass
class TensorStats:
    """`peak` and `norm` are over the finite values."""

    shape: list[int]
    is_float: bool = False
    nonfinite: int = 0
    beyond_float16: int = 0
    peak: float = 0.0
    norm: float = 0.0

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

        stats |= _cached(file, report)
    return stats


def nonfinite_values(stats: Stats) -> list[BadValues]:
    return [_bad(name, each, each.nonfinite) for name, each in stats.items() if each.nonfinite]


def values_beyond(dtype: str, stats: Stats) -> list[BadValues]:
    too_large = stats.items() if dtype == "float16" else ()
    return [_bad(name, each, each.beyond_float16) for name, each in too_large if each.beyond_float16]


def _bad(name: str, stats: TensorStats, count: int) -> BadValues:
    return BadValues(tensor=name, count=count, size=math.prod(stats.shape), peak=stats.peak)


def _cached(file: Path, report: Callable[[float], None]) -> Stats:
    key = hashlib.sha256(repr((_CACHE_VERSION, file_identity(file))).encode()).hexdigest()
    entry = cache_folder("audit") / f"{key}.json"
    with suppress(OSError, ValueError):
        return _STATS.validate_json(entry.read_bytes())
    stats: Stats = {}
    for name, shape, values in (_safetensors_slices if file.suffix == ".safetensors" else _pickle_slices)(file, report):
        _add(stats.setdefault(name, TensorStats(shape)), values)
    # A cache that cannot be written only costs time.
    with suppress(OSError):
        entry.parent.mkdir(parents=True, exist_ok=True)
        entry.write_bytes(_STATS.dump_json(stats))
    return stats


def _add(stats: TensorStats, values: torch.Tensor) -> None:
    if not values.is_floating_point() or not values.numel():
        return
    stats.is_float, values = True, values.float()
    if not math.isfinite(peak := float(values.abs().max())):
        stats.nonfinite += int((~values.isfinite()).sum())
        values = values.nan_to_num(0, 0, 0)
        peak = float(values.abs().max())
    if peak > FLOAT16_MAX:
        stats.beyond_float16 += int(values.half().isinf().sum())
    stats.peak = max(stats.peak, peak)
    stats.norm = math.hypot(stats.norm, float(torch.linalg.vector_norm(values / peak)) * peak if peak else 0)


Slices = Iterator[tuple[str, list[int], torch.Tensor]]


def _safetensors_slices(file: Path, report: Callable[[float], None]) -> Slices:
    with safe_open(file, "pt") as opened:
        shapes = {name: opened.get_slice(name).get_shape() for name in opened.keys()}  # noqa: SIM118 (not a dict)
    for done, (name, shape) in enumerate(shapes.items()):
        if done % 16 == 0:
            report(done / len(shapes))
        rows = max(_SLICE_VALUES // max(math.prod(shape[1:]), 1), 1)
        for start in range(0, max(shape[0], 1) if shape else 1, rows):
            # Mapped pages count as ours until the file is closed, so it is opened for each slice.
            with safe_open(file, "pt") as opened:
                whole = not shape or shape[0] <= rows
                yield name, shape, opened.get_tensor(name) if whole else opened.get_slice(name)[start : start + rows]


def _pickle_slices(file: Path, report: Callable[[float], None]) -> Slices:
    # Only the zip format can be mapped; the one before it has to be read whole.
    mapped = is_zipfile(file)
    tensors = torch.load(file, "cpu", weights_only=True, mmap=mapped)
    sizes, touched = {name: tensor.numel() for name, tensor in tensors.items() if torch.is_tensor(tensor)}, 0
    for done, (name, size) in enumerate(sizes.items()):
        report(done / len(sizes))
        for start in range(0, max(size, 1), _SLICE_VALUES):
            if mapped and touched > _VALUES_PER_MAPPING:
                tensors, touched = torch.load(file, "cpu", weights_only=True, mmap=True), 0
            touched += min(size, _SLICE_VALUES)
            yield name, list(tensors[name].shape), tensors[name].reshape(-1)[start : start + _SLICE_VALUES]


def digest(stats: Stats) -> str:
    """Of the peaks alone, since a norm is rounded differently on another processor."""
    return hashlib.sha256(repr(sorted((name, each.peak) for name, each in stats.items())).encode()).hexdigest()[:16]

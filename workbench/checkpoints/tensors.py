"""A checkpoint's saved tensors, read a slice at a time so that memory stays bounded."""

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple
from zipfile import is_zipfile

import torch
from safetensors import safe_open

_SLICE_VALUES = 2**24
_VALUES_PER_MAPPING = 2**26


class Slice(NamedTuple):
    """Some rows of a tensor, from row `start`. `stored_as` is its dtype in the file, or its GGUF type."""

    name: str
    shape: list[int]
    stored_as: str
    start: int
    values: torch.Tensor


def tensor_names(files: list[Path]) -> Iterator[str]:
    for file in files:
        if file.suffix == ".safetensors":
            with suppress(Exception), safe_open(file, "pt") as opened:
                yield from opened.keys()


def slices_of(file: Path, report: Callable[[float], None]) -> Iterator[Slice]:
    return _safetensors_slices(file, report) if file.suffix == ".safetensors" else _pickle_slices(file, report)


def readers_of(file: Path) -> dict[str, Callable[[slice], torch.Tensor]]:
    """For each tensor, a function that gives some of its rows."""
    if file.suffix != ".safetensors":
        tensors = torch.load(file, "cpu", weights_only=True, mmap=is_zipfile(file))
        return {name: each.__getitem__ for name, each in tensors.items() if torch.is_tensor(each)}

    def rows(name: str, wanted: slice) -> torch.Tensor:
        with safe_open(file, "pt") as opened:
            values: torch.Tensor = opened.get_slice(name)[wanted]
            return values.to(torch.float32, copy=True)

    return {name: partial(rows, name) for name in tensor_names([file])}


def row_starts(shape: list[int]) -> range:
    return range(0, max(shape[0], 1) if shape else 1, max(_SLICE_VALUES // max(math.prod(shape[1:]), 1), 1))


def _slice(name: str, shape: list[int], start: int, values: torch.Tensor) -> Slice:
    return Slice(name, shape, str(values.dtype).removeprefix("torch."), start, values)


def _safetensors_slices(file: Path, report: Callable[[float], None]) -> Iterator[Slice]:
    with safe_open(file, "pt") as opened:
        shapes = {name: opened.get_slice(name).get_shape() for name in opened.keys()}  # noqa: SIM118 (not a dict)
    parts = [(name, shape, start) for name, shape in shapes.items() for start in row_starts(shape)]
    done = 0
    while done < len(parts):
        report(done / len(parts))
        # Mapped pages count as ours until the file is closed, so it is opened again every so often.
        with safe_open(file, "pt") as opened:
            touched = 0
            while done < len(parts) and touched < _VALUES_PER_MAPPING:
                (name, shape, start), starts = parts[done], row_starts(parts[done][1])
                values = opened.get_slice(name)[start : start + starts.step] if starts[1:] else opened.get_tensor(name)
                done, touched = done + 1, touched + values.numel()
                yield _slice(name, shape, start, values)


def _pickle_slices(file: Path, report: Callable[[float], None]) -> Iterator[Slice]:
    # Only the zip format can be mapped; the one before it has to be read whole.
    mapped = is_zipfile(file)
    tensors = torch.load(file, "cpu", weights_only=True, mmap=mapped)
    shapes, touched = {name: list(each.shape) for name, each in tensors.items() if torch.is_tensor(each)}, 0
    for done, (name, shape) in enumerate(shapes.items()):
        report(done / len(shapes))
        for start in (starts := row_starts(shape)):
            if mapped and touched > _VALUES_PER_MAPPING:
                tensors, touched = torch.load(file, "cpu", weights_only=True, mmap=True), 0
            values = tensors[name][start : start + starts.step] if shape else tensors[name]
            touched += values.numel()
            yield _slice(name, shape, start, values)

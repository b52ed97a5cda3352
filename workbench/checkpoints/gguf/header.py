"""A GGUF file's metadata and table of tensors. Reading a vocabulary is slow, so they are cached."""

import hashlib
import math
import re
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from pydantic import TypeAdapter

from workbench.checkpoints.cache_folder import cache_folder, cached_on_disk, file_identity
from workbench.schema.errors import WorkbenchError
from workbench.version import VERSION

# Raise it when the small files are written differently, so that older ones are not read.
_DERIVED_VERSION = 2
_SPLIT = re.compile(r"(.*)-(\d{5})-of-(\d{5})\.gguf")


class UnsupportedGgufError(WorkbenchError):
    """The file is whole, and can be audited but not run."""


@dataclass(frozen=True)
class StoredTensor:
    name: str
    kind: str
    # As torch orders the axes.
    shape: list[int]
    offset: int
    size: int


@dataclass(frozen=True)
class GgufHeader:
    metadata: dict[str, Any]
    tensors: list[StoredTensor]

    @property
    def values(self) -> int:
        return sum(math.prod(each.shape) for each in self.tensors)


class _Reader(gguf.GGUFReader):
    def __setattr__(self, name: str, value: Any) -> None:
        # It takes several slices for each token, and those of a `memmap` cost four times a plain array's.
        super().__setattr__(name, np.asarray(value) if isinstance(value, np.memmap) else value)


_HEADER = TypeAdapter(GgufHeader)


def split_names(name: str) -> list[str]:
    """All the files of a model that was split, from the name of any one."""
    if not (found := _SPLIT.fullmatch(name)):
        return [name]
    return [f"{found[1]}-{number:05}-of-{found[3]}.gguf" for number in range(1, int(found[3]) + 1)]


def derived_folder(file: Path) -> Path:
    return (
        cache_folder("gguf")
        / hashlib.sha256(repr((VERSION, _DERIVED_VERSION, file_identity(file))).encode()).hexdigest()[:32]
    )


def read_header(file: Path) -> GgufHeader:
    return _remembered(file, (VERSION, file_identity(file)))


@lru_cache(maxsize=8)
def _remembered(file: Path, key: object) -> GgufHeader:
    return cached_on_disk("gguf", key, _HEADER, lambda: _read(file))


def _read(file: Path) -> GgufHeader:
    with file.open("rb") as opened:
        if opened.read(4) != b"GGUF":
            raise WorkbenchError(
                f"{file.name} is not a GGUF file. A download may have saved a web page or an LFS pointer."
            )
    try:
        reader = _Reader(file)
        metadata = {name: field.contents() for name, field in reader.fields.items()}
    except (ValueError, IndexError, KeyError, OverflowError, MemoryError) as error:
        size = f"{file.stat().st_size:,} bytes"
        raise WorkbenchError(
            f"{file.name} is truncated or damaged: its {size} do not hold what its header lists. Download it again."
        ) from error
    tensors = [
        StoredTensor(
            each.name, each.tensor_type.name, each.shape.tolist()[::-1], int(each.data_offset), int(each.n_bytes)
        )
        for each in reader.tensors
    ]
    return GgufHeader(metadata, tensors)

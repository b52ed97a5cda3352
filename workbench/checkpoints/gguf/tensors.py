"""A GGUF model's tensors, dequantized one at a time, under the names and in the layout that transformers uses."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import gguf
import numpy as np
import torch

from workbench.checkpoints.gguf.header import StoredTensor, read_header
from workbench.checkpoints.gguf.layout import as_in_transformers, cut_apart, sources_of
from workbench.checkpoints.model_class import without_weights
from workbench.checkpoints.tensors import Slice, row_starts
from workbench.schema.progress import OnProgress, Progress
from workbench.text.names import in_layer_order

_EVERY_ROW = slice(None)
# These are the largest by far, and no converter changes them, so they can be read in slices.
_UNCHANGED = re.compile(r".*(?:token_embd|_exps)\.weight|output\.weight")


class GgufTensor(NamedTuple):
    shape: list[int]
    stored_as: str
    rows: Callable[[slice], torch.Tensor]


@dataclass(frozen=True)
class GgufModel:
    files: tuple[Path, ...]

    @property
    def metadata(self) -> dict[str, Any]:
        return read_header(self.files[0]).metadata

    @property
    def architecture(self) -> str:
        return str(self.metadata.get("general.architecture"))

    @property
    def stored(self) -> list[tuple[Path, StoredTensor]]:
        return [(file, tensor) for file in self.files for tensor in read_header(file).tensors]

    def values_of(self, name: str) -> torch.Tensor:
        return next(_read(file, each) for file, each in self.stored if each.name == name)

    def tensors(self, config: Any | None) -> dict[str, GgufTensor]:
        """Without a config, and for tensors that the model has no place for, names stay as in the file."""
        stored = {
            each.name: (file, each)
            for file, tensor in self.stored
            for each in (cut_apart(tensor, config) if config else [tensor])
        }
        sources = sources_of(without_weights(config, text_only=True), self.architecture, set(stored)) if config else {}

        @lru_cache(maxsize=1)
        def whole(name: str) -> torch.Tensor:
            values = _read(*stored[name])
            return as_in_transformers(values, name, self.architecture, config).contiguous() if config else values

        def rows(names: list[str], wanted: slice) -> torch.Tensor:
            if not _UNCHANGED.fullmatch(names[0]):
                return whole(names[0])[wanted]
            parts = [_read(*stored[each], wanted) for each in names]
            return torch.cat(parts, dim=1) if parts[1:] else parts[0]

        def shape(names: list[str]) -> list[int]:
            parts = [torch.empty(stored[each][1].shape, device="meta") for each in names]
            joined = torch.cat(parts, dim=1) if parts[1:] else parts[0]
            return [*(as_in_transformers(joined, names[0], self.architecture, config) if config else joined).shape]

        placed = {each for names in sources.values() for each in names}
        sources |= {name: [name] for name in stored if name not in placed}
        return {
            name: GgufTensor(shape(names), stored[names[0]][1].kind, partial(rows, names))
            for name, names in sorted(sources.items(), key=lambda each: in_layer_order(each[0]))
        }

    def slices(self, config: Any | None, report: Callable[[float], None]) -> Iterator[Slice]:
        tensors = self.tensors(config)
        for done, (name, each) in enumerate(tensors.items()):
            report(done / len(tensors))
            for start in (starts := row_starts(each.shape)):
                yield Slice(name, each.shape, each.stored_as, start, each.rows(slice(start, start + starts.step)))

    def state_dict(self, config: Any, dtype: torch.dtype, on_progress: OnProgress) -> dict[str, torch.Tensor]:
        whole: dict[str, torch.Tensor] = {}
        for each in self.slices(config, lambda done: on_progress(Progress(f"Dequantizing {self.files[0].name}", done))):
            if each.name not in whole:
                whole[each.name] = torch.empty(each.shape, dtype=dtype)
            whole[each.name][each.start : each.start + len(each.values)] = each.values
        return whole


def _read(file: Path, tensor: StoredTensor, wanted: slice = _EVERY_ROW) -> torch.Tensor:
    (start, stop, _), row_bytes = wanted.indices(tensor.shape[0]), tensor.size // tensor.shape[0]
    data = np.fromfile(file, np.uint8, (stop - start) * row_bytes, offset=tensor.offset + start * row_bytes)
    kind = gguf.GGMLQuantizationType[tensor.kind]
    values = data.view(np.float16) if kind is gguf.GGMLQuantizationType.F16 else gguf.dequantize(data, kind)
    return torch.from_numpy(values.astype(np.float32, copy=False).reshape(stop - start, *tensor.shape[1:]))

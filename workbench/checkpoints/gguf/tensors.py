"""A GGUF model's tensors, dequantized one at a time, under the names and in the layout that transformers uses."""

import math
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import gguf
import numpy as np
import torch
from transformers import AutoModelForCausalLM

from workbench.checkpoints.gguf.header import StoredTensor, read_header
from workbench.schema.progress import OnProgress, Progress
from workbench.text.names import in_layer_order

_SLICE_VALUES = 2**24
# These are the largest by far, and no converter changes them, so they can be read in slices.
_OF_THE_VOCABULARY = ("token_embd.weight", "output.weight")


class Slice(NamedTuple):
    """Some rows of a tensor, from row `start`. `stored_as` is its dtype in the file, or its GGUF type."""

    name: str
    shape: list[int]
    stored_as: str
    start: int
    values: torch.Tensor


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

    def names(self, config: Any) -> dict[str, str]:
        """transformers' name for each of the file's."""
        return self._conversion(config)[1]

    def slices(self, config: Any | None, report: Callable[[float], None]) -> Iterator[Slice]:
        """Without a config, and for tensors that the model has no place for, names stay as in the file."""
        processor, names = self._conversion(config) if config else (None, {})
        # The processors put experts together here, and return no name for them.
        fused: dict[str, dict[str, torch.Tensor]] = {"tensors": {}, "config": config.to_dict() if config else {}}
        stored = sorted(self.stored, key=lambda each: in_layer_order(each[1].name))
        for done, (file, tensor) in enumerate(stored):
            report(done / len(stored))
            if tensor.name in _OF_THE_VOCABULARY or not processor:
                rows, name = max(_SLICE_VALUES // math.prod(tensor.shape[1:]), 1), names.get(tensor.name, tensor.name)
                for start in range(0, tensor.shape[0], rows):
                    yield Slice(
                        name, tensor.shape, tensor.kind, start, torch.from_numpy(_read(file, tensor, start, rows))
                    )
            else:
                made = processor.process(
                    _read(file, tensor), tensor.name, tensor_key_mapping=names, parsed_parameters=fused
                )
                if made.name:
                    values = torch.from_numpy(np.ascontiguousarray(made.weights))
                    yield Slice(names.get(made.name, made.name), list(values.shape), tensor.kind, 0, values)
            layer, following = (
                each.name.split(".")[:2] for _, each in (stored[done], stored[(done + 1) % len(stored)])
            )
            while fused["tensors"] and layer != following:
                name, values = fused["tensors"].popitem()
                yield Slice(name, list(values.shape), _usual_kind(stored), 0, values)

    def readers(self, config: Any) -> dict[str, Callable[[slice], torch.Tensor]]:
        """For each tensor that is stored by itself, a function that gives some of its rows."""
        processor, names = self._conversion(config)

        @lru_cache(maxsize=1)
        def whole(file: Path, at: int) -> torch.Tensor:
            tensor = read_header(file).tensors[at]
            made = processor.process(_read(file, tensor), tensor.name, tensor_key_mapping=names, parsed_parameters={})
            return torch.from_numpy(np.ascontiguousarray(made.weights))

        def rows(file: Path, at: int, wanted: slice) -> torch.Tensor:
            if (tensor := read_header(file).tensors[at]).name not in _OF_THE_VOCABULARY:
                return whole(file, at)[wanted]
            start, stop, _ = wanted.indices(tensor.shape[0])
            return torch.from_numpy(_read(file, tensor, start, stop - start))

        return {
            names[tensor.name]: partial(rows, file, at)
            for file in self.files
            for at, tensor in enumerate(read_header(file).tensors)
            if tensor.name in names and "_exps" not in tensor.name
        }

    def state_dict(self, config: Any, dtype: torch.dtype, on_progress: OnProgress) -> dict[str, torch.Tensor]:
        whole: dict[str, torch.Tensor] = {}
        for each in self.slices(config, lambda done: on_progress(Progress(f"Dequantizing {self.files[0].name}", done))):
            if each.name not in whole:
                whole[each.name] = torch.empty(each.shape, dtype=dtype)
            whole[each.name][each.start : each.start + len(each.values)] = each.values
        return whole

    def _conversion(self, config: Any) -> tuple[Any, dict[str, str]]:
        # Private to transformers, so a release that moves them breaks GGUF lanes only.
        from transformers import modeling_gguf_pytorch_utils as stock

        kind: Any = stock.TENSOR_PROCESSORS.get(self.architecture, stock.TensorProcessor)
        processor = kind(config=config.to_dict())
        with torch.device("meta"):
            model = AutoModelForCausalLM.from_config(config)
        # The file's own architecture, since llama.cpp stores Mistral as Llama.
        return processor, stock.get_gguf_hf_weights_map(model, processor, self.architecture)


def _usual_kind(stored: list[tuple[Path, StoredTensor]]) -> str:
    return Counter(each.kind for _, each in stored if len(each.shape) > 1).most_common(1)[0][0]


def _read(file: Path, tensor: StoredTensor, start: int = 0, rows: int | None = None) -> Any:
    rows, row_bytes = min(rows or tensor.shape[0], tensor.shape[0] - start), tensor.size // tensor.shape[0]
    data = np.fromfile(file, np.uint8, rows * row_bytes, offset=tensor.offset + start * row_bytes)
    kind = gguf.GGMLQuantizationType[tensor.kind]
    values = data.view(np.float16) if kind is gguf.GGMLQuantizationType.F16 else gguf.dequantize(data, kind)
    return values.astype(np.float32, copy=False).reshape(rows, *tensor.shape[1:])

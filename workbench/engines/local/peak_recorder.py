"""Hooks that note the largest value in each module, for a pass over many positions."""

import math
import weakref
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from workbench.checkpoints.adapters import base_of
from workbench.checkpoints.models import find_layers
from workbench.schema.audit import FLOAT16_MAX, Origin

INPUT = " (input)"
# Up to so many values, the number of operations costs more than a copy.
_SMALL = 2**18


class _Products(TorchFunctionMode):
    """Eager attention forms its scores in the model's dtype, and no module returns them."""

    def __init__(self, note: Callable[[torch.Tensor], None]) -> None:
        self._note = note

    def __torch_function__(self, function: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = function(*args, **(kwargs or {}))
        if getattr(function, "__name__", "") in ("matmul", "__matmul__", "bmm", "baddbmm"):
            self._note(result)
        return result


class PeakRecorder:
    def __init__(self, model: Any, dtype: torch.dtype | None = None) -> None:
        layers = find_layers(base_of(model))
        self.calls = 0
        self.origin: Origin | None = None
        self.first_beyond: Origin | None = None
        self.layers = list(layers)
        self.modules: dict[str, int] = {}
        self.values: list[list[float]] = [[] for _ in layers]
        self.where: list[list[int]] = [[] for _ in layers]
        self.dtype = dtype or base_of(model).dtype
        self._length = 0
        self._after_layers: list[tuple[str, torch.Tensor]] = []
        self._awaits_scores: int | None = None
        self._noted: dict[int, tuple[weakref.ref[torch.Tensor], int]] = {}
        self._seen: list[list[tuple[int, torch.Tensor]]] = [[] for _ in layers]

    @contextmanager
    def watching(self, model: Any) -> Iterator[None]:
        base = base_of(model)
        with ExitStack() as hooks:
            for number, name, module in self.modules_to_watch(model):
                if number is None:
                    hooks.enter_context(self._watch_outside(name, module))
                    continue
                if not name:
                    hooks.enter_context(module.register_forward_pre_hook(self._opening(number), with_kwargs=True))
                hooks.enter_context(module.register_forward_hook(self._hook(number, name)))
            if base.config._attn_implementation == "eager":
                hooks.enter_context(_Products(self._note_scores))
            yield

    def modules_to_watch(self, model: Any) -> Iterator[tuple[int | None, str, Any]]:
        """Each after the number of its layer, and its name inside that layer. `None` is outside all layers."""
        base, inside = base_of(model), tuple(f"{name}." for name in self.layers)
        for number, layer in enumerate(self.layers):
            # peft computes its factors in float32; their sum shows in the module that they adapt.
            named = (each for each in base.get_submodule(layer).named_modules() if "lora_" not in each[0])
            yield from ((number, f".{name}" if name else "", module) for name, module in named)
        for name, module in base.named_modules() if self.layers else ():
            if not name.startswith(inside) and "lora_" not in name and not any(module.children()):
                yield None, name, module

    def _opening(self, number: int) -> Callable[[Any, Any, Any], None]:
        def hook(_module: Any, args: tuple[Any, ...], options: dict[str, Any]) -> None:
            hidden = args[0] if args else options["hidden_states"]
            self._length, self._awaits_scores, self._noted = hidden.shape[1], number, {}
            if number == 0:
                self.calls += 1
                self._note(number, INPUT, hidden)

        return hook

    def _watch_outside(self, name: str, module: torch.nn.Module) -> Any:
        """The final norm and the head, at the last position. They can be an origin, but have no row."""

        def hook(_module: Any, _args: Any, output: Any) -> None:
            if self._seen[-1] and torch.is_tensor(output) and output.dim() == 3:
                self._after_layers.append((name, output[0, -1].abs().amax().float()))

        return module.register_forward_hook(hook)

    def _note_scores(self, product: torch.Tensor) -> None:
        # The product that gives rotary angles has positions last; the scores have them in both last axes.
        if (
            self._awaits_scores is not None
            and product.dim() > 2
            and product.shape[-1] >= product.shape[-2] == self._length
        ):
            self._note(self._awaits_scores, " (attention scores)", product.movedim(-2, 0))
            self._awaits_scores = None

    def _hook(self, layer: int, name: str) -> Callable[[Any, Any, Any], None]:
        def hook(module: Any, args: tuple[Any, ...], output: Any) -> None:
            if args and (of_input := input_name(name, module)):
                self._note(layer, of_input, args[0])
            self._note(layer, name, output[0] if isinstance(output, tuple) and output else output)

        return hook

    def _note(self, layer: int, name: str, tensor: Any) -> None:
        # What a model computes in a wider type on purpose is not at risk.
        if not torch.is_tensor(tensor) or tensor.dtype != self.dtype or self._length not in tensor.shape[:3]:
            return
        if tensor.shape[0] != 1 and tensor.shape[0] != self._length:
            return
        module = self.modules.setdefault(name, len(self.modules))
        if not self._is_passed_on(tensor):
            self._seen[layer].append((module, _peaks_along(tensor, tensor.shape.index(self._length))))

    def _is_passed_on(self, tensor: torch.Tensor) -> bool:
        """Half of what hooks see is a tensor that this layer has shown before, unchanged."""
        if tensor.is_inference():
            return False
        earlier, version = self._noted.get(id(tensor), (None, None))
        self._noted[id(tensor)] = weakref.ref(tensor), tensor._version
        return earlier is not None and earlier() is tensor and version == tensor._version

    def add_steps(self, places: list[tuple[int, str]], peaks: torch.Tensor) -> None:
        """`peaks` has a row for each place, and a column for each position."""
        for (layer, name), row in zip(places, peaks, strict=True):
            self._seen[layer].append((self.modules[name], row))
        self.close_chunk(torch.ones(peaks.shape[1], dtype=torch.bool))

    def close_chunk(self, is_own: torch.Tensor) -> None:
        """`is_own` is false at padding, which is left out, so that positions count from the lane's own prompt."""
        names = list(self.modules)
        for layer, seen, values, where in zip(self.layers, self._seen, self.values, self.where, strict=True):
            peaks = torch.stack([peak.cpu() for _, peak in seen]).float()[:, -len(is_own) :]
            self._note_first(peaks, [layer + names[module] for module, _ in seen], len(values), is_own)
            peaks = peaks[:, is_own].nan_to_num(nan=math.inf, posinf=math.inf)
            values += peaks.amax(0).tolist()
            # On a tie argmax takes the first, which is the module that made the value rather than passed it on.
            where += [seen[index][0] for index in peaks.argmax(0).tolist()]
            seen.clear()
        for name, peak in self._after_layers:
            self._note_first(peak.cpu().reshape(1, 1), [name], len(self.values[0]) - int(is_own[-1]), is_own[-1:])
        self._after_layers.clear()

    def _note_first(self, peaks: torch.Tensor, modules: list[str], offset: int, is_own: torch.Tensor) -> None:
        self.origin = self.origin or _first(~peaks.isfinite(), peaks, modules, offset, is_own)
        self.first_beyond = self.first_beyond or _first(peaks > FLOAT16_MAX, peaks, modules, offset, is_own)


def input_name(name: str, module: Any) -> str | None:
    """A gated MLP's product is no module's output, and is where float16 often overflows."""
    is_linear = getattr(getattr(module, "weight", None), "ndim", 0) == 2
    return name.removesuffix(".base_layer") + INPUT if is_linear else None


def _peaks_along(tensor: torch.Tensor, axis: int) -> torch.Tensor:
    others = [each for each in range(tensor.dim()) if each != axis]
    if not others:
        return tensor.abs()
    if tensor.numel() <= _SMALL:
        return tensor.abs().amax(others)
    # Unlike `abs`, this makes no copy of the tensor.
    return torch.maximum(tensor.amax(others), -tensor.amin(others))


def _first(
    flags: torch.Tensor, peaks: torch.Tensor, modules: list[str], offset: int, is_own: torch.Tensor
) -> Origin | None:
    """Rows are in the order of computation, and columns are positions."""
    if not flags.any():
        return None
    row = int(flags.nonzero()[0, 0])
    in_padding = not (flags[row] & is_own).any()
    column = int((flags[row] if in_padding else flags[row] & is_own).nonzero()[0])
    value = float(peaks[row, column])
    finite = value if math.isfinite(value) else None
    position = offset + int(is_own[:column].sum())
    return Origin(module=modules[row], position=position, is_nan=math.isnan(value), value=finite, in_padding=in_padding)

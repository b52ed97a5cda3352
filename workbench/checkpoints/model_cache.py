"""Keeps models loaded between runs, and frees the least recently used when memory is needed."""

from collections import OrderedDict
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from itertools import chain
from typing import Any, TypeVar, cast

import torch

from workbench.checkpoints import hardware
from workbench.checkpoints.failures import OutOfMemoryError
from workbench.checkpoints.placement import WEIGHTS_SHARE
from workbench.schema.errors import OUT_OF_MEMORY

# Room for the cache and activations, on top of the weights.
_HEADROOM = 1.25
# Small things never press on memory, but should not pile up either.
_MOST_IDLE = 32

T = TypeVar("T")


@dataclass
class ModelCache:
    # Each frees something that the run can do without, and says whether it held any.
    spares: list[Callable[[], bool]] = field(default_factory=list)
    _entries: OrderedDict[Hashable, object] = field(default_factory=OrderedDict)
    _in_use: set[Hashable] = field(default_factory=set)

    def get(self, key: Hashable, load: Callable[[], T]) -> T:
        """What `load` returns, kept under `key` and safe from eviction until `release`."""
        if key not in self._entries:
            self._entries[key] = self.with_room(load)
        self._entries.move_to_end(key)
        self._in_use |= self._sharing_weights(key)
        return cast(T, self._entries[key])

    def peek(self, key: Hashable) -> Any:
        return self._entries.get(key)

    def make_room(self, needed: int, device: str, what: str) -> None:
        while hardware.free_bytes(device) < needed * _HEADROOM and self._evict_one():
            pass
        # A GPU raises when it is full. The kernel would kill us instead.
        if device in ("cpu", "mps") and (free := hardware.free_bytes(device)) < needed:
            raise OutOfMemoryError(
                f"{OUT_OF_MEMORY}: {what} needs about {needed / 2**30:.1f} GiB and {free / 2**30:.1f} GiB is "
                f"free. {hardware.MEMORY_HINT}"
            )

    def keep_within(self, budget: int, needed: int, what: str) -> None:
        """Free idle models until `needed` more bytes of weights fit the budget."""
        while self.held_bytes() + needed > budget:
            if not self._evict_one():
                raise OutOfMemoryError(
                    f"{OUT_OF_MEMORY}: with {what}, this run would pass the {budget / 1e9:g} GB that this workbench "
                    f"keeps for models. {hardware.MEMORY_HINT}"
                )

    def held_bytes(self, device: str | None = None, *, in_use: bool = False) -> int:
        """Weights that several entries share count once."""
        entries = (entry for key, entry in self._entries.items() if key in self._in_use or not in_use)
        models = (entry for entry in entries if isinstance(entry, torch.nn.Module))
        tensors = {id(each): each for model in models for each in chain(model.parameters(), model.buffers())}
        held = (each for each in tensors.values() if not each.is_meta)
        return sum(each.nbytes for each in held if device in (None, str(each.device), each.device.type))

    def room(self, devices: list[str], *, alone: bool) -> float:
        """For more weights, once the idle models are freed. With `alone`, once all are."""
        freed = (self.held_bytes(each) - (0 if alone else self.held_bytes(each, in_use=True)) for each in devices)
        return (sum(map(hardware.free_bytes, devices)) + sum(freed)) * WEIGHTS_SHARE

    def release(self, most_idle: int = _MOST_IDLE) -> None:
        """The run is over: everything may be evicted again."""
        self._in_use.clear()
        self.spares.clear()
        while len(self._entries) > most_idle:
            self._entries.popitem(last=False)

    def evict_idle(self) -> bool:
        """Whether there was any."""
        idle = self._entries.keys() - self._in_use
        for key in idle:
            del self._entries[key]
        spared = [free() for free in self.spares]
        hardware.release_memory()
        return bool(idle) or any(spared)

    def with_room(self, work: Callable[[], T]) -> T:
        """If `work` runs out of memory, it is tried again without the idle models."""
        try:
            return work()
        except Exception as error:
            if not (hardware.is_out_of_memory(error) and self.evict_idle()):
                raise
        # Outside the handler, whose traceback holds what the failed attempt had made.
        hardware.release_memory()
        return work()

    def _sharing_weights(self, key: Hashable) -> set[Hashable]:
        """Freeing one of these alone would free nothing, and have its weights loaded a second time."""

        def embedding(entry: Any) -> object:
            return entry.get_input_embeddings().weight if hasattr(entry, "get_input_embeddings") else entry

        own = embedding(self._entries[key])
        return {key} | {
            other for other, entry in self._entries.items() if torch.is_tensor(own) and embedding(entry) is own
        }

    def _evict_one(self) -> bool:
        idle = next((key for key in self._entries if key not in self._in_use), None)
        if idle is not None:
            for key in self._sharing_weights(idle):
                del self._entries[key]
            hardware.release_memory()
        return idle is not None

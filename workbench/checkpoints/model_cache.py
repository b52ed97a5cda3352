"""Keeps models loaded between runs, and frees the least recently used when memory is needed."""

from collections import OrderedDict
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from itertools import chain
from typing import Any, TypeVar, cast

import torch

from workbench.checkpoints import hardware
from workbench.checkpoints.failures import OutOfMemoryError

# Room for the cache and activations, on top of the weights.
_HEADROOM = 1.25
# Small things never press on memory, but should not pile up either.
_MOST_IDLE = 32

T = TypeVar("T")


@dataclass
class ModelCache:
    _entries: OrderedDict[Hashable, object] = field(default_factory=OrderedDict)
    _in_use: set[Hashable] = field(default_factory=set)

    def get(self, key: Hashable, load: Callable[[], T]) -> T:
        """What `load` returns, kept under `key` and safe from eviction until `release`."""
        if key not in self._entries:
            self._entries[key] = self._load(load)
        self._entries.move_to_end(key)
        self._in_use.add(key)
        return cast(T, self._entries[key])

    def peek(self, key: Hashable) -> Any:
        return self._entries.get(key)

    def make_room(self, needed: int, device: str, what: str) -> None:
        while hardware.free_bytes(device) < needed * _HEADROOM and self._evict_one():
            pass
        # A GPU raises when it is full, and several can spill to the host. The kernel would kill us instead.
        if device in ("cpu", "mps") and (free := hardware.free_bytes(device)) < needed:
            raise OutOfMemoryError(
                f"Out of memory: {what} needs about {needed / 2**30:.1f} GiB and {free / 2**30:.1f} GiB is "
                f"free. {hardware.MEMORY_HINT}"
            )

    def keep_within(self, budget: int, needed: int, what: str) -> None:
        """Free idle models until `needed` more bytes of weights fit the budget."""
        while self.held_bytes() + needed > budget:
            if not self._evict_one():
                raise OutOfMemoryError(
                    f"Out of memory: with {what}, this run would pass the {budget / 1e9:g} GB that this workbench "
                    f"keeps for models. {hardware.MEMORY_HINT}"
                )

    def held_bytes(self) -> int:
        """Weights that several entries share count once."""
        models = (entry for entry in self._entries.values() if isinstance(entry, torch.nn.Module))
        tensors = {id(each): each for model in models for each in chain(model.parameters(), model.buffers())}
        return sum(each.nbytes for each in tensors.values() if not each.is_meta)

    def release(self, most_idle: int = _MOST_IDLE) -> None:
        """The run is over: everything may be evicted again."""
        self._in_use.clear()
        while len(self._entries) > most_idle:
            self._entries.popitem(last=False)

    def evict_idle(self) -> bool:
        idle = self._entries.keys() - self._in_use
        for key in idle:
            del self._entries[key]
        hardware.release_memory()
        return bool(idle)

    def _load(self, load: Callable[[], T]) -> T:
        try:
            return load()
        except OutOfMemoryError:
            if not self._entries.keys() - self._in_use:
                raise
        # Outside the handler, whose traceback would keep the half-loaded model alive.
        self.evict_idle()
        return load()

    def _evict_one(self) -> bool:
        idle = next((key for key in self._entries if key not in self._in_use), None)
        if idle is not None:
            del self._entries[idle]
            hardware.release_memory()
        return idle is not None

"""Put a lane's model together from its base and adapters, with as much as possible shared with those in memory."""

import json
from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from workbench.checkpoints import hardware
from workbench.checkpoints.adapters import apply_adapters, leaves_base_alone
from workbench.checkpoints.cloning import clone_sharing_weights, reconfigured
from workbench.checkpoints.failures import OutOfMemoryError
from workbench.checkpoints.finding import ADAPTER_WEIGHTS, MODEL_WEIGHTS, Checkpoint
from workbench.checkpoints.model_cache import ModelCache
from workbench.checkpoints.models import LoadOptions, bytes_needed, load_model
from workbench.checkpoints.placement import SPREAD, as_if_loaded, spread
from workbench.checkpoints.quantized.scheme import Scheme, scheme_of
from workbench.schema.errors import OUT_OF_MEMORY
from workbench.schema.progress import OnProgress
from workbench.schema.quantization import QUANTIZATION


@dataclass(frozen=True)
class Assembly:
    """`admit` is told the size and the name of weights before they are loaded, and may refuse them."""

    checkpoint: Checkpoint
    adapters: list[Checkpoint]
    merge: bool
    options: LoadOptions
    cache: ModelCache
    admit: Callable[[int, str], None]
    on_progress: OnProgress

    def model(self) -> Any:
        return self.cache.get(self._adapted_key, self._adapted) if self.adapters else self._shared_base()

    def placed_to_fit(self, *, may_offload: bool) -> "Assembly":
        """For `device: auto`. A model that is in memory stays where it is."""
        spread_out = replace(self, options=replace(self.options, device=SPREAD))
        if self._is_loaded():
            return self
        return spread_out if spread_out._is_loaded() or self._must_spread(may_offload) else self

    @cached_property
    def _needed(self) -> int:
        return bytes_needed(self.checkpoint.weights(MODEL_WEIGHTS, self.on_progress), self.options, self._scheme)

    @cached_property
    def _scheme(self) -> Scheme | None:
        return scheme_of(self.options.config_of(self.checkpoint))

    def _base_key(self, **changes: Any) -> Hashable:
        return self.checkpoint.fingerprint(), replace(self.options, **changes)

    @property
    def _adapted_key(self) -> Hashable:
        return self._base_key(), self.merge, *(each.fingerprint() for each in self.adapters)

    def _is_loaded(self) -> bool:
        return any(map(self.cache.peek, (self._base_key(), self._adapted_key)))

    def _must_spread(self, may_offload: bool) -> bool:
        device, gpus, room = self.options.device, hardware.gpus(), self.cache.room
        if device == "mps" or self._needed <= room([device], alone=False):
            return False
        if self._needed <= room(gpus, alone=False):
            return True
        # It waits for the run's other models to be freed, rather than be offloaded beside them.
        if self._needed <= room([device], alone=True):
            return False
        # Packed weights cannot be offloaded, and a GGUF file's are all in the host's memory as it loads.
        is_packed = self.options.quantization or self._scheme
        can_offload = may_offload and not is_packed and not (self.checkpoint.gguf and device == "cpu")
        return can_offload or self._needed <= room(gpus, alone=True)

    def _shared_base(self) -> Any:
        return self.cache.get(self._base_key(), lambda: self._reconfigured() or self._own_base(self.options.device))

    def _reconfigured(self) -> Any | None:
        """Experiments try many configs, and eager attention, on one set of weights."""
        if QUANTIZATION in json.loads(self.options.config):
            return None
        attention = self.options.attention
        keys = [self._base_key(config="{}")]
        keys += [self._base_key(config="{}", attention=None)] if attention == "eager" else []
        plain = next(filter(None, map(self.cache.peek, keys)), None)
        return plain and reconfigured(plain, self.options.config_of(self.checkpoint), attention)

    def _own_base(self, device: str) -> Any:
        name = self.checkpoint.name
        self.admit(self._needed, name)
        if self.options.device == SPREAD:
            # A model that is spread takes the room that there is, and keeps that layout.
            if self._needed > self.cache.room(hardware.gpus(), alone=False) and self.cache.held_bytes(in_use=True):
                raise OutOfMemoryError(f"{OUT_OF_MEMORY}: {name} does not fit beside the run's other models.")
            self.cache.evict_idle()
        if device != SPREAD:
            self.cache.make_room(self._needed, device, name)
        return load_model(self.checkpoint, replace(self.options, device=device), self.on_progress)

    def _adapted(self) -> Any:
        files = [(each, each.weights(ADAPTER_WEIGHTS, self.on_progress)[0]) for each in self.adapters]
        self.admit(sum(file.stat().st_size for _, file in files), self.adapters[0].name)
        offloads = self.options.device == SPREAD and self._needed > self.cache.room(hardware.gpus(), alone=True)
        if not self.merge and all(leaves_base_alone(*file, offloaded=offloads) for file in files):
            with as_if_loaded(modules := clone_sharing_weights(self._shared_base())):
                return apply_adapters(modules, self.adapters, self.merge, self.on_progress)
        # This adapter needs the base's own weights, so they are offloaded only once it has been applied.
        base = self._own_base("cpu" if offloads else self.options.device)
        model = apply_adapters(base, self.adapters, self.merge, self.on_progress)
        if offloads:
            spread(model)
        return model

"""From a lane's settings to its tokenizer and model, through the cache."""

import json
import os
import re
from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from transformers import AutoProcessor

from workbench.checkpoints import hardware
from workbench.checkpoints.adapter_keys import renamed
from workbench.checkpoints.adapters import check_adapter, check_combination, virtual_tokens
from workbench.checkpoints.assembly import Assembly
from workbench.checkpoints.cache_folder import file_identity
from workbench.checkpoints.failures import loading
from workbench.checkpoints.finding import ADAPTER_WEIGHTS, MODEL_WEIGHTS, Checkpoint, find
from workbench.checkpoints.gguf.opening import fetch_gguf, open_gguf
from workbench.checkpoints.model_cache import ModelCache
from workbench.checkpoints.model_class import is_multimodal, overridden_config, wants_text_only
from workbench.checkpoints.models import (
    LoadOptions,
    bytes_needed,
    dtype_name,
    read_config,
)
from workbench.checkpoints.planting import find_planted
from workbench.checkpoints.quantized.scheme import scheme_of
from workbench.checkpoints.tensors import tensor_names
from workbench.checkpoints.tokenizer import Tokenizer, load_tokenizer
from workbench.policy.public import PLANTED, PLANTED_BASE, files_named, gguf_in_repository
from workbench.schema.conversation import images_of
from workbench.schema.errors import WorkbenchError
from workbench.schema.progress import OnProgress, Progress
from workbench.schema.settings import Settings
from workbench.text.names import is_gguf

_IS_READ = re.compile(r"(adapter_|pytorch_)?model.*\.(safetensors|bin)|(adapter_)?config\.json")


@dataclass(frozen=True)
class Loader:
    """Serves one run. The next run looks names up afresh, and so notices new files."""

    cache: ModelCache
    trust_remote_code: bool
    on_progress: OnProgress
    found: dict[tuple[str, str | None], Checkpoint] = field(default_factory=dict)
    may_offload: bool = True

    def checkpoint(self, settings: Settings) -> Checkpoint:
        return self._find(settings.model or "", settings.revision, "model")

    def tokenizer_files(self, settings: Settings) -> Checkpoint:
        if settings.tokenizer in (None, settings.model):
            return self._find(settings.model or "", settings.revision, "tokenizer" if settings.endpoint else "model")
        return self._find(settings.tokenizer or "", None, "tokenizer")

    def tokenizer(self, settings: Settings) -> Tokenizer:
        checkpoint = self.tokenizer_files(settings)

        def load() -> Tokenizer:
            self.on_progress(Progress(f"Loading the tokenizer of {checkpoint.name}"))
            return load_tokenizer(checkpoint, self.trust_remote_code)

        return self.cache.get(("tokenizer", checkpoint.fingerprint(), self.trust_remote_code), load)

    def processor(self, settings: Settings) -> Any:
        checkpoint = self.checkpoint(settings)

        def load() -> Any:
            with loading(f"the image processor of {checkpoint.name}", "Copy its preprocessor_config.json into it."):
                return AutoProcessor.from_pretrained(str(checkpoint.folder), trust_remote_code=self.trust_remote_code)

        return self.cache.get(("processor", checkpoint.fingerprint(), self.trust_remote_code), load)

    def options(self, settings: Settings) -> LoadOptions:
        """Also refuses what is not a causal model, so call it before anything slow."""
        config = read_config(self.checkpoint(settings), self.trust_remote_code)
        adapters = self.adapters(settings)
        saved = (key for each in adapters for key in tensor_names(each.weights(ADAPTER_WEIGHTS, self.on_progress)))
        keys = (renamed(key, settings.adapter_keys or {}) for key in saved)
        text_only = is_multimodal(config) and wants_text_only(config, keys)
        if images_of(settings) and (text_only or not is_multimodal(config)):
            why = "its adapter was trained on the text-only model" if text_only else "it is not a vision model"
            raise WorkbenchError(f"{settings.model} cannot take an image here: {why}. Remove the image.")
        overridden_config(config, settings.config_values)
        dtype = settings.dtype if settings.dtype not in (None, "auto") else config.dtype or "auto"
        device = hardware.choose_device(settings.device)
        return LoadOptions(
            dtype_name(dtype),
            settings.quantization,
            settings.attention,
            device,
            self.trust_remote_code,
            text_only,
            json.dumps(settings.config_values, sort_keys=True),
        )

    def bytes_needed(self, settings: Settings, options: LoadOptions) -> int:
        checkpoint = self.checkpoint(settings)
        files = checkpoint.weights(MODEL_WEIGHTS, self.on_progress)
        return bytes_needed(files, options, scheme_of(options.config_of(checkpoint)))

    def model(self, settings: Settings, options: LoadOptions) -> Any:
        parts = self.checkpoint(settings), self.adapters(settings), bool(settings.merge_adapter)
        assembly = Assembly(*parts, options, self.cache, self._admit_weights, self.on_progress)
        if settings.device in (None, "auto"):
            assembly = assembly.placed_to_fit(may_offload=self.may_offload)
        return assembly.model()

    def adapters(self, settings: Settings) -> list[Checkpoint]:
        scale, renames = settings.adapter_scale or 1, settings.adapter_keys or {}
        adapters = [
            replace(
                self._find(name, None, "adapter"), scale=scale, renames=renames, overrides=settings.adapter_config or {}
            )
            for name in settings.adapters
        ]
        for adapter in adapters:
            check_adapter(adapter)
        # Virtual tokens belong to no module.
        adapters = [replace(each, renames={}) if virtual_tokens([each]) else each for each in adapters]
        check_combination(adapters, bool(settings.merge_adapter))
        return adapters

    def fingerprints(self, settings: Settings) -> tuple[Hashable, ...]:
        """Of the model and its adapters."""
        return tuple(each.fingerprint() for each in (self.checkpoint(settings), *self.adapters(settings)))

    def file_identities(self, settings: Settings) -> dict[Path, object]:
        """Of the weights and configs in the lane's local folders. A download never changes."""
        folders = (each.folder for each in (self.checkpoint(settings), *self.adapters(settings)) if not each.commit)
        files = (file for folder in folders for file in folder.iterdir() if _IS_READ.fullmatch(file.name))
        packed = self.checkpoint(settings).gguf
        return {file: file_identity(file) for file in (*files, *(packed.files if packed else ())) if file.is_file()}

    def download(self, settings: Settings) -> int:
        """Fetch a lane's files without any work for torch, and return the size of its weights."""
        size = 0
        for role, name, revision in files_named(settings):
            if name.startswith(PLANTED):
                role, name, revision = "model", PLANTED_BASE, None
            checkpoint = self._find(name, revision, role)
            if role == "model":
                read_config(checkpoint, self.trust_remote_code)
            if role != "tokenizer":
                files = checkpoint.weights(MODEL_WEIGHTS if role == "model" else ADAPTER_WEIGHTS, self.on_progress)
                size += sum(file.stat().st_size for file in files)
        return size

    def _find(self, name: str, revision: str | None, role: str) -> Checkpoint:
        if (name, revision) not in self.found:
            self.found[name, revision] = self._look_up(name, revision, role)
        return self.found[name, revision]

    def _look_up(self, name: str, revision: str | None, role: str) -> Checkpoint:
        if name.startswith(PLANTED):
            return find_planted(name, lambda: self._find(PLANTED_BASE, None, "model"), self.on_progress)
        if is_gguf(name) and role != "adapter":
            file = Path(os.path.expanduser(name))  # noqa: PTH111 (pathlib raises on an unknown user)
            if os.path.isfile(file):  # noqa: PTH113
                return open_gguf(name, file.absolute(), self.on_progress)
            if gguf_in_repository(name)[1]:
                return open_gguf(name, fetch_gguf(name, revision, self.on_progress), self.on_progress)
            raise WorkbenchError(f"The {role} {name} was not found. Give its path, or owner/repository/file.gguf.")
        if is_gguf(name):
            raise WorkbenchError(f"{name} is a GGUF file, and `adapter` takes a PEFT adapter. Use a server lane.")
        return find(name, revision, role, self.on_progress)

    def admit_prompt(self, rows: list[list[int]]) -> None:
        """Called with a lane's prompt ids before its weights are downloaded. Any length is allowed here."""

    def _admit_weights(self, size: int, name: str) -> None:
        """Called before weights of this size are loaded. Only the machine's memory limits them here."""

"""The Hub as a stranger may use it: without the owner's token, and with every size known before its download."""

import re
from dataclasses import dataclass, field
from pathlib import Path

from huggingface_hub import HfApi, ModelInfo, get_hf_file_metadata, hf_hub_url, try_to_load_from_cache

from workbench.checkpoints.finding import (
    HUB_TIMEOUT_S,
    Checkpoint,
    cached_folder,
    download_small,
    hub_listing,
)
from workbench.checkpoints.gguf.header import read_header, split_names
from workbench.checkpoints.gguf.opening import fetch_gguf, open_gguf
from workbench.checkpoints.gguf.small_files import dequantized_bytes
from workbench.checkpoints.public.download_budget import reserve
from workbench.checkpoints.public.vetting import Vetted, check_size, pickled
from workbench.policy.public import AT_HOME, PublicPolicy, gguf_in_repository
from workbench.schema.errors import WorkbenchError
from workbench.schema.limits import PUBLIC_SMALL_FILES, PUBLIC_SMALL_FILES_BYTES
from workbench.schema.progress import OnProgress, Progress

_SHARD = re.compile(r"model(\.safetensors)?-\d+-of-\d+\.safetensors")
_PICKLE = re.compile(r"(pytorch|adapter)_model.*\.bin")


@dataclass(frozen=True)
class _Sizes:
    """Some mirrors list no sizes, and are then asked for each file."""

    name: str
    commit: str | None
    known: dict[str, int | None]

    def of(self, file: str) -> int:
        if self.known.get(file) is None:
            self.known[file] = self._cached(file) or self.asked(file)
        return self.known[file] or 0

    def to_download(self, files: list[str]) -> int:
        return sum(self.of(file) for file in files if self._cached(file) is None)

    def _cached(self, file: str) -> int | None:
        cached = try_to_load_from_cache(self.name, file, revision=self.commit)
        return Path(cached).stat().st_size if isinstance(cached, str) else None

    def asked(self, file: str) -> int:
        unknown = WorkbenchError(f"The Hub did not give the size of {file} of {self.name}. Try again later.")
        try:
            url = hf_hub_url(self.name, file, revision=self.commit)
            size = get_hf_file_metadata(url, token=False, timeout=HUB_TIMEOUT_S).size
        except Exception as error:
            raise unknown from error
        if size is None:
            raise unknown
        return size


@dataclass(frozen=True, kw_only=True)
class _OnHub(Vetted):
    sizes: _Sizes = field(compare=False)

    def size_of(self, file: str) -> int:
        return self.sizes.of(file)

    def weights(self, choices: tuple[str, ...], on_progress: OnProgress) -> list[Path]:
        reserve(self.name, self.sizes.to_download(self.weight_names(choices)), self.public.download_bytes)
        return super().weights(choices, on_progress)


def find_for_visitor(
    name: str, revision: str | None, role: str, public: PublicPolicy, on_progress: OnProgress
) -> Checkpoint:
    """`name` has been admitted. It is a folder only if the owner listed it as one."""
    if public.offers_folder(name):
        if not Path(name).is_dir():
            raise WorkbenchError(f"The {role} {name} is no longer on this workbench. Tell its owner.")
        return Vetted(name, Path(name).resolve(), public=public)
    on_progress(Progress(f"Looking up {name}"))
    # A commit that the owner did not list is taken only if the main branch is at it.
    listed = public.lists_revision(name, revision or "main")
    if not (listed or public.lists_revision(name, "main")):
        raise public.other_revision(name)
    asked = revision if listed else None
    found = _from_hub(name, asked, role, public, on_progress)
    if not listed and not (found.commit or "").startswith(revision or ""):
        raise public.other_revision(name)
    return found


def _from_hub(name: str, revision: str | None, role: str, public: PublicPolicy, on_progress: OnProgress) -> Checkpoint:
    hidden = WorkbenchError(
        f"The {role} {name} was not found, or is private or gated. This public workbench reaches only what the Hub "
        "gives to anyone. Check the spelling."
    )
    try:
        info = HfApi().model_info(name, revision=revision, timeout=HUB_TIMEOUT_S, files_metadata=True, token=False)
    except Exception as error:
        if getattr(getattr(error, "response", None), "status_code", None) in (401, 403, 404):
            raise hidden from error
        problem = f"Cannot download the {role} {name}: the Hub cannot be reached. Try again later."
        # The cache may hold the owner's private models, and only the Hub could tell which those are.
        if public.names_exactly(name) and (folder := cached_folder(name, revision)):
            return Vetted(name, folder, folder.name, hub_problem=problem, public=public)
        raise WorkbenchError(problem) from error
    if info.private or info.gated:
        raise hidden
    return _fetch(info, name, revision, role, public, on_progress)


def _fetch(
    info: ModelInfo, name: str, revision: str | None, role: str, public: PublicPolicy, on_progress: OnProgress
) -> Checkpoint:
    files, small = hub_listing(info, name, role)
    sizes = _Sizes(name, info.sha, {each.rfilename: each.size for each in info.siblings or []})
    if role != "tokenizer":
        whole = {"model.safetensors", "adapter_model.safetensors"} & files
        if not any(file.endswith(".safetensors") for file in files) and any(map(_PICKLE.fullmatch, files)):
            raise pickled(name)
        check_size(name, sum(map(sizes.of, whole or filter(_SHARD.fullmatch, files))), public)
    small = [file for file in small if not file.endswith(".py")]
    if len(small) > PUBLIC_SMALL_FILES or sum(map(sizes.of, small)) > PUBLIC_SMALL_FILES_BYTES:
        raise WorkbenchError(
            f"The configs and tokenizer of {name} are over the limit of {PUBLIC_SMALL_FILES} files or "
            f"{PUBLIC_SMALL_FILES_BYTES // 2**20} MiB. {AT_HOME}"
        )
    reserve(name, sizes.to_download(small), public.download_bytes)
    folder = download_small(name, small, revision, on_progress, anonymous=True)
    if info.sha and folder.name != info.sha:
        raise WorkbenchError(f"{name} changed on the Hub while it was being fetched. Try again.")
    return _OnHub(
        name,
        folder,
        folder.name,
        files,
        card_base=getattr(info.card_data, "base_model", None),
        public=public,
        sizes=sizes,
    )


def gguf_for_visitor(name: str, revision: str | None, public: PublicPolicy, on_progress: OnProgress) -> Checkpoint:
    """The cap holds for the download, and again for the weights once they are dequantized."""
    if public.offers_folder(name):
        file = Path(name).absolute()
    else:
        repository, first = gguf_in_repository(name)
        if not public.lists_revision(repository, revision or "main"):
            raise public.other_revision(repository)
        sizes, files = _Sizes(repository, revision, {}), split_names(first or "")[:PUBLIC_SMALL_FILES]
        # Asked without the token, so that a private file in the owner's cache stays out of reach.
        check_size(name, sum(map(sizes.asked, files)), public)
        reserve(repository, sizes.to_download(files), public.download_bytes)
        file = fetch_gguf(name, revision, on_progress, anonymous=True)
    values = sum(
        read_header(each).values for part in split_names(file.name) if (each := file.with_name(part)).is_file()
    )
    check_size(f"{name}, once dequantized,", dequantized_bytes(values), public)
    found = open_gguf(name, file, on_progress)
    return Vetted(name, found.folder, gguf=found.gguf, public=public)

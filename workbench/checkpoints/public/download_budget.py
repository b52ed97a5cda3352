"""Keeps what strangers download within a budget, and never deletes what the owner downloaded."""

import shutil
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from huggingface_hub import constants, scan_cache_dir
from huggingface_hub.file_download import repo_folder_name

from workbench.checkpoints.cache_folder import cache_folder
from workbench.schema.errors import WorkbenchError
from workbench.schema.limits import PUBLIC_RUN_S


def reserve(name: str, needed: int, budget: int) -> None:
    """Note that the repository is in use, and delete the least recently used others until `needed` bytes fit.

    An empty file marks each repository that a visitor brought. Its time is that of the last use.
    """
    hub, marks = Path(constants.HF_HUB_CACHE), cache_folder("visitors")
    mark = marks / repo_folder_name(repo_id=name, repo_type="model")
    marks.mkdir(parents=True, exist_ok=True)
    if mark.exists() or not (hub / mark.name).exists():
        mark.touch()
    if not needed:
        return
    sizes = {each: _size(hub / each.name) for each in sorted(marks.iterdir(), key=lambda each: each.stat().st_mtime)}
    while sum(sizes.values()) + needed > budget:
        oldest = next((each for each in sizes if each != mark), None)
        # One that was used so lately may belong to a run that is still going.
        if oldest is None or time.time() - oldest.stat().st_mtime < PUBLIC_RUN_S:
            raise WorkbenchError(
                f"There is no room to download {name}: this public workbench keeps {budget / 1e9:g} GB of downloads, "
                f"and those are in use. Try again in {PUBLIC_RUN_S // 60} minutes."
            )
        _delete(hub / oldest.name)
        oldest.unlink(missing_ok=True)
        del sizes[oldest]


def _size(repository: Path) -> int:
    total = 0
    for blob in repository.glob("blobs/*"):
        with suppress(OSError):
            total += blob.stat().st_size
    return total


def _delete(repository: Path) -> None:
    # The library also frees the blobs that repositories share. Copies have the same commits, so it sees only this one.
    cache = scan_cache_dir(repository.parent)
    own = frozenset(each for each in cache.repos if each.repo_path.name == repository.name)
    replace(cache, repos=own).delete_revisions(*(at.commit_hash for each in own for at in each.revisions)).execute()
    shutil.rmtree(repository, ignore_errors=True)

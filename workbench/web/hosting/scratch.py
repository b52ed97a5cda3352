"""The one temporary folder of a server, which goes when the server does."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

_PREFIX, _LOCK = "workbench-", "server.lock"


@contextmanager
def scratch_folder(parent: Path) -> Iterator[Path]:
    parent.mkdir(parents=True, exist_ok=True)
    _sweep(parent)
    folder = Path(tempfile.mkdtemp(prefix=_PREFIX, dir=parent)).resolve()
    try:
        with FileLock(folder / _LOCK):
            # Written second, so that another server's sweep cannot come between the folder and its lock.
            (folder / "locked").touch()
            yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def _sweep(parent: Path) -> None:
    """A server that was killed could not tidy up, and the system has freed its lock."""
    for mark in parent.glob(f"{_PREFIX}*/locked"):
        with suppress(Timeout, OSError), FileLock(mark.with_name(_LOCK), timeout=0):
            shutil.rmtree(mark.parent, ignore_errors=True)


def bytes_in(path: Path) -> int:
    """Files may go while they are counted."""
    total = 0
    with suppress(OSError):
        for file in [path] if path.is_file() else path.rglob("*"):
            with suppress(OSError):
                total += file.stat().st_size if file.is_file() else 0
    return total

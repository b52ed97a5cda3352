"""Keeps everyone's uploads together within a budget."""

import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from workbench.schema.limits import PUBLIC_ALL_UPLOADS_BYTES, PUBLIC_UPLOAD_KEPT_S
from workbench.web.hosting.scratch import bytes_in

# What even an empty file and its folder take on a disk.
LEAST_BYTES = 2**16


class Uploads:
    """Each upload has a folder. For one thread only."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._arriving = folder, 0

    @contextmanager
    def room_for(self, size: int) -> Iterator[bool]:
        """A full budget refuses the newcomer, so that nobody can push out a file that another has just sent."""
        fits = self._kept_bytes() + self._arriving + size <= PUBLIC_ALL_UPLOADS_BYTES
        self._arriving += size
        try:
            yield fits
        finally:
            self._arriving -= size

    def _kept_bytes(self) -> int:
        total, oldest = 0, time.time() - PUBLIC_UPLOAD_KEPT_S
        for entry in self._folder.glob("*"):
            with suppress(OSError):
                if entry.stat().st_mtime >= oldest:
                    total += max(bytes_in(entry), LEAST_BYTES)
                else:
                    shutil.rmtree(entry)
        return total

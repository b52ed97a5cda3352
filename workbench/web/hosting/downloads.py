"""A folder of files that one tab may download. Only that tab learns its name."""

import secrets
import shutil
from pathlib import Path
from time import monotonic

from workbench.web.hosting.scratch import bytes_in

# By then its files are written, and need not be measured at every event.
_SETTLED_S = 60


class Downloads:
    def __init__(self, parent: Path) -> None:
        self.path = parent / secrets.token_hex(16)
        self.path.mkdir(parents=True)
        self._made = self._measured = monotonic()
        self._size = 0

    @property
    def size(self) -> int:
        if self._measured < self._made + _SETTLED_S:
            self._measured, self._size = monotonic(), bytes_in(self.path)
        return self._size

    def remove(self) -> None:
        shutil.rmtree(self.path, ignore_errors=True)

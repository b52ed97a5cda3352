"""Whose history is where. Strangers' histories lie in the server's temporary folder, and expire."""

import hashlib
import os
import time
from contextlib import suppress
from pathlib import Path
from threading import Lock

from platformdirs import user_data_dir

from workbench.schema.limits import HISTORY_BYTES, PUBLIC_ALL_HISTORY_BYTES, PUBLIC_HISTORY_BYTES, PUBLIC_HISTORY_S
from workbench.web.history.entry import file_name
from workbench.web.history.folder import History


class Histories:
    def __init__(self, scratch: Path, *, public: bool) -> None:
        self._public, self._lock, self._open = public, Lock(), dict[str, History]()
        data = Path(os.environ.get("WORKBENCH_DATA") or user_data_dir("decode-workbench"))
        self._root = (scratch if public else data) / "history"

    def of(self, user: str | None, browser: str) -> History:
        who = f"{user or ''} {browser}" if self._public else user
        digest = hashlib.sha256((who or "").encode(errors="backslashreplace")).hexdigest()[:24]
        name = digest if self._public else f"user-{file_name(user)}-{digest[:8]}" if user else "local"
        with self._lock:
            if name not in self._open:
                self._open[name] = History(self._root / name, PUBLIC_HISTORY_BYTES if self._public else HISTORY_BYTES)
            return self._open[name]

    def expire(self) -> list[tuple[History, str]]:
        """Delete strangers' entries that are too old, and the oldest of all while they take too much room."""
        if not self._public:
            return []
        with self._lock:
            for folder in self._root.glob("*"):
                self._open.setdefault(folder.name, History(folder, PUBLIC_HISTORY_BYTES))
            listed = [(entry, history) for history in self._open.values() for entry in history.entries()]
            used, expired = sum(entry.bytes for entry, _ in listed), []
            for entry, history in sorted(listed, key=lambda each: each[0].time):
                if entry.time < time.time() - PUBLIC_HISTORY_S or used > PUBLIC_ALL_HISTORY_BYTES:
                    history.delete(entry.id)
                    used -= entry.bytes
                    expired.append((history, entry.id))
            # Anyone can make up browsers, so those with nothing saved are forgotten.
            for name in [name for name, history in self._open.items() if not history.entries()]:
                del self._open[name]
            for history, _ in expired:
                with suppress(OSError):
                    history.folder.rmdir()
            return expired

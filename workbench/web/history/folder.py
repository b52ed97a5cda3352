"""One person's history: a folder of traces, each with a small file that the list is made from."""

import re
import secrets
import shutil
import time
from contextlib import suppress
from pathlib import Path
from threading import RLock

from workbench.export.saving import without_keys
from workbench.inputs.disk import write_text
from workbench.inputs.traces import load_trace
from workbench.regression.cell_files import folder_beside
from workbench.schema.errors import WorkbenchError
from workbench.schema.trace import Trace
from workbench.web.history.entry import Entry, entry_of
from workbench.web.hosting.scratch import bytes_in

_ID = re.compile(r"\d{8}-\d{6}-[0-9a-f]{12}")
# Room is made for a good many runs, so that the question does not come back at once.
_FILLED_AFTER_DROPPING = 0.8


def new_id() -> str:
    return f"{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(6)}"


class History:
    """Another server may write to the same folder, so the list is always of the disk."""

    def __init__(self, folder: Path, budget: int) -> None:
        self.folder, self.budget, self._lock = folder, budget, RLock()
        self._listed: dict[str, tuple[int, Entry]] = {}

    @property
    def version(self) -> str:
        """Changes whenever the list does."""
        with suppress(OSError):
            return str(self.folder.stat().st_mtime_ns)
        return ""

    def entries(self) -> list[Entry]:
        """The newest first."""
        with self._lock:
            files = (each for each in self.folder.glob("*.json") if _ID.fullmatch(each.stem))
            self._listed = {file.stem: listed for file in files if (listed := self._read(file))}
            return sorted((entry for _, entry in self._listed.values()), key=lambda each: -each.time)

    def entry(self, identity: str) -> Entry | None:
        with self._lock:
            listed = self._read(self.file(identity))
            return listed[1] if listed else None

    def file(self, identity: str) -> Path:
        if not _ID.fullmatch(identity):
            raise WorkbenchError("That is not the name of an entry.")
        return self.folder / f"{identity}.json"

    def cells(self, identity: str) -> Path:
        return folder_beside(self.file(identity))

    def _make_folder(self) -> None:
        try:
            self.folder.parent.mkdir(0o700, parents=True, exist_ok=True)
            self.folder.mkdir(0o700, exist_ok=True)
        except OSError as error:
            raise WorkbenchError(f"Cannot write the history to {self.folder}: {error.strerror}.") from error

    def save(self, identity: str, trace: Trace) -> None:
        file, keyless = self.file(identity), without_keys(trace)
        text = keyless.model_dump_json() + "\n"
        with self._lock:
            earlier = self.entry(identity)
            self._make_folder()
            write_text(file, text, private=True)
            entry = entry_of(identity, earlier.time if earlier else time.time(), keyless)
            size = bytes_in(file) + bytes_in(self.cells(identity))
            self._note(entry.model_copy(update={"name": earlier.name if earlier else "", "bytes": size}))

    def rename(self, identity: str, name: str) -> None:
        with self._lock:
            if entry := self.entry(identity):
                self._note(entry.model_copy(update={"name": name.strip()}))

    def delete(self, identity: str) -> None:
        with self._lock:
            for file in (self.file(identity), self.file(identity).with_suffix(".entry")):
                file.unlink(missing_ok=True)
            shutil.rmtree(self.cells(identity), ignore_errors=True)

    def to_drop(self) -> list[Entry] | None:
        """`None` within the budget. Otherwise the oldest entries that would make room, sparing those with a name."""
        entries = self.entries()
        if (used := sum(each.bytes for each in entries)) <= self.budget:
            return None
        dropped = []
        for entry in (each for each in reversed(entries) if not each.name):
            if used > _FILLED_AFTER_DROPPING * self.budget:
                dropped.append(entry)
                used -= entry.bytes
        return dropped if used <= self.budget else []

    def _note(self, entry: Entry) -> None:
        write_text(self.file(entry.id).with_suffix(".entry"), entry.model_dump_json(), private=True)
        self._listed.pop(entry.id, None)

    def _read(self, file: Path) -> tuple[int, Entry] | None:
        note, known = file.with_suffix(".entry"), self._listed.get(file.stem)
        try:
            stat = file.stat()
        except OSError:
            return None
        with suppress(OSError, ValueError):
            changed = note.stat().st_mtime_ns
            return known if known and known[0] == changed else (changed, Entry.model_validate_json(note.read_bytes()))
        # The server was killed between the two files.
        with suppress(WorkbenchError):
            entry = entry_of(file.stem, stat.st_mtime, load_trace(file))
            return 0, entry.model_copy(update={"bytes": stat.st_size})
        return None

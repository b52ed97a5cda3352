"""Where the workbench keeps what it can make again."""

import hashlib
import os
import re
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeVar

from platformdirs import user_cache_dir
from pydantic import TypeAdapter

# It starts only where a word does, which keeps the search linear.
_SNAPSHOT = re.compile(r"""(?<![^\s'"`(])[^\s'"`(]*/models--([\w.-]+)/snapshots/\w+""")
T = TypeVar("T")


def cache_folder(name: str) -> Path:
    return Path(os.environ.get("WORKBENCH_CACHE") or user_cache_dir("decode-workbench")) / name


def without_cache_paths(text: str) -> str:
    """A library's message with `owner/name` in place of a download's folder, which tells of this machine."""
    text = _SNAPSHOT.sub(lambda found: found[1].replace("--", "/"), text)
    return text.replace(f"{cache_folder('planted')}{os.sep}", "planted:")


def file_identity(file: Path) -> tuple[str, int, int, int]:
    """Changes whenever the file does. The change time catches an edit that restores the modification time."""
    stat = file.stat()
    return str(file.resolve()), stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns


def cached_on_disk(kind: str, key: object, form: TypeAdapter[T], make: Callable[[], T]) -> T:
    entry = cache_folder(kind) / f"{hashlib.sha256(repr(key).encode()).hexdigest()}.json"
    with suppress(OSError, ValueError):
        return form.validate_json(entry.read_bytes())
    made = make()
    # A cache that cannot be written only costs time.
    with suppress(OSError):
        entry.parent.mkdir(parents=True, exist_ok=True)
        entry.write_bytes(form.dump_json(made))
    return made


@contextmanager
def built_whole(folder: Path) -> Iterator[Path]:
    """Gives a draft, which becomes `folder` once it is complete."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(suffix=".draft", dir=folder.parent) as draft:
        (built := Path(draft) / "built").mkdir()
        yield built
        # Another process may have finished the same build meanwhile.
        if not folder.is_dir():
            built.rename(folder)

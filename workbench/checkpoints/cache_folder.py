"""Where the workbench keeps what it can make again."""

import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from platformdirs import user_cache_dir

# It starts only where a word does, which keeps the search linear.
_SNAPSHOT = re.compile(r"""(?<![^\s'"`(])[^\s'"`(]*/models--([\w.-]+)/snapshots/\w+""")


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

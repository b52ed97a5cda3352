"""Where the workbench keeps what it can make again."""

import os
from pathlib import Path


def cache_folder(name: str) -> Path:
    usual = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "decode-workbench"
    return Path(os.environ.get("WORKBENCH_CACHE") or usual) / name


def file_identity(file: Path) -> tuple[str, int, int, int]:
    """Changes whenever the file does. The change time catches an edit that restores the modification time."""
    stat = file.stat()
    return str(file.resolve()), stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns

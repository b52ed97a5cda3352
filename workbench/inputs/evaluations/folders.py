"""The files that a list of paths stands for."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from workbench.text.display import escape_controls


class Source(NamedTuple):
    path: Path
    name: str
    in_a_folder: bool = False
    max_bytes: int | None = None


def sources_in(paths: Sequence[Path]) -> list[Source]:
    found: dict[str, Source] = {}
    for path in paths:
        in_a_folder = os.path.isdir(path)  # noqa: PTH112 (pathlib raises on a name that is too long)
        for each in _files_under(path) if in_a_folder else [path]:
            found.setdefault(os.path.realpath(each), Source(each, escape_controls(str(each)), in_a_folder))
    return list(found.values())


def _files_under(top: Path) -> Iterator[Path]:
    closed: list[OSError] = []
    for folder, folders, names in os.walk(top, onerror=closed.append):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        yield from (Path(folder, name) for name in sorted(names) if not name.startswith("."))
    # Listed among the files, so that it is reported as skipped.
    yield from (Path(error.filename) for error in closed)

"""Text files, read as people save them and written whole or not at all."""

import json
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from boltons.fileutils import atomic_save

from workbench.schema.errors import WorkbenchError

# Unicode, and what Excel and Notepad write in each of Windows' locales.
_ENCODINGS = (
    *("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "gb18030", "big5hkscs", "cp932", "cp949"),
    *(f"cp{page}" for page in (874, *range(1250, 1259))),
)
Detect = Callable[[bytes], str]


def any_encoding(data: bytes) -> str:
    import chardet

    return chardet.detect(data, max_bytes=len(data) or 1, include_encodings=_ENCODINGS)["encoding"] or "utf-8"


def read_text(path: Path, max_bytes: int, encoding_of: Detect = json.detect_encoding) -> str:
    """Only Unicode by default, since a wrong guess would silently change the prompt under test."""
    try:
        with path.open("rb") as file:
            data = file.read(max_bytes + 1)
    except OSError as error:
        raise WorkbenchError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    return decode_text(data, path.name, max_bytes, encoding_of)


def decode_text(data: bytes, name: str, max_bytes: int, encoding_of: Detect) -> str:
    if len(data) > max_bytes:
        raise WorkbenchError(f"{name} is over the limit of {max_bytes // 2**20} MiB. Is it the right file?")
    try:
        text = data.decode(encoding_of(data))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise WorkbenchError(
            f"{name} is not UTF-8 text: line {line} holds byte {error.object[error.start]:#04x}. Save it as UTF-8."
        ) from error
    # DOS tools end a file with Ctrl-Z.
    if not (text := text.lstrip("\ufeff").rstrip("\x1a")).strip():
        raise WorkbenchError(f"{name} is empty.")
    return text


def check_writable(path: Path) -> None:
    """Refuse a bad destination now, rather than after a long run."""
    if path.is_dir():
        raise WorkbenchError(f"Cannot write {path}: it is a folder. Give a file name.")
    if not _is_stream(path):
        with _writing(path):
            tempfile.TemporaryFile(dir=path.resolve().parent).close()


def write_text(path: Path, text: str, *, private: bool = False) -> None:
    check_writable(path)
    with _writing(path):
        if _is_stream(path):
            path.write_bytes(text.encode())
            return
        # The draft gets a folder, since boltons leaves it behind when the disk is full.
        with (
            tempfile.TemporaryDirectory(prefix=".draft-", dir=path.resolve().parent) as drafts,
            atomic_save(path.resolve(), part_file=f"{drafts}/file", file_perms=0o600 if private else None) as file,
        ):
            file.write(text.encode())


def _is_stream(path: Path) -> bool:
    """A pipe or a device must be written into, not replaced."""
    return path.exists() and not path.is_file()


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise WorkbenchError(f"Cannot write {path}: {error.strerror}. Choose another place.") from error

"""Text files, read as people save them and written whole or not at all."""

import codecs
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from workbench.schema.errors import WorkbenchError

# UTF-32's little-endian mark begins with UTF-16's, so it is tried first.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def read_text(path: Path, max_bytes: int) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(max_bytes + 1)
    except OSError as error:
        raise WorkbenchError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    return decode_text(data, path.name, max_bytes)


def decode_text(data: bytes, name: str, max_bytes: int) -> str:
    if len(data) > max_bytes:
        raise WorkbenchError(f"{name} is over the limit of {max_bytes // 2**20} MiB. Is it the right file?")
    try:
        text = data.decode(encoding_of(data))
    except UnicodeDecodeError as error:
        # Guessing a legacy encoding would silently change the prompt under test.
        line = data.count(b"\n", 0, error.start) + 1
        raise WorkbenchError(
            f"{name} is not UTF-8 text: line {line} holds byte {error.object[error.start]:#04x}. Save it as UTF-8."
        ) from error
    # DOS tools end a file with Ctrl-Z.
    text = text.lstrip("\ufeff").rstrip("\x1a")
    if not text.strip():
        raise WorkbenchError(f"{name} is empty.")
    return text


def encoding_of(data: bytes) -> str:
    for mark, encoding in _MARKS:
        if data.startswith(mark):
            return encoding
    if b"\0" in data[:2]:
        return "utf-16-be" if data[0] == 0 else "utf-16-le"
    return "utf-8"


def check_writable(path: Path) -> None:
    """Refuse a bad destination now, rather than after a long run."""
    if path.is_dir():
        raise WorkbenchError(f"Cannot write {path}: it is a folder. Give a file name.")
    if not _is_stream(path):
        with _draft_for(path) as draft:
            draft.touch()


def write_text(path: Path, text: str) -> None:
    check_writable(path)
    if _is_stream(path):
        path.write_text(text, encoding="utf-8")
        return
    with _draft_for(path) as draft:
        with draft.open("w", encoding="utf-8", newline="") as file:
            # A file that its owner made private stays so.
            with suppress(OSError):
                shutil.copymode(path, draft)
            file.write(text)
            file.flush()
            # Otherwise a power cut can leave the new name on an empty file.
            os.fsync(file.fileno())
        draft.replace(path.resolve())


def _is_stream(path: Path) -> bool:
    """A pipe or a device must be written into, not replaced."""
    return path.exists() and not path.is_file()


@contextmanager
def _draft_for(path: Path) -> Iterator[Path]:
    draft = path.resolve().with_name(f".{secrets.token_hex(6)}.draft")
    try:
        yield draft
    except OSError as error:
        raise WorkbenchError(f"Cannot write {path}: {error.strerror}. Choose another place.") from error
    finally:
        with suppress(OSError):
            draft.unlink()

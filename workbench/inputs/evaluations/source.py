"""Open a file as a stream, since an evaluation's output may not fit in memory."""

import gzip
import json
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from io import TextIOWrapper
from pathlib import Path
from typing import IO, NamedTuple, TextIO

from workbench.inputs.disk import any_encoding
from workbench.schema.errors import WorkbenchError
from workbench.schema.limits import MAX_SCAN_BYTES

_SAMPLE_BYTES = 4 * 2**20

JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
_GZIP = b"\x1f\x8b"
_NOT_READ = {
    _GZIP: "is compressed twice. Unpack it first",
    b"\xd0\xcf\x11\xe0": "is an old or an encrypted Excel workbook. Save it as .xlsx or CSV, with no password",
    b"\x28\xb5\x2f\xfd": "is compressed with zstd. Unpack it first",
    b"\xfd7zXZ": "is compressed with xz. Unpack it first",
    b"BZh91AY": "is compressed with bzip2. Unpack it first",
    b"ARROW1": "is an Arrow file. Save it as Parquet or JSONL",
}


class Content(NamedTuple):
    """A file's bytes, out of any gzip around them."""

    file: IO[bytes]
    suffix: str
    max_bytes: int
    # The gzip stream broke off, and `file` is what came before.
    is_cut: bool = False

    def begins_with(self, mark: bytes) -> bool:
        opening = self.file.read(len(mark))
        self.file.seek(0)
        return opening == mark


@contextmanager
def opened(path: Path, max_bytes: int | None = None) -> Iterator[Content]:
    limit = max_bytes or MAX_SCAN_BYTES
    try:
        if path.stat().st_size > limit:
            raise WorkbenchError(f"It is over the limit of {limit // 2**20:,} MiB. Split it.")
        if not path.is_file():
            raise WorkbenchError("It is not a regular file. Save the data to one.")
        with path.open("rb") as file:
            content = Content(file, Path(path.name.lower().removesuffix(".gz")).suffix, limit)
            if not content.begins_with(_GZIP):
                yield content
                return
            with tempfile.TemporaryFile() as plain:
                yield content._replace(file=plain, is_cut=not _unpack(file, plain, limit))
    except UnicodeError as error:
        raise WorkbenchError(f"It is damaged: {error}. Save it again as UTF-8.") from error
    except OSError as error:
        raise WorkbenchError(f"It cannot be read: {error.strerror or error}. Check the path.") from error


def _unpack(packed: IO[bytes], plain: IO[bytes], limit: int) -> bool:
    """Whether it was whole. A run that is killed leaves its rows so far, and no end mark."""
    try:
        with gzip.open(packed) as stream:
            while block := stream.read1(_SAMPLE_BYTES):
                check_unpacked(plain.tell() + len(block), limit)
                plain.write(block)
    except EOFError:
        return False
    except (gzip.BadGzipFile, zlib.error) as error:
        raise WorkbenchError(f"Its gzip data is damaged: {error}. Copy or compress it again.") from error
    finally:
        plain.seek(0)
    return True


def check_unpacked(size: int, limit: int) -> None:
    if size > limit:
        raise WorkbenchError(f"Unpacked, it is over the limit of {limit // 2**20:,} MiB. Split it.")


def as_text(content: Content) -> TextIO:
    opening = content.file.read(_SAMPLE_BYTES)
    content.file.seek(0)
    for mark, what in _NOT_READ.items():
        if opening.startswith(mark):
            raise WorkbenchError(f"It {what}.")
    if opening.startswith(b"ustar", 257):
        raise WorkbenchError("It is a tar archive. Unpack it first.")
    encoding = json.detect_encoding(opening) if content.suffix in JSON_SUFFIXES else any_encoding(opening)
    # Bytes that do not fit are kept apart, so that they cost only their own row.
    return TextIOWrapper(content.file, encoding, "surrogateescape")


def encoding_problem(text: str) -> str | None:
    """A legacy encoding must not pass for a model's broken bytes."""
    try:
        text.encode()
    except UnicodeEncodeError as error:
        return f"byte {ord(text[error.start]) - 0xDC00:#04x} is not UTF-8. Save the file as UTF-8"
    return None

"""Open a file as a stream of text, since an evaluation's output may not fit in memory."""

from collections.abc import Iterator
from contextlib import contextmanager
from io import TextIOWrapper
from pathlib import Path
from typing import TextIO

from workbench.inputs.disk import encoding_of
from workbench.schema.errors import WorkbenchError
from workbench.schema.limits import MAX_SCAN_BYTES

STRAIGHT_QUOTES = str.maketrans("“”„", '"""')

_PACKED = {
    b"\x1f\x8b": "is compressed with gzip. Unpack it first",
    b"PK\x03\x04": "is a zip archive or a workbook. Unpack it, or save it as CSV",
    b"PAR1": "is a Parquet file. Save it as JSONL or CSV",
}


@contextmanager
def opened(path: Path) -> Iterator[TextIO]:
    try:
        if path.stat().st_size > MAX_SCAN_BYTES:
            raise WorkbenchError(f"It is over the limit of {MAX_SCAN_BYTES // 2**20:,} MiB. Split it.")
        if not path.is_file():
            raise WorkbenchError("It is not a regular file. Save the data to one.")
        with path.open("rb") as file:
            opening = file.peek(4)
            for mark, what in _PACKED.items():
                if opening.startswith(mark):
                    raise WorkbenchError(f"It {what}.")
            # Bytes that are not UTF-8 are kept apart, so that they cost only their own row.
            encoding = encoding_of(opening)
            errors = "surrogateescape" if encoding == "utf-8" else "replace"
            yield TextIOWrapper(file, "utf-8-sig" if encoding == "utf-8" else encoding, errors)
    except OSError as error:
        raise WorkbenchError(f"It cannot be read: {error.strerror}. Check the path.") from error


def encoding_problem(text: str) -> str | None:
    """A legacy encoding must not pass for a model's broken bytes."""
    try:
        text.encode()
    except UnicodeEncodeError as error:
        return f"byte {ord(text[error.start]) - 0xDC00:#04x} is not UTF-8. Save the file as UTF-8"
    return None

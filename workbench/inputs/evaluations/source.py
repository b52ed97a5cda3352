"""Open a file as a stream of text, since an evaluation's output may not fit in memory."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from io import TextIOWrapper
from pathlib import Path
from typing import TextIO

from workbench.inputs.disk import any_encoding
from workbench.schema.errors import WorkbenchError
from workbench.schema.limits import MAX_SCAN_BYTES

_SAMPLE_BYTES = 4 * 2**20

JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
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
            opening = file.read(_SAMPLE_BYTES)
            for mark, what in _PACKED.items():
                if opening.startswith(mark):
                    raise WorkbenchError(f"It {what}.")
            file.seek(0)
            encoding = json.detect_encoding(opening) if path.suffix.lower() in JSON_SUFFIXES else any_encoding(opening)
            # Bytes that do not fit are kept apart, so that they cost only their own row.
            yield TextIOWrapper(file, encoding, "surrogateescape")
    except UnicodeError as error:
        raise WorkbenchError(f"It is damaged: {error}. Save it again as UTF-8.") from error
    except OSError as error:
        raise WorkbenchError(f"It cannot be read: {error.strerror}. Check the path.") from error


def encoding_problem(text: str) -> str | None:
    """A legacy encoding must not pass for a model's broken bytes."""
    try:
        text.encode()
    except UnicodeEncodeError as error:
        return f"byte {ord(text[error.start]) - 0xDC00:#04x} is not UTF-8. Save the file as UTF-8"
    return None

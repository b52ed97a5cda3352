"""A response's bytes, cut into frames. Nothing is decoded here, so nothing can fail to decode."""

import codecs
import re
from collections.abc import Iterator

from workbench.engines.server.failures import ExchangeError, from_frame, quotation
from workbench.schema.limits import MAX_FRAME_BYTES

_LINE_END = re.compile(rb"\r\n|\r|\n")
_STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+"')


def check_size(size: int) -> None:
    if size > MAX_FRAME_BYTES:
        limit = f"{MAX_FRAME_BYTES // 2**20} MiB"
        raise ExchangeError("too-large", f"One frame passed the limit of {limit}, so the connection was closed.")


class EventStream:
    """Server-sent events. A `data:` line that is whole JSON counts at once, as some servers omit the blank line."""

    def __init__(self) -> None:
        self._line = bytearray()
        self._data = bytearray()
        self._is_error = self._after_return = False

    def feed(self, chunk: bytes) -> Iterator[bytes]:
        *ends, rest = _LINE_END.split(chunk.removeprefix(b"\n") if self._after_return else chunk)
        self._after_return = chunk.endswith(b"\r") if chunk else self._after_return
        for end in ends:
            line, self._line = bytes(self._line + end), bytearray()
            yield from self._take(line.removeprefix(codecs.BOM_UTF8))
        self._line += rest
        check_size(len(self._line) + len(self._data))

    def close(self) -> Iterator[bytes]:
        """A last frame that lacks only its line break. One that was cut in the middle is dropped."""
        yield from self._take(bytes(self._line))

    def _take(self, line: bytes) -> Iterator[bytes]:
        name, _, value = line.partition(b":")
        if name == b"event":
            self._is_error = value.strip() == b"error"
        elif name in (b"data", b"error"):
            first, self._is_error = not self._data, self._is_error or name == b"error"
            self._data += value.removeprefix(b" ") + b"\n"
            if first and _looks_whole(value.strip()):
                yield from self._dispatch()
        elif not line:
            yield from self._dispatch()
        elif line.startswith(b"{") and _looks_whole(line):
            # An error that a proxy writes into the stream as it is.
            yield line

    def _dispatch(self) -> Iterator[bytes]:
        data, is_error = bytes(self._data).strip(), self._is_error
        self._data, self._is_error = bytearray(), False
        if is_error and data:
            words = quotation(data.decode(errors="replace"))
            raise from_frame(words)
        if data:
            yield data


def _looks_whole(data: bytes) -> bool:
    outside = _STRING.sub(b"", data)
    return data == b"[DONE]" or (outside.endswith(b"}") and outside.count(b"{") == outside.count(b"}"))

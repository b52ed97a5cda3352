"""Where a reply's bytes form characters across tokens, and where they never do."""

import codecs
from bisect import bisect_right
from dataclasses import dataclass, field
from enum import IntEnum
from itertools import accumulate

_END_OF_DATA = "unexpected end of data"
_LONGEST_CHARACTER = 4


class ByteKind(IntEnum):
    """What a token's bytes are, from the plainest to the worst."""

    ASCII = 0
    MULTIBYTE = 1
    PARTIAL = 2
    INVALID = 3


@dataclass(frozen=True)
class Stretch:
    """Some bytes, the tokens that hold them, and why a strict decoder stops at their first."""

    tokens: range
    data: bytes
    reason: str


@dataclass
class Utf8Scan:
    split: list[Stretch] = field(default_factory=list)
    invalid: list[Stretch] = field(default_factory=list)
    unfinished: Stretch | None = None


def lenient_decoder() -> codecs.IncrementalDecoder:
    return codecs.getincrementaldecoder("utf-8")(errors="replace")


def is_whole(piece: bytes) -> bool:
    return piece.isascii() or piece.decode(errors="ignore").encode() == piece


def kind_alone(piece: bytes) -> ByteKind:
    """A token's kind before its neighbours are known."""
    if piece.isascii():
        return ByteKind.ASCII
    return ByteKind.MULTIBYTE if is_whole(piece) else ByteKind.PARTIAL


def kinds(pieces: list[bytes]) -> list[ByteKind]:
    found = [kind_alone(piece) for piece in pieces]
    for stretch in scan(pieces).invalid:
        for index in stretch.tokens:
            if pieces[index]:
                found[index] = ByteKind.INVALID
    return found


def texts(pieces: list[bytes]) -> list[str]:
    """The text that each token completes. A split character belongs to its last token."""
    decoder = lenient_decoder()
    return [decoder.decode(piece) for piece in pieces]


def scan(pieces: list[bytes]) -> Utf8Scan:
    data, found = b"".join(pieces), Utf8Scan()
    if data.isascii():
        return found
    ends = list(accumulate(map(len, pieces)))

    def stretch(start: int, end: int, reason: str) -> Stretch:
        return Stretch(range(bisect_right(ends, start), bisect_right(ends, end - 1) + 1), data[start:end], reason)

    position = 0
    while position < len(data):
        size = 1
        if data[position] >= 0x80:
            size, reason = _first_character(data[position : position + _LONGEST_CHARACTER])
            here = stretch(position, position + size, reason or _END_OF_DATA)
            if reason == _END_OF_DATA:
                found.unfinished = here
            elif reason:
                found.invalid.append(here)
            elif len(here.tokens) > 1:
                found.split.append(here)
        position += size
    return found


def _first_character(window: bytes) -> tuple[int, str | None]:
    """The length of the first character, or of the bytes that fail to be one and Python's reason."""
    try:
        text = window.decode()
    except UnicodeDecodeError as error:
        if error.start == 0:
            return error.end, error.reason
        text = window[: error.start].decode()
    return len(text[0].encode()), None

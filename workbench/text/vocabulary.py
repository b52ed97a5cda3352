"""A token's true bytes, read from the vocabulary. `decode` would turn a partial character into U+FFFD."""

import json
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

# Byte-level BPE writes a printable byte as itself, and numbers the others from U+0100 in order.
_PRINTABLE = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
BYTE_OF = {chr(byte): byte for byte in _PRINTABLE} | {
    chr(0x100 + order): byte for order, byte in enumerate(sorted(set(range(256)) - set(_PRINTABLE)))
}
_BYTE_TOKEN = re.compile(r"<0x([0-9A-Fa-f]{2})>")


@dataclass(frozen=True)
class Vocabulary:
    pieces: dict[int, bytes] = field(repr=False)
    special_ids: frozenset[int]
    # False where the spelling is of no kind we know, so that spaces between tokens may be missing.
    exact: bool

    def bytes_of(self, token: int) -> bytes:
        """Empty for an id that the model has and the tokenizer lacks."""
        return self.pieces.get(token, b"")

    def join(self, tokens: list[int]) -> bytes:
        return b"".join(map(self.bytes_of, tokens))

    @cached_property
    def ids(self) -> dict[bytes, int]:
        return {piece: token for token, piece in self.pieces.items()}


def read_vocabulary(tokenizer: Any) -> Vocabulary:
    names: dict[str | bytes, int] = tokenizer.get_vocab()
    spelling = _spelling(tokenizer, names)
    to_bytes = spelling or str.encode
    pieces = {token: name if isinstance(name, bytes) else to_bytes(name) for name, token in names.items()}
    special = set(tokenizer.all_special_ids)
    for token, added in tokenizer.added_tokens_decoder.items():
        # Added tokens are stored as plain text, even in a byte-level vocabulary.
        if added.special or spelling is not _sentencepiece:
            pieces[token] = added.content.encode()
        if added.special:
            special.add(token)
    return Vocabulary(pieces, frozenset(special), exact=spelling is not None)


def _byte_level(name: str) -> bytes:
    try:
        return bytes(map(BYTE_OF.__getitem__, name))
    except KeyError:
        return name.encode()


def _sentencepiece(name: str) -> bytes:
    byte = _BYTE_TOKEN.fullmatch(name)
    return bytes.fromhex(byte[1]) if byte else name.replace("▁", " ").encode()


def _spelling(tokenizer: Any, names: dict[str | bytes, int]) -> Callable[[str], bytes] | None:
    decoder = getattr(getattr(tokenizer, "backend_tokenizer", None), "decoder", None)
    steps = {step["type"]: step for step in _steps(json.loads(decoder.__getstate__()))} if decoder else {}
    if "ByteLevel" in steps:
        return _byte_level
    if steps.keys() & {"ByteFallback", "Metaspace"}:
        return _sentencepiece
    if "WordPiece" in steps:
        prefix = steps["WordPiece"]["prefix"]
        return lambda name: (name.removeprefix(prefix) if name.startswith(prefix) else " " + name).encode()
    if "BPEDecoder" in steps:
        return lambda name: name.replace(steps["BPEDecoder"]["suffix"], " ").encode()
    # A tokenizer written in Python has no decoder to ask, but its token for a space tells.
    if "▁" in names:
        return _sentencepiece
    if "Ġ" in names:
        return _byte_level
    return str.encode if b" " in names else None


def _steps(decoder: dict[str, Any]) -> Iterator[dict[str, Any]]:
    yield decoder
    for inner in decoder.get("decoders", []):
        yield from _steps(inner)

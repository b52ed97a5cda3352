"""Tokens whose bytes are exactly a given text.

Encoding alone does not give that: SentencePiece puts a space in front, and Qwen normalises accents.
"""

import re
from typing import Any

from workbench.schema.errors import WorkbenchError
from workbench.text.vocabulary import Vocabulary

# Encoded in front of the text and then dropped, so that it takes SentencePiece's extra space.
_ANCHOR = "\n"


def encode_exact(text: str, tokenizer: Any, vocabulary: Vocabulary) -> list[int]:
    """The tokenizer's own tokens for `text` wherever they are exact, and single bytes elsewhere."""

    def encode(part: str) -> list[int]:
        return list(tokenizer.encode(part, add_special_tokens=False))

    def exactly(part: str) -> list[int]:
        wanted = part.encode()
        if vocabulary.join(tokens := encode(part)) == wanted:
            return tokens
        if vocabulary.join(tokens := encode(_ANCHOR + part)[len(encode(_ANCHOR)) :]) == wanted:
            return tokens
        if len(part) == 1:
            return _from_vocabulary(part, vocabulary)
        return [token for smaller in _split(part, tokenizer) for token in exactly(smaller)]

    # A vocabulary of whole words cannot form every text; its own tokens are the nearest thing.
    has_every_byte = vocabulary.exact and b" " in vocabulary.ids
    return exactly(text) if has_every_byte else encode(text)


def _split(text: str, tokenizer: Any) -> list[str]:
    """Smaller parts, cut where that disturbs the usual tokens least."""
    added = sorted((name for name in tokenizer.get_added_vocab() if name in text), key=len, reverse=True)
    if added:
        parts = [part for part in re.split(f"({'|'.join(map(re.escape, added))})", text) if part]
        if len(parts) > 1:
            return parts
    middle = len(text) // 2
    cut = max(text.rfind(" ", 1, middle + 1), 0) or middle
    return [text[:cut], text[cut:]]


def _from_vocabulary(character: str, vocabulary: Vocabulary) -> list[int]:
    data = character.encode()
    pieces = [data] if data in vocabulary.ids else [bytes([byte]) for byte in data]
    if any(piece not in vocabulary.ids for piece in pieces):
        raise WorkbenchError(
            f"This tokenizer has no tokens for U+{ord(character):04X}, so the model cannot emit it. "
            "Take that character out of the forced text."
        )
    return [vocabulary.ids[piece] for piece in pieces]

"""When the reporter's app would have shown each token. Every streamer costs constant time a token."""

import unicodedata
from collections import deque
from typing import Protocol

from workbench.text.utf8 import is_whole, lenient_decoder

# The blocks that TextStreamer counts as Chinese. Kana, hangul and CJK punctuation are not among them.
_IDEOGRAPHS = (
    (0x3400, 0x4DBF),
    (0x4E00, 0x9FFF),
    (0xF900, 0xFAFF),
    (0x20000, 0x2A6DF),
    (0x2A700, 0x2CEAF),
    (0x2F800, 0x2FA1F),
)


class Streamer(Protocol):
    def put(self, piece: bytes) -> int:
        """Take one token's bytes, and return how many tokens are now wholly on the screen."""

    def end(self) -> int:
        """The same count once the stream is closed."""


class _PerToken:
    """Decodes each token alone, so it shows everything at once, with U+FFFD for parts of characters."""

    def __init__(self) -> None:
        self._taken = 0

    def put(self, piece: bytes) -> int:
        self._taken += 1
        return self._taken

    def end(self) -> int:
        return self._taken


class _Strict:
    """Raises at the first token that is not whole UTF-8, and shows nothing more."""

    def __init__(self) -> None:
        self._shown = 0
        self._raised = False

    def put(self, piece: bytes) -> int:
        self._raised = self._raised or not is_whole(piece)
        if not self._raised:
            self._shown += 1
        return self._shown

    def end(self) -> int:
        return self._shown


class _Incremental:
    """The correct way: shows each character as soon as its last byte arrives."""

    def __init__(self) -> None:
        self._decoder = lenient_decoder()
        self._taken = 0
        self._decoded = 0
        # For each token not yet shown, the number of characters that must be out before it is.
        self._waiting: deque[int] = deque()

    def put(self, piece: bytes) -> int:
        text = self._decoder.decode(piece)
        inside_character = bool(self._decoder.getstate()[0])
        self._taken += 1
        self._decoded += len(text)
        self._waiting.append(self._decoded + inside_character)
        released = self._released(text, inside_character)
        while self._waiting and self._waiting[0] <= released:
            self._waiting.popleft()
        return self._taken - len(self._waiting)

    def end(self) -> int:
        return self._taken

    def _released(self, text: str, inside_character: bool) -> int:
        """The number of characters that are out, now that `text` has been added."""
        return self._decoded


class _Transformers(_Incremental):
    """TextStreamer's rules, applied to the new text alone instead of the whole line."""

    def __init__(self, releases_words: bool) -> None:
        super().__init__()
        self._releases_words = releases_words
        self._out = 0
        self._holds_symbol = False

    def _released(self, text: str, inside_character: bool) -> int:
        self._holds_symbol = self._holds_symbol or _has_symbol(text)
        last = text[-1:] or "\0"
        at_break = last == "\n" or any(low <= ord(last) <= high for low, high in _IDEOGRAPHS)
        only_words = self._releases_words and not self._holds_symbol
        if not inside_character and (at_break or only_words):
            self._out, self._holds_symbol = self._decoded, False
        elif " " in text:
            held = text.rpartition(" ")[2]
            self._out, self._holds_symbol = self._decoded - len(held), _has_symbol(held)
        return self._out


def _has_symbol(text: str) -> bool:
    return any(not character.isspace() and unicodedata.category(character)[0] not in "LMN" for character in text)


def make_streamer(name: str, *, releases_words: bool) -> Streamer:
    """`releases_words` is the rule of newer TextStreamers: letters and digits do not wait for a space."""
    if name == "transformers":
        return _Transformers(releases_words)
    simple: dict[str, type[Streamer]] = {
        "incremental": _Incremental,
        "strict": _Strict,
        "per-token": _PerToken,
    }
    return simple[name]()

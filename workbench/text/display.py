"""Model text and figures, written so that they can be read and can do nothing else."""

import json
import re
import unicodedata

_WHITESPACE = str.maketrans({" ": "·", "\n": "↵", "\t": "⇥"})
_STRAY_BYTES = re.compile("[\udc80-\udcff]+")
# Joiners hold emoji and some scripts together.
_HARMLESS = "\n\t\u200c\u200d"
_QUOTE_LENGTH, _EXCERPT_LENGTH = 48, 120


def escape_controls(text: str) -> str:
    """Escape control and format characters, which could drive a terminal or reorder a line."""
    if text.isprintable():
        return text
    return "".join(_escaped(character) if _acts(character) else character for character in text)


def _acts(character: str) -> bool:
    return character not in _HARMLESS and unicodedata.category(character) in ("Cc", "Cf", "Cs", "Zl", "Zp")


def _escaped(character: str) -> str:
    return character.encode("unicode_escape").decode()


def readable(data: bytes) -> str:
    """Bytes as text, with those that form no character in hex: ` ‹e7›`."""
    text = data.decode(errors="surrogateescape")
    return escape_controls(
        _STRAY_BYTES.sub(lambda stray: f"‹{stray[0].encode(errors='surrogateescape').hex(' ')}›", text)
    )


def visible(data: bytes) -> str:
    """One token, with its whitespace drawn."""
    return readable(data).translate(_WHITESPACE)


def quoted(data: bytes) -> str:
    """A short one-line quotation for a sentence."""
    text = readable(data).replace("\n", "\\n").replace("\t", "\\t")
    return f'"{text[:_QUOTE_LENGTH]}…"' if len(text) > _QUOTE_LENGTH else f'"{text}"'


def quoted_whole(text: str) -> str:
    return escape_controls(json.dumps(text, ensure_ascii=False))


def duration(milliseconds: float) -> str:
    return f"{milliseconds:.0f} ms" if milliseconds < 999.5 else f"{milliseconds / 1000:,.1f} s"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def token_span(span: range) -> str:
    return f"token {span.start}" if len(span) == 1 else f"tokens {span.start}–{span.stop - 1}"


def shortened(text: str, length: int) -> str:
    return text if len(text) <= length else text[: length - 1] + "…"


def one_line(text: str, length: int) -> str:
    return shortened(" ".join(text.split()), length)


def percent(rate: float) -> str:
    """Never rounds a few to none, or nearly all to all."""
    if 0 < rate < 0.001 or 0.999 < rate < 1:
        return "<0.1%" if rate < 0.5 else ">99.9%"
    return f"{rate:.1%}".replace(".0%", "%")


def excerpt(text: str, start: int) -> str:
    """One line from `start` on, or the last that the text can fill."""
    start = max(min(start, len(text) - _EXCERPT_LENGTH), 0)
    shown = escape_controls(text[start : start + _EXCERPT_LENGTH].replace("\n", "↵").replace("\t", "⇥"))
    return f"{'…' if start else ''}{shown}{'…' if start + _EXCERPT_LENGTH < len(text) else ''}"

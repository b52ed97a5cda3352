"""What healthy text repeats: zeros, empty values, table rows, rules and emoji."""

import re
import unicodedata

_PUNCTUATION = "-–—_*#.,:;%/[](){}\"'，、"
_EMPTY_VALUES = re.compile(r"0x[0-9a-f]+|\b(?:none|null|nil|nan|true|false|n/a|tbd)\b|</?t[dhr]>", re.IGNORECASE)
_TABLE_ROW = re.compile(r"\n\|.*\| *\n")
# Other spellings of zeros and padding: `\x00`, `&nbsp;`, `0.0e+00`, `0.0f`.
_ESCAPES = re.compile(
    r"\\(?:x[0-9a-f]{2}|u[0-9a-f]{4}|[0nt])|&nbsp;|0x[0-9a-f]+|\d(?:e[-+]?\d+|[fjl]\b)", re.IGNORECASE
)
_LONGEST_ESCAPE = 8


def is_filler(unit: str) -> bool:
    # The unit may begin inside an escape, so each of its first few rotations is tried.
    shifts = min(len(unit), _LONGEST_ESCAPE) if _ESCAPES.search(unit * 2) else 1
    rotations = (unit[shift:] + unit[:shift] for shift in range(shifts))
    return any(map(_has_no_words, {_ESCAPES.sub("0", rotation) for rotation in rotations}))


def _has_no_words(unit: str) -> bool:
    # Several times over, since the unit may begin inside a number.
    text = _EMPTY_VALUES.sub("0", unit * 3)
    return bool(_TABLE_ROW.search(text)) or (bool(text) and all(map(_is_no_letter, set(text))))


def _is_no_letter(character: str) -> bool:
    category = unicodedata.category(character)
    return character.isspace() or character in _PUNCTUATION or category[0] in "SNM" or category == "Cf"

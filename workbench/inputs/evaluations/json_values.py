"""One JSON value, and what to say when it is not one."""

import json
import re
from typing import Any

# A tab or a line break typed inside a string is taken as meant.
_DECODER = json.JSONDecoder(strict=False)
_MOST_REPAIRS = 8
# Blanks, comments, and the marks that an editor or a chat puts around a file.
_BETWEEN_VALUES = re.compile(r"(?>(?:[\s,\ufeff\x1a]+|(?://|#|```).*)*)")


def next_value(text: str, at: int) -> int:
    gap = _BETWEEN_VALUES.match(text, at)
    return gap.end() if gap else at


def decode_at(text: str, start: int) -> tuple[Any, int]:
    """The value that begins at `start`, and where it ends. A comma before a closing bracket is let through."""
    for _ in range(_MOST_REPAIRS):
        try:
            return _DECODER.raw_decode(text, start)
        except json.JSONDecodeError as error:
            comma = text.rfind(",", start, error.pos + 1)
            if comma < 0 or not re.compile(r",\s*[\]}]").match(text, comma) or text[comma + 1 : error.pos].strip():
                raise
            text = f"{text[:comma]} {text[comma + 1 :]}"
    return _DECODER.raw_decode(text, start)


def ran_out(error: Exception) -> bool:
    """Whether more text could have completed the value."""
    if not isinstance(error, json.JSONDecodeError):
        return False
    # The longest token that can be cut without opening a string is `-Infinity`, or an escaped surrogate pair.
    return error.msg.startswith("Unterminated string") or (error.pos > 0 and len(error.doc) - error.pos <= 12)


def problem_of(error: Exception) -> str:
    if not isinstance(error, json.JSONDecodeError):
        return "it is nested too deeply" if isinstance(error, RecursionError) else "it holds a number that is too long"
    found = error.doc[error.pos : error.pos + 1]
    if found and found in "“”„'":
        return f'not valid JSON: it has {found} where JSON needs a straight double quote (")'
    if error.msg.startswith("Unterminated string") or not error.doc[error.pos : error.pos + 80].strip():
        return "not valid JSON: it breaks off before its end"
    what = error.msg.removesuffix(" at")
    return f"not valid JSON: {what[0].lower()}{what[1:]} at `{error.doc[error.pos : error.pos + 16].splitlines()[0]}`"

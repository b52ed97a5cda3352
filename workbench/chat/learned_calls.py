"""A call format that is not in the table, learned from how a chat template writes stand-in calls."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice
from os.path import commonprefix
from typing import Any

from workbench.chat.call_formats import FORMATS, CallFormat
from workbench.chat.parts import ToolCall
from workbench.chat.tool_calls import DECODE, find_calls, typed_value, types_of

OWN_FORMAT = "the chat template"
# Some templates want an id of nine characters.
_NAME, _ID = "f80417935", "i80417935"
_ARGUMENTS = {"k80417931": "v80417931", "k80417932": 80417942, "k80417933": 80417943}
_SCHEMA = {
    key: {"type": "string" if isinstance(value, str) else "integer", "description": "A value."}
    for key, value in _ARGUMENTS.items()
}
_PARAMETERS = {"type": "object", "properties": _SCHEMA, "required": [*_SCHEMA]}
STAND_IN_TOOL = {"type": "function", "function": {"name": _NAME, "description": "A tool.", "parameters": _PARAMETERS}}
STAND_IN_CALL = {"id": _ID, "type": "function", "function": {"name": _NAME, "arguments": _ARGUMENTS}}

_LONGEST_SAMPLE = 2_000
_MARKER = r"<[^<>\s]{1,60}>|\[/?[A-Z_]{4,30}\]"
_PIECE = re.compile(rf"{_MARKER}|\w+|\s+|.")
_STAND_IN = re.compile(r"[fik]8041793\d")
# A call's number and a value's type differ from one call to the next.
_VARIES = re.compile(r"\d+|string|number|integer|true|false")
_CDATA = re.compile(r"\A<!\[CDATA\[(.*)]]>\Z", re.DOTALL)
_WORD = r"[\w.-]{1,128}"
_CALL = re.compile("".join(f"(?>(.*?){each})" for pair in _ARGUMENTS.items() for each in pair), re.DOTALL)
_SPACE, _MOST_ENDS = r"\s{0,64}+", 256


def sample_of(with_calls: str, with_text: str) -> str | None:
    """What a turn with stand-in calls has in place of another's text, unless a known format writes that."""
    sample = with_calls.removeprefix(start := shared_start(with_calls, with_text))
    sample = sample.removesuffix(shared_end(sample, with_text.removeprefix(start))).strip()
    return sample if _learned(sample) and not find_calls(sample, [STAND_IN_TOOL]) else None


def formats_with(samples: Sequence[str]) -> tuple[CallFormat, ...]:
    """`samples` shows one call, and then two if the template takes them."""
    return (own, *FORMATS) if samples and (own := _learned(*samples[:2])) else FORMATS


@dataclass(frozen=True)
class _Pairs:
    """Arguments that are written one by one. `quotes` go around a string."""

    key: re.Pattern[str]
    after_a_value: re.Pattern[str]
    after_all: re.Pattern[str]
    quotes: tuple[str, str]

    def read(self, text: str, at: int, tool: str, tools: Sequence[Any]) -> tuple[str, int] | None:
        arguments, (opens, closes) = {}, self.quotes
        while key := self.key.match(text, at):
            is_text = not opens and "string" in types_of(key["key"], tool, tools)
            if decoded := None if is_text else self._as_json(text, key.end()):
                arguments[key["key"]], at = decoded
                continue
            ends = islice(self.after_a_value.finditer(text, key.end()), _MOST_ENDS)
            if not (
                end := next((each for each in ends if is_text or self._is_whole(text[key.end() : each.start()])), None)
            ):
                return None
            value, at = _CDATA.sub(r"\1", text[key.end() : end.start()]), end.end()
            is_quoted = opens and value.startswith(opens)
            plain = value.removeprefix(opens).removesuffix(closes)
            arguments[key["key"]] = plain if is_quoted else typed_value(value, key["key"], tool, tools, opens)
        return (json.dumps(arguments, ensure_ascii=False), at) if self.after_all.match(text, at) else None

    def _as_json(self, text: str, at: int) -> tuple[Any, int] | None:
        """Its strings may hold whatever ends a value."""
        with suppress(ValueError, RecursionError):
            value, end = DECODE(text, at)
            return (value, after.end()) if (after := self.after_a_value.match(text, end)) else None
        return None

    def _is_whole(self, value: str) -> bool:
        opens, closes = self.quotes
        if opens and value.startswith(opens):
            return value.removeprefix(opens).endswith(closes)
        return not value.startswith(("{", "[")) or sum(map(value.count, "{[")) == sum(map(value.count, "]}"))


@dataclass(frozen=True)
class _Reader:
    """`pairs` is `None` where the arguments are JSON."""

    pairs: _Pairs | None
    next_call: re.Pattern[str] | None
    closing: re.Pattern[str]

    def __call__(self, found: re.Match[str], tools: Sequence[Any]) -> tuple[list[ToolCall], int]:
        calls, text = [], found.string
        while read := (self.pairs.read if self.pairs else _json_object)(text, found.end(), found["name"], tools):
            calls.append(ToolCall(found["name"], read[0]))
            if not (following := self.next_call and self.next_call.match(text, read[1])):
                return calls, closing.end() if (closing := self.closing.match(text, read[1])) else read[1]
            found = following
        return [], found.end()


def _json_object(text: str, at: int, *_: object) -> tuple[str, int] | None:
    with suppress(ValueError, RecursionError):
        value, end = DECODE(text, at)
        return (text[at:end], end) if isinstance(value, dict) else None
    return None


@lru_cache(maxsize=16)
def _learned(one: str, two: str = "") -> CallFormat | None:
    if max(len(one), len(two)) > _LONGEST_SAMPLE or not (call := _CALL.match(one)) or _NAME not in call[1]:
        return None
    opening, _, head = call[1].rpartition(_NAME)
    tail, second = one[call.end() :], _CALL.match(two, first.end()) if (first := _CALL.match(two)) else None
    between = second[1].rpartition(_NAME)[0] if second and _NAME in second[1] else None
    brace = call[1].rfind("{")
    if brace > len(opening) and (whole := _json_object(one, brace)) and json.loads(whole[0]) == _ARGUMENTS:
        pairs, head, value_end = None, head[: head.rfind("{")], one[call.end() : whole[1]]
    else:
        pairs, head, value_end = _pairs(head, call, tail)
    named = rf"(?P<name>{_WORD}){_loosely(head)}\s*+"
    next_call = None if between is None else re.compile(_loosely(between.removeprefix(value_end)) + named)
    closing = "".join(f"(?:{_loosely(each)})?" for each in _PIECE.findall(tail.removeprefix(value_end)) if each.strip())
    pattern = (_loosely(opening).removeprefix(_SPACE) if opening else r"\A\s*+") + named
    reader, is_bare = _Reader(pairs, next_call, re.compile(closing)), not re.search(_MARKER, one)
    return CallFormat(OWN_FORMAT, pattern, opening, None, None, is_bare=is_bare, reader=reader)


def _pairs(head: str, call: re.Match[str], tail: str) -> tuple[_Pairs, str, str]:
    """Then what is left of `head` before the first pair, and what of `tail` closes the last value."""
    before_text, after_text, before_number, between = (_STAND_IN.sub(_ID, each) for each in call.group(2, 3, 4, 5))
    pair_start = shared_end(head, between)
    value_end = shared_start(tail, _STAND_IN.sub([*_ARGUMENTS][-1], between.removesuffix(pair_start)))
    comma = between.removesuffix(pair_start)[len(value_end) :]
    is_quoted = before_text.startswith(before_number) and after_text.endswith(between)
    quotes = (before_text.removeprefix(before_number), after_text.removesuffix(between)) if is_quoted else ("", "")
    key = rf"(?:{_loosely(comma)})?{_loosely(pair_start)}\s*+(?P<key>{_WORD}){_loosely(before_number)}"
    last = next(iter(_PIECE.findall(tail.removeprefix(value_end).lstrip())), None)
    after_all = _loosely(last) if last else rf"{_SPACE}(?:{_MARKER}|\Z)"
    another = rf"{_loosely(comma + pair_start)}{_SPACE}{_WORD}{_loosely(before_number)}"
    after_a_value = re.compile(f"{_loosely(value_end)}(?={another}|{after_all})")
    return (
        _Pairs(re.compile(key), after_a_value, re.compile(after_all), quotes),
        head.removesuffix(pair_start),
        value_end,
    )


def _loosely(text: str) -> str:
    """A pattern for that text, with any spaces and other values for the stand-ins."""

    def of(piece: str) -> str:
        if _VARIES.fullmatch(piece):
            return r"\w{1,16}+"
        return _STAND_IN.sub(lambda _: r"[\w.-]{1,128}+", re.escape(piece))

    pieces = _PIECE.findall(text)
    return "".join(_SPACE + of(each) for each in pieces if each.strip()) + _SPACE * text[-1:].isspace()


def shared_start(one: str, other: str) -> str:
    """In whole markers and words."""
    return "".join(commonprefix([_PIECE.findall(each) for each in (one, other)]))


def shared_end(one: str, other: str) -> str:
    return "".join(reversed(commonprefix([_PIECE.findall(each)[::-1] for each in (one, other)])))

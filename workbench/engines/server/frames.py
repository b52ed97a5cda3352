"""One frame's JSON, in whichever server's shape, as text and tokens."""

import json
import math
import re
from dataclasses import dataclass, field, replace
from typing import Any

from workbench.chat.openai import first_choice, items, mapping, read_choice
from workbench.chat.parts import ToolCall
from workbench.engines.server.failures import ExchangeError, error_words, from_frame, quotation
from workbench.text import utf8

_MOST_ALTERNATIVES = 20
_BY_ID = re.compile(r"token_id:(\d{1,9})")
_ESCAPED_BYTES = re.compile(r"bytes:((?:\\x[0-9a-f]{2})+)")
_LONE_SURROGATE = re.compile("([\ud800-\udc7f\udd00-\udfff])")


@dataclass(frozen=True)
class Entry:
    """A token as the server describes it. `None` is not given, and a `logprob` of NaN came as `null`."""

    id: int | None = None
    data: bytes | None = None
    logprob: float | None = None
    alternatives: tuple["Entry", ...] = ()


@dataclass(frozen=True)
class Frame:
    text: bytes = b""
    reasoning: bytes = b""
    tool_calls: list[ToolCall] = field(default_factory=list)
    matched_stop: str | None = None
    entries: list[Entry] = field(default_factory=list)
    finish_reason: str | None = None
    prompt_ids: list[int] = field(default_factory=list)
    prompt_tokens: int | None = None
    cached_tokens: int | None = None
    completion_tokens: int | None = None
    is_utf8: bool = True

    @property
    def has_content(self) -> bool:
        return bool(self.text or self.reasoning or self.tool_calls or self.entries)


def parse_json(data: bytes) -> Any:
    """Bytes that are not UTF-8 survive inside strings. Raises `ValueError`."""
    try:
        return json.loads(data.decode(errors="surrogateescape"), strict=False)
    except RecursionError as error:
        raise ValueError("nested too deeply") from error


def read_frame(data: bytes) -> Frame:
    try:
        document = parse_json(data)
    except ValueError:
        document = None
    if not isinstance(document, dict):
        words = quotation(data[:200].decode(errors="replace"))
        raise ExchangeError("malformed", f'The server sent something that is not a JSON object: "{words}"')
    if document.get("error") or document.get("object") == "error" or document.get("detail"):
        words = error_words(document)
        raise from_frame(words)
    choice, usage = first_choice({"choices": None} | document), mapping(document.get("usage"))
    said = read_choice(choice).turn
    text, reasoning = text_bytes(said.text), text_bytes(said.reasoning)
    matched = choice.get("matched_stop") or choice.get("stop_reason")
    return Frame(
        text=text,
        reasoning=reasoning,
        tool_calls=said.tool_calls,
        matched_stop=quotation(matched) if isinstance(matched, str) else None,
        entries=_entries(mapping(choice.get("logprobs")), token_ids(choice.get("token_ids"))),
        finish_reason=quotation(str(choice.get("finish_reason") or "")) or None,
        prompt_ids=token_ids(document.get("prompt_token_ids") or choice.get("prompt_token_ids")),
        prompt_tokens=_count(usage.get("prompt_tokens")),
        cached_tokens=_count(
            mapping(usage.get("prompt_tokens_details")).get("cached_tokens")
            or mapping(document.get("timings")).get("cache_n")
        ),
        completion_tokens=_count(usage.get("completion_tokens")),
        is_utf8=utf8.is_whole(text) and utf8.is_whole(reasoning),
    )


def token_ids(value: Any) -> list[int]:
    return items(value) if all(_count(each) is not None for each in items(value)) else []


def piece_bytes(value: Any) -> bytes | None:
    """A token's bytes, given as a string or as a list of numbers."""
    if isinstance(value, str):
        return text_bytes(value)
    return (
        bytes(value) if isinstance(value, list) and token_ids(value) == value and max(value, default=0) < 256 else None
    )


def _count(value: Any) -> int | None:
    return value if type(value) is int and 0 <= value < 2**53 else None


def text_bytes(value: str) -> bytes:
    parts = _LONE_SURROGATE.split(value)
    # Half of a pair was escaped by the server. The other surrogates stand for bytes on the wire.
    return b"".join(
        part.encode(errors="surrogatepass" if index % 2 else "surrogateescape") for index, part in enumerate(parts)
    )


def _entries(logprobs: dict[str, Any], ids: list[int]) -> list[Entry]:
    entries = [_entry(mapping(each)) for each in items(logprobs.get("content")) or _from_columns(logprobs)]
    if len(entries) == len(ids):
        return [replace(entry, id=token) for entry, token in zip(entries, ids, strict=True)]
    return entries or [Entry(id=token) for token in ids]


def _from_columns(logprobs: dict[str, Any]) -> list[dict[str, Any]]:
    """The plain completions API gives columns, and alternatives by their text."""
    tops = iter(items(logprobs.get("top_logprobs")))
    return [
        {
            "token": token,
            "logprob": value,
            "top_logprobs": [{"token": name, "logprob": each} for name, each in mapping(next(tops, None)).items()],
        }
        for token, value in zip(items(logprobs.get("tokens")), items(logprobs.get("token_logprobs")), strict=False)
    ]


def _entry(given: dict[str, Any], *, nested: bool = False) -> Entry:
    name, token = given.get("token"), _count(given.get("id"))
    data = piece_bytes(given.get("bytes"))
    if isinstance(name, str) and (by_id := _BY_ID.fullmatch(name)):
        token, data = int(by_id[1]), None if data == name.encode() else data
    elif isinstance(name, str) and data is None:
        escaped = _ESCAPED_BYTES.fullmatch(name)
        data = bytes.fromhex(escaped[1].replace("\\x", "")) if escaped else text_bytes(name)
    others = [] if nested else items(given.get("top_logprobs"))[:_MOST_ALTERNATIVES]
    return Entry(token, data, _logprob(given), tuple(_entry(mapping(each), nested=True) for each in others))


def _logprob(given: dict[str, Any]) -> float | None:
    value = given.get("logprob", "absent")
    if value is None or (isinstance(value, str) and value.lower() == "nan"):
        return math.nan
    if type(value) is int:
        return float(max(min(value, 10**9), -(10**9)))
    return value if isinstance(value, float) else None

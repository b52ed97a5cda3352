"""Bare JSON: request bodies and fragments of them, servers' answers, and rows of an evaluation's predictions."""

import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from typing import Any

from workbench.analysis.plain_text import text_to_check
from workbench.chat.openai import first_choice, items, mapping, read_choice
from workbench.chat.opencompass import as_sent
from workbench.inputs.issues.draft import MOST_KEPT, ParseState, QuotedReply, Request
from workbench.inputs.issues.loose_json import LooseJson
from workbench.inputs.issues.paste import Paste
from workbench.inputs.issues.requests import FRAGMENT_KEYS, is_request
from workbench.inputs.issues.turns import is_plain

_START = re.compile(
    r"""^[ \t]*+(?P<comment>#|//)[^\n]*+"""
    r"""|(?P<brace>\{)(?=\s{0,200}+(?:["'“”‘’]\w{1,40}+["'“”‘’]|[a-z_]{1,40}+)[ \t]{0,8}[:=])"""
    r"""|(?<![\\\w])(?=["'“”‘’]\w{1,40}+["'“”‘’][ \t]{0,8}:(?![ \t]*+\n\s*+["'“”‘’]\w++["'“”‘’]:))""",
    re.MULTILINE,
)
_ESCAPED = re.compile(
    r"""(?m)(?:^[ \t]*+|-d ")\{?(?P<members>\\"\w{1,40}\\":[^\n]*+(?>(?:\n[ \t]*+[{\]\\][^\n]*+)*))"""
)
_END_OF_A_STREAM = re.compile(r"data: ?\[DONE\]")
_OWN_API_TEXTS = ("response", "generated_text")


def read_bodies(paste: Paste, draft: ParseState) -> None:
    _read_escaped(paste, draft)
    text, at = paste.rest(), 0
    # Frames of one stream, or turns of one conversation, that follow one another.
    frames: list[QuotedReply] = []
    turns: list[Any] = []
    while start := _START.search(text, at):
        if start["comment"]:
            at = start.end()
            continue
        reader = LooseJson(text, start.end(), paste.effort)
        found = reader.members()
        if not re.fullmatch(r"(?>(?:[\s,]|data:)*)", text[at : start.start()]):
            _close(frames, draft)
            turns = []
        at = max(reader.at, start.start() + 1)
        for value in _objects(found):
            if reply := _reply(value, start.start()):
                frames.append(reply)
                if reply.source != "stream":
                    _close(frames, draft)
            elif error := _error(value):
                draft.reported.setdefault("error", error)
            elif not _request(value, start.start(), bool(start["brace"]) and not reader.broke_off, turns, draft):
                continue
            paste.take(start.start(), at)
    _close(frames, draft)
    for end in islice(_END_OF_A_STREAM.finditer(text), MOST_KEPT):
        paste.take(*end.span())


def _read_escaped(paste: Paste, draft: ParseState) -> None:
    """A body, or part of one, that is still inside a shell's double quotes."""
    for found in islice(_ESCAPED.finditer(paste.rest()), MOST_KEPT):
        value = LooseJson(re.sub(r'\\([\\"])', r"\1", found["members"]), 0, paste.effort).members()
        if _request(value, found.start(), False, [], draft):
            paste.take(*found.span())


def _objects(found: Any) -> Iterator[dict[str, Any]]:
    """The outermost objects that are of use, which a log line or a file of rows may have wrapped."""
    if isinstance(found, dict):
        yield found
        if is_request(found) or _error(found) or _reply(found, 0):
            return
        found = [each for each in found.values() if isinstance(each, dict)]
        yield from (each for inner in found for each in _objects(inner) if is_request(each) or _reply(each, 0))


def _request(value: dict[str, Any], at: int, closed: bool, turns: list[Any], draft: ParseState) -> bool:
    follows = any(each.at < at for each in draft.requests)
    if len(draft.requests) >= MOST_KEPT:
        return is_request(value)
    if _is_a_training_row(value):
        draft.ignored.append("A conversation with no settings: it seems to be a training row, as for `trained_on`.")
    elif is_request(value):
        whole = closed and ("model" in value or not follows)
        draft.requests.append(Request(at, "request body" if whole else "part of a request", value, whole=whole))
    elif follows and value.keys() in ({"role", "content"}, {"content"}):
        if not turns:
            draft.requests.append(Request(at, "part of a request", {"changed_turns": turns}, whole=False))
        turns.append(value)
    elif follows and value and value.keys() <= FRAGMENT_KEYS:
        draft.requests.append(Request(at, "part of a request", value, whole=False))
    else:
        return False
    return True


def _is_a_training_row(value: dict[str, Any]) -> bool:
    turns = items(value.get("messages"))
    is_a_sketch = not is_plain(turns) and len(value) == 1
    ends_in_a_reply = bool(turns) and mapping(turns[-1]).get("role") == "assistant"
    return is_a_sketch or (ends_in_a_reply and not value.keys() & FRAGMENT_KEYS)


def _close(frames: list[QuotedReply], draft: ParseState) -> None:
    text = "".join(each.text for each in frames)
    if not text.strip() and any(each.calls_a_tool for each in frames):
        draft.ignored.append("An answer that only calls a tool: it has no text to check.")
    elif frames and len(draft.replies) < MOST_KEPT:
        cut_off = next((each.cut_off for each in frames if each.cut_off is not None), None)
        draft.replies.append(replace(frames[0], text=text, cut_off=cut_off))
    frames.clear()


def _reply(value: dict[str, Any], at: int) -> QuotedReply | None:
    if "prediction" in value:
        text = value["prediction"]
        text = text[0] if isinstance(text, list) and text else text
        asked = value.get("origin_prompt")
        turns = as_sent(asked if isinstance(asked, list) else [asked] if isinstance(asked, str) else []) or None
        return QuotedReply(at, "prediction", text, turns=turns) if isinstance(text, str) else None
    has_choices = isinstance(value.get("choices"), list)
    is_own_api = isinstance(value.get("message"), dict) or value.get("role") == "assistant"
    if not (has_choices or is_own_api or any(isinstance(value.get(name), str) for name in _OWN_API_TEXTS)):
        return None
    choice = read_choice(first_choice(value))
    text = choice.turn.text if choice.is_delta else text_to_check(choice.turn) or ""
    streamed = choice.is_delta or value.get("choices") == [] or value.get("done") is False
    streamed = (
        streamed
        or (value.get("done") and not text)
        or (value.get("object") == "text_completion" and not value.get("usage"))
    )
    source = "stream" if streamed else "server's answer"
    return QuotedReply(
        at, source, text, choice.cut_off, None, bool(choice.turn.tool_calls), bool(choice.turn.reasoning)
    )


def _error(value: dict[str, Any]) -> str | None:
    error = value if value.get("object") == "error" else value.get("error")
    message = error.get("message") if isinstance(error, dict) else error
    return message if isinstance(message, str) else None

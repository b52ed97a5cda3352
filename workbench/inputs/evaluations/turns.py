"""Prompts and replies inside the shapes that chat tools wrap them in."""

import json
from typing import Any

from workbench.analysis.asked import said_to_the_model
from workbench.analysis.plain_text import text_to_check
from workbench.chat.openai import TEXT_KEYS, mapping, read_choice, read_turn
from workbench.inputs.evaluations.rows import RowReply, UnreadableRowError

_TEXT_KEYS = ("content", "prompt", "value", "text")
_AROUND_A_REPLY = ("body", "choices", "turns", "output", "prediction")
_OF_A_MESSAGE = {"message", "delta", "content", "text", "generated_text", "response", "tool_calls"}


def is_chat(value: Any) -> bool:
    first = value[0] if isinstance(value, list) and value else None
    return isinstance(first, dict) and ("role" in first or "from" in first)


def as_prompt(value: Any) -> Any:
    """A text, a list of turns, or `None`. A table holds turns as JSON in a cell, and a request has them inside."""
    if isinstance(value, str):
        try:
            turns = json.loads(value) if value.startswith("[") and value.endswith("]") else None
        except (ValueError, RecursionError):
            return value
        return turns if is_chat(turns) else value
    if isinstance(value, dict):
        return as_prompt(next((value[key] for key in ("body", "messages", *_TEXT_KEYS) if key in value), None))
    if isinstance(value, list) and len(value) == 1 and not isinstance(value[0], dict):
        return as_prompt(value[0])
    if isinstance(value, list):
        return value if value and all(isinstance(turn, dict | str) for turn in value) else None
    return None if value is None else str(value)


def prompt_length(prompt: Any, turns_before: int | None = None) -> int | None:
    if isinstance(prompt, list):
        return sum(len(read_turn(turn).text) for turn in prompt[:turns_before])
    return None if prompt is None else len(prompt)


def prompt_text(prompt: Any, turns_before: int | None = None) -> str | None:
    return said_to_the_model(prompt[:turns_before]) if isinstance(prompt, list) else prompt


def replies_in(value: Any, prompt: Any, cut_off: bool | None = None) -> list[RowReply]:
    """Every reply in a text, a list of samples, a message or a server's whole response."""
    if isinstance(value, str):
        return [RowReply(value, cut_off, prompt)]
    if isinstance(value, list):
        if is_chat(value) and any(read_turn(turn).role != "assistant" for turn in value):
            return assistant_turns(value, cut_off)
        if value and all(isinstance(part, dict) and "type" in part for part in value):
            return replies_in({"content": value}, prompt, cut_off) if any("text" in part for part in value) else []
        return [reply for each in value for reply in replies_in(each, prompt, cut_off)]
    if isinstance(value, dict):
        choice = read_choice(value)
        cut_off = cut_off if choice.cut_off is None else choice.cut_off
        if key := next((key for key in _AROUND_A_REPLY if key in value), None):
            return replies_in(value[key], prompt, cut_off)
        if not value.keys() & _OF_A_MESSAGE:
            raise UnreadableRowError("its reply is an object with no text in it")
        _refuse_unknown_content(value.get("message", value))
        return [] if (text := text_to_check(choice.turn)) is None else [RowReply(text, cut_off, prompt)]
    if value is None or value != value:
        raise UnreadableRowError(f"its reply is {'null' if value is None else 'NaN'}, so none was recorded")
    return [RowReply(str(value), cut_off, prompt)]


def assistant_turns(turns: list[Any], cut_off: bool | None) -> list[RowReply]:
    """`cut_off` is about the last turn."""
    for turn in turns:
        _refuse_unknown_content(turn)
    return [
        RowReply(text, cut_off if index == len(turns) - 1 else None, turns, index)
        for index, turn in enumerate(map(read_turn, turns))
        if turn.role == "assistant" and (text := text_to_check(turn)) is not None
    ]


def _refuse_unknown_content(turn: Any) -> None:
    """It would pass for an empty reply."""
    content = mapping(mapping(turn).get("content"))
    if content and not content.keys() & {*TEXT_KEYS, "type"} and read_turn(turn).role == "assistant":
        raise UnreadableRowError(
            f"its reply is an object with no field such as `text`, only `{str(next(iter(content)))[:40]}`"
        )

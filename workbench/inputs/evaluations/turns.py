"""Prompts and replies inside the shapes that chat tools wrap them in."""

import json
from typing import Any

from workbench.analysis.plain_text import broken_reasoning
from workbench.inputs.evaluations.rows import RowReply, UnreadableRowError

_ROLES = {"human": "user", "bot": "assistant", "gpt": "assistant", "model": "assistant", "ai": "assistant"}
_TEXT_KEYS = ("content", "prompt", "value", "text")
_INSIDE_A_REPLY = ("body", "choices", "message", "content", "text", "generated_text", "output", "prediction")
_CUT_OFF = {"length": True, "max_tokens": True, "stop": False, "eos": False, "eos_token": False, "end_turn": False}


def cut_off_by(finish: Any) -> bool | None:
    return _CUT_OFF.get(finish.strip().lower()) if isinstance(finish, str) else None


def role_of(turn: Any) -> str:
    role = str(turn.get("role") or turn.get("from") or "user").strip().lower() if isinstance(turn, dict) else "user"
    return _ROLES.get(role, role)


def text_of(turn: Any) -> str:
    """A turn's text. Content may be a list of parts, of which only text is kept."""
    if isinstance(turn, dict):
        turn = next((turn[key] for key in _TEXT_KEYS if turn.get(key) is not None), None)
    if isinstance(turn, list):
        return "".join(map(text_of, turn))
    return turn if isinstance(turn, str) else "" if turn is None or isinstance(turn, dict) else str(turn)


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
        return sum(len(text_of(turn)) for turn in prompt[:turns_before])
    return None if prompt is None else len(prompt)


def replies_in(value: Any, prompt: Any, cut_off: bool | None = None) -> list[RowReply]:
    """Every reply in a text, a list of samples, a message or a server's whole response."""
    if isinstance(value, str):
        return [RowReply(value, cut_off, prompt)]
    if isinstance(value, list):
        if is_chat(value) and any(role_of(turn) != "assistant" for turn in value):
            return assistant_turns(value, cut_off)
        if value and all(isinstance(part, dict) and "type" in part for part in value):
            return [RowReply(text_of(value), cut_off, prompt)] if any("text" in part for part in value) else []
        return [reply for each in value for reply in replies_in(each, prompt, cut_off)]
    if isinstance(value, dict):
        finish = cut_off_by(value.get("finish_reason") or value.get("stop_reason"))
        if value.get("tool_calls") and not value.get("content"):
            return []
        if "content" in value and not value["content"] and (thoughts := broken_reasoning(value)):
            return [RowReply(thoughts, cut_off, prompt)]
        for key in _INSIDE_A_REPLY:
            if key in value:
                inner = "" if key == "content" and value[key] is None else value[key]
                return replies_in(inner, prompt, cut_off if finish is None else finish)
        raise UnreadableRowError("its reply is an object with no text in it")
    if value is None or value != value:
        raise UnreadableRowError(f"its reply is {'null' if value is None else 'NaN'}, so none was recorded")
    return [RowReply(str(value), cut_off, prompt)]


def assistant_turns(turns: list[Any], cut_off: bool | None) -> list[RowReply]:
    """`cut_off` is about the last turn. A turn that only calls a tool is not empty."""
    return [
        RowReply(text_of(turn), cut_off if index == len(turns) - 1 else None, turns, index)
        for index, turn in enumerate(turns)
        if role_of(turn) == "assistant" and (text_of(turn) or not (turn.get("tool_calls") or turn.get("function_call")))
    ]

"""A list of chat messages as a case's `system`, `prompt` or `messages`."""

from typing import Any

from workbench.chat.openai import read_turn
from workbench.chat.parts import Text
from workbench.inputs.issues.draft import LaneDraft

# A data URL this short was cut by whoever pasted it.
_ELIDED = 100
TALK = ("system", "prompt", "messages")


def is_plain(value: Any, depth: int = 0) -> bool:
    """Whether a value is data throughout, with no variable or call in it."""
    if isinstance(value, dict | list):
        inner = value.values() if isinstance(value, dict) else value
        return depth < 12 and all(is_plain(each, depth + 1) for each in inner)
    return value is None or isinstance(value, str | int | float)


def set_turns(setup: LaneDraft, given: Any) -> None:
    turns = [_turn(each, setup) for each in given if isinstance(each, dict)] if isinstance(given, list) else []
    if turns and turns[0].get("role") in ("system", "developer"):
        if isinstance(system := turns.pop(0).get("content"), str):
            setup.settings["system"] = system
        else:
            setup.ignore(["the system prompt"], "the report does not give its value")
    if not all(is_plain(turn) for turn in turns):
        setup.ignore(["messages"], "the report does not give their text")
    elif len(turns) == 1 and turns[0].keys() == {"role", "content"} and turns[0]["role"] == "user":
        setup.settings["prompt"] = turns[0]["content"]
    elif turns:
        setup.settings["messages"] = turns


def _turn(turn: dict[str, Any], setup: LaneDraft) -> dict[str, Any]:
    if not isinstance(turn.get("content"), list):
        return turn
    read = read_turn(turn | {"role": "user"})
    if not read.images:
        return turn | {"content": "\n".join(part.text for part in read.parts if isinstance(part, Text))}
    if not all(image.url.startswith("data:") and len(image.url) > _ELIDED for image in read.images):
        setup.assumed["messages"] = "its image is the reporter's file or address, so put a copy in its place"
    return turn

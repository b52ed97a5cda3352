"""A list of chat messages as a case's `system`, `prompt` or `messages`."""

from typing import Any

from workbench.chat.openai import read_turn
from workbench.chat.parts import Text
from workbench.inputs.issues.draft import NO_VALUE, LaneDraft
from workbench.inputs.issues.python_values import is_plain

TALK = ("system", "prompt", "messages")


def set_turns(setup: LaneDraft, given: Any) -> None:
    turns = [_turn(each, setup) for each in given if isinstance(each, dict)] if isinstance(given, list) else []
    if turns and turns[0].get("role") in ("system", "developer"):
        if isinstance(system := turns.pop(0).get("content"), str):
            setup.settings["system"] = system
        else:
            setup.ignore(["the system prompt"], NO_VALUE)
    if not turns or not is_plain(turns):
        setup.ignore(["messages"], "the report does not give their text")
    elif len(turns) == 1 and turns[0].keys() == {"role", "content"} and turns[0]["role"] == "user":
        setup.settings["prompt"] = turns[0]["content"]
    else:
        setup.settings["messages"] = turns


def _turn(turn: dict[str, Any], setup: LaneDraft) -> dict[str, Any]:
    if not isinstance(turn.get("content"), list):
        return turn
    read = read_turn(turn | {"role": "user"})
    if not read.images:
        return turn | {"content": "\n".join(part.text for part in read.parts if isinstance(part, Text))}
    setup.assumed["messages"] = "if its image is the reporter's file or address, put a copy in its place"
    return turn

"""OpenCompass's turns, as the harness sends them to a model."""

from itertools import groupby
from typing import Any

from workbench.chat.openai import read_turn


def as_sent(turns: list[Any], keeps_system: bool = False) -> list[dict[str, str]]:
    """It drops empty turns, and joins neighbours of one role. Unless a config gives SYSTEM a role, it is the user's."""
    as_user = None if keeps_system else "system"
    spoken = (turn for turn in map(read_turn, turns) if turn.text)
    return [
        {"role": role, "content": "\n".join(turn.text for turn in group)}
        for role, group in groupby(spoken, key=lambda turn: "user" if turn.role == as_user else turn.role)
    ]

"""OpenCompass's turns, as the harness sends them to a model."""

from itertools import groupby
from typing import Any

from workbench.chat.openai import read_turn


def as_sent(turns: list[Any]) -> list[dict[str, str]]:
    """It drops empty turns, and joins neighbours of one role. A logged SYSTEM turn went as a system prompt."""
    spoken = (turn for turn in map(read_turn, turns) if turn.text)
    return [
        {"role": role, "content": "\n".join(turn.text for turn in group)}
        for role, group in groupby(spoken, key=lambda turn: turn.role)
    ]

"""A lane's conversation, before any template."""

from typing import Any

from workbench.schema.settings import Settings

TurnJson = dict[str, Any]


def conversation(settings: Settings) -> list[TurnJson]:
    turns = [message.model_dump() for message in settings.messages or []] or [user_turn(settings.prompt or "")]
    return with_system(turns, settings.system)


def conversations(settings: Settings) -> list[list[TurnJson]]:
    """The lane's own, and then the others in its batch."""
    others = (with_system([user_turn(other)], settings.system) for other in settings.batch_with or [])
    return [conversation(settings), *others]


def user_turn(text: str) -> TurnJson:
    return {"role": "user", "content": text}


def with_system(turns: list[TurnJson], system: str | None) -> list[TurnJson]:
    if system is None:
        return turns
    return [{"role": "system", "content": system}, *(turns[1:] if turns[0]["role"] == "system" else turns)]


def raw_text(turns: list[TurnJson]) -> str:
    """Without a template nothing marks the turns, so a blank line separates them."""
    return "\n\n".join(turn["content"] for turn in turns if turn["content"])

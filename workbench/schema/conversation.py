"""A lane's conversation, before any template."""

from typing import Any

from workbench.schema.case import Settings

Turn = dict[str, Any]


def conversation(settings: Settings) -> list[Turn]:
    turns = [message.model_dump() for message in settings.messages or []] or [user_turn(settings.prompt or "")]
    return with_system(turns, settings.system)


def user_turn(text: str) -> Turn:
    return {"role": "user", "content": text}


def with_system(turns: list[Turn], system: str | None) -> list[Turn]:
    if system is None:
        return turns
    return [{"role": "system", "content": system}, *(turns[1:] if turns[0]["role"] == "system" else turns)]


def raw_text(turns: list[Turn]) -> str:
    """Without a template nothing marks the turns, so a blank line parts them."""
    return "\n\n".join(turn["content"] for turn in turns if turn["content"])

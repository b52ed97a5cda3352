"""How a script comes by a lane's prompt, and by the others in its batch."""

from dataclasses import dataclass
from typing import Any, Literal

from workbench.chat.named_templates import NamedTemplate, named_template
from workbench.export.script.literals import Name
from workbench.schema.case import Settings
from workbench.schema.errors import WorkbenchError
from workbench.schema.trace import LaneTrace

Turns = list[dict[str, Any]]


@dataclass(frozen=True)
class Prompts:
    """`rows` are conversations for `chat`, lists of text and special tokens for `pieces`, and otherwise texts."""

    form: Literal["chat", "raw", "pieces", "rendered"]
    rows: list[Any]
    jinja: str | None = None


def conversations(settings: Settings) -> list[Turns]:
    own = [message.model_dump() for message in settings.messages or []] or [_turn("user", settings.prompt or "")]
    every = [own, *([_turn("user", other)] for other in settings.batch_with or [])]
    if settings.system is None:
        return every
    return [[_turn("system", settings.system), *turns[turns[0]["role"] == "system" :]] for turns in every]


def prompts(lane: LaneTrace, settings: Settings) -> Prompts:
    every = conversations(settings)
    if settings.template == "raw":
        return Prompts("raw", ["\n\n".join(filter(None, (turn["content"] for turn in turns))) for turns in every])
    if named := named_template(settings.template):
        return Prompts("pieces", [_pieces(named, turns) for turns in every])
    # A stranger's Jinja is rendered only where the trace does not hold its result.
    if settings.template and lane.prompt_bytes and len(every) == 1:
        return Prompts("rendered", [bytes.fromhex("".join(lane.prompt_bytes)).decode(errors="replace")])
    return Prompts("chat", every, settings.template)


def _turn(role: str, content: str) -> dict[str, Any]:
    return {"role": role, "content": content}


def _pieces(named: NamedTemplate, turns: Turns) -> list[str | Name]:
    try:
        return [piece if isinstance(piece, str) else Name(piece.name) for piece in named.pieces(turns)]
    except (ValueError, TypeError) as error:
        raise WorkbenchError(
            "The lane's named template has no form for its conversation, so there is no prompt for a script to give. "
            "Use --format markdown."
        ) from error

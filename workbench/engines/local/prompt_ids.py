"""A lane's prompt as token ids, alone or in a padded batch."""

from dataclasses import dataclass
from typing import Any

from workbench.chat.named_templates import Piece, named_template
from workbench.checkpoints.failures import summary
from workbench.checkpoints.jinja import apply_template
from workbench.schema.conversation import conversations, raw_text
from workbench.schema.errors import WorkbenchError
from workbench.schema.settings import Settings


class PromptError(WorkbenchError):
    """The template failed. That is a result about the model, not a refusal of the case."""


@dataclass(frozen=True)
class Batch:
    """The lane is the first row."""

    prompt_ids: list[int]
    rows: list[list[int]]
    mask: list[list[int]]


def template_in_effect(settings: Settings, tokenizer: Any) -> str | None:
    """`None` is the tokenizer's own."""
    return settings.template or (None if tokenizer.chat_template else "raw")


def render(turns: list[dict[str, Any]], settings: Settings, tokenizer: Any, *, ask: bool = True) -> str:
    """With `ask`, the text ends where the model's reply begins."""
    template = template_in_effect(settings, tokenizer)
    if template == "raw":
        return raw_text(turns)
    try:
        if named := named_template(template):
            pieces = named.pieces(turns)
            return "".join(each if isinstance(each, str) else getattr(tokenizer, each.value) or "" for each in pieces)
        return apply_template(tokenizer, turns, template, ask=ask)
    except Exception as error:
        raise PromptError(summary(error)) from error


def build_batch(settings: Settings, tokenizer: Any, prompt_ids: list[int] | None = None) -> Batch:
    first, *others = conversations(settings)
    own = prompt_ids or _encode(first, settings, tokenizer)
    prompts = [own, *(_encode(turns, settings, tokenizer) for turns in others)]
    if len(prompts) == 1:
        return Batch(prompts[0], prompts, [[1] * len(prompts[0])])
    pad = next((token for token in (tokenizer.pad_token_id, tokenizer.eos_token_id) if token is not None), None)
    if pad is None:
        raise WorkbenchError("The tokenizer has no padding or end token to pad with. Remove `batch_with`.")
    width = max(map(len, prompts))

    def padded(row: list[int], filler: int) -> list[int]:
        padding = [filler] * (width - len(row))
        return row + padding if settings.padding_side == "right" else padding + row

    return Batch(prompts[0], [padded(row, pad) for row in prompts], [padded([1] * len(row), 0) for row in prompts])


def _encode(turns: list[dict[str, Any]], settings: Settings, tokenizer: Any) -> list[int]:
    text = render(turns, settings, tokenizer)
    if named := named_template(settings.template):
        ids = [token for piece in named.pieces(turns) for token in _piece_ids(piece, tokenizer)]
    else:
        # A template writes its own special tokens.
        ids = list(tokenizer.encode(text, add_special_tokens=template_in_effect(settings, tokenizer) == "raw"))
    if not ids:
        raise PromptError("The prompt came out as no tokens at all")
    return ids


def _piece_ids(piece: Piece, tokenizer: Any) -> list[int]:
    if isinstance(piece, str):
        return list(tokenizer.encode(piece, add_special_tokens=False))
    token = getattr(tokenizer, f"{piece.value}_id")
    return [] if token is None else [token]

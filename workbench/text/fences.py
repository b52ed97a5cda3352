"""Markdown's code fences."""

from markdown_it import MarkdownIt
from markdown_it.token import Token


def fences_in(text: str) -> list[Token]:
    """Each has its `content`, its language in `info`, and its lines, markers included, in `map`."""
    return [
        token for token in MarkdownIt("zero").enable("fence").disable("inline").parse(text) if token.type == "fence"
    ]


def unfenced(text: str) -> str:
    """What was copied from a comment may bring its fence along."""
    return fences[0].content if text.lstrip().startswith(("```", "~~~")) and (fences := fences_in(text)) else text

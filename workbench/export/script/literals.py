"""Values as Python source."""

from dataclasses import dataclass
from pprint import pformat
from textwrap import indent

_WIDTH = 104


@dataclass(frozen=True)
class Name:
    """One of the script's own variables, inside a value."""

    name: str

    def __repr__(self) -> str:
        return self.name


def literal(value: object) -> str:
    """`repr` escapes every character that could end a string, hide, or reorder a line."""
    text = pformat(value, width=_WIDTH, compact=True, sort_dicts=False)
    if "\n" not in text or not isinstance(value, list | dict):
        return text
    return f"{text[0]}\n{indent(' ' + text[1:-1], '   ')},\n{text[-1]}"


def keywords(arguments: dict[str, object]) -> str:
    """The names are ours; only the values come from a trace."""
    return ", ".join(f"{name}={value!r}" for name, value in arguments.items())

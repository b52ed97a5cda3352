"""Which of a table's first lines names its columns."""

from typing import Any, NamedTuple

from workbench.inputs.evaluations.columns import names_a_prompt, names_a_reply, plain_name
from workbench.inputs.evaluations.rows import Columns

# Room for a title and export details above the header.
HEADER_LINES = 30


class Header(NamedTuple):
    line: int
    names: list[str]
    dialect: dict[str, Any]


def best_header(found: list[Header], given: Columns) -> Header:
    """The first line that names both columns; failing that, one that names the reply, or else the widest."""
    best = max(found, key=lambda header: (fit(header.names, given), -header.line, len(header.names)))
    if fit(best.names, given):
        return best
    first_table_line = next((header.line for header in found if sum(map(bool, header.names)) > 1), found[0].line)
    return max((header for header in found if header.line == first_table_line), key=lambda header: len(header.names))


def fit(names: list[str], given: Columns) -> int:
    plain = set(map(plain_name, names))
    reply = plain_name(given.reply) in plain if given.reply else any(map(names_a_reply, names))
    prompt = plain_name(given.prompt) in plain if given.prompt else any(map(names_a_prompt, names))
    # Alone on its line, "March predictions" is more likely a title.
    like_a_title = sum(map(bool, names)) == 1 and " " in names[0]
    return (1 if like_a_title else 2) * reply + prompt


def distinct(names: list[str]) -> list[str]:
    """A name that is used twice gets its column's number, so that either can be asked for."""
    return [f"{name}#{number}" if names.count(name) > 1 else name for number, name in enumerate(names, start=1)]

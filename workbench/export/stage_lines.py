"""A comparison with a reference as rows of text, for the terminal, the comment and the viewer."""

from typing import NamedTuple

from workbench.schema.reference import Against
from workbench.text.display import escape_controls

_VERDICTS = {True: "matters", False: "harmless", None: "not tested"}


class StageRow(NamedTuple):
    """A stage that differs has a row for each difference."""

    stage: str
    state: str
    text: str
    good: str = ""
    bad: str = ""


def stage_rows(against: Against) -> list[StageRow]:
    rows = []
    for stage in against.stages:
        own = [each for each in against.differences if each.stage == stage.name]
        rows += [
            StageRow(
                stage.name,
                _VERDICTS[each.matters],
                f"{each.what} {each.proof}".strip(),
                *map(_shown, (each.good, each.bad)),
            )
            for each in own
        ] or [StageRow(stage.name, stage.state, stage.note)]
    return [row._replace(text=escape_controls(row.text)) for row in rows]


def _shown(text: str) -> str:
    return escape_controls(text).replace("\n", "↵")

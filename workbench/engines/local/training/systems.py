"""Rows whose system prompts differ have a part of their question there, such as a task or a list of tools."""

from dataclasses import replace
from os.path import commonprefix

from workbench.schema.training import TrainingRow, TrainingRows

# In characters. A shorter start is shared by chance.
_SHARED_START = 40
_MANY = 3


def systems_of(given: TrainingRows) -> list[str]:
    return [*dict.fromkeys(row.system for row in (*given.rows, *given.further) if row.system)]


def under_their_own_systems(given: TrainingRows, system: str | None) -> TrainingRows:
    """Each row keeps its own in every format, unless the lane's lacks what all of theirs have."""
    if len(systems := systems_of(given)) < 2:
        return given
    shared = commonprefix(systems)[:_SHARED_START]
    is_alike = (system or "").startswith(shared) if len(shared) == _SHARED_START else len(systems) >= _MANY
    return replace(given, rows=tuple(map(_with_its_own, given.rows))) if is_alike or system in systems else given


def _with_its_own(row: TrainingRow) -> TrainingRow:
    if not row.system:
        return row
    last, untrained = (each and _with_its_own(each) for each in (row.last, row.untrained))
    history = {"role": "system", "content": row.system}, *row.history
    return replace(row, system=None, history=history, last=last, untrained=untrained)

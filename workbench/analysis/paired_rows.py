"""The same prompts in two lanes or files: what broke, what was fixed, and whether that is beyond chance."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from workbench.analysis.chance import uneven_by_chance
from workbench.text.display import counted

_TELLING_P, _LISTED_ROWS = 0.05, 8


class Outcome(NamedTuple):
    """`failing` is the share of the row's replies that fail."""

    row: int
    failing: float


@dataclass(frozen=True)
class PairedRows:
    """A row's repeats are not independent of each other, so the row counts once."""

    name: str
    reference: str
    rows: int
    broke: list[int]
    fixed: list[int]
    fail_in_both: int
    p: float

    @property
    def sentence(self) -> str:
        counts = f"{_some(self.broke, 'broke')}, {_some(self.fixed, 'fixed')}, {self.fail_in_both:,} fail in both"
        figure = "p < 0.001" if self.p < 0.001 else f"p = {self.p:.2g}"
        if not (self.broke or self.fixed):
            meaning = ""
        elif self.p < _TELLING_P:
            meaning = f" It is {'worse' if len(self.broke) > len(self.fixed) else 'better'} beyond chance ({figure})."
        else:
            meaning = f" The change in rate could be chance ({figure})."
        return f'"{self.name}" against "{self.reference}", on {counted(self.rows, "prompt")}: {counts}.{meaning}'


def paired(
    name: str, own: Mapping[Hashable, Outcome], reference: str, theirs: Mapping[Hashable, Outcome]
) -> PairedRows:
    both = [(own[key], theirs[key]) for key in own if key in theirs]
    broke = sorted(one.row for one, other in both if one.failing > other.failing)
    fixed = sorted(one.row for one, other in both if one.failing < other.failing)
    alike = sum(one.failing == other.failing > 0 for one, other in both)
    return PairedRows(name, reference, len(both), broke, fixed, alike, uneven_by_chance(len(broke), len(fixed)))


def _some(rows: list[int], what: str) -> str:
    listed = ", ".join(map(str, rows[:_LISTED_ROWS])) + (", …" if rows[_LISTED_ROWS:] else "")
    return f"{len(rows):,} {what}" + (f" ({'rows' if rows[1:] else 'row'} {listed})" if rows else "")

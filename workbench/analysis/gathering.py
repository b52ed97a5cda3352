"""Where faults gather among many rows. A table of rows has the columns `row`, `prompt_length` and `faulty`."""

from typing import Any

import numpy as np
import pandas as pd

from workbench.text.display import percent

BANDS, FEWEST_IN_A_BAND = 10, 5
# The G statistic that the best of all splits must reach. In seeded tests, chance alone stays under it.
CLEAR_SPLIT = 30
# In a large file a slight difference is certain, and still not worth a sentence.
CLEAR_RATIO = 2


def by_prompt_length(rows: pd.DataFrame) -> pd.DataFrame:
    """Bands of about equally many rows, from the shortest prompts to the longest, in characters."""
    return _by_rank(rows.dropna(subset="prompt_length"), "prompt_length")


def by_position(rows: pd.DataFrame) -> pd.DataFrame:
    return _by_rank(rows, "row")


def _by_rank(rows: pd.DataFrame, column: str) -> pd.DataFrame:
    # Equal values share a rank, and so a band.
    below = rows[column].rank(method="min") - 1
    return banded(rows, rows[column], below * band_count(rows) // max(len(rows), 1))


def band_count(rows: pd.DataFrame) -> int:
    return max(2, min(BANDS, len(rows) // FEWEST_IN_A_BAND))


def banded(rows: pd.DataFrame, values: "pd.Series[Any]", band: "pd.Series[Any]") -> pd.DataFrame:
    ends, faulty = values.groupby(band), rows["faulty"].groupby(band)
    table = pd.DataFrame({"from": ends.min(), "to": ends.max(), "rows": faulty.size(), "faulty": faulty.sum()})
    return table.astype("int64").assign(rate=table["faulty"] / table["rows"]).reset_index(drop=True)


def length_pattern(rows: pd.DataFrame, where: str = "") -> list[str]:
    """A sentence, if the faults clearly gather. It gives counts, not causes."""
    if not (split := _clearest_split(rows, "prompt_length")):
        return []
    edge, below, above = split
    return [f"With prompts under {edge:,} characters{where}, {below} are faulty. With the rest, {above}."]


def position_pattern(rows: pd.DataFrame, where: str = "") -> list[str]:
    if not (split := _clearest_split(rows, "row")):
        return []
    edge, below, above = split
    return [f"Before row {edge}{where}, {below} are faulty. From there on, {above}."]


def _clearest_split(rows: pd.DataFrame, column: str) -> tuple[int, str, str] | None:
    groups = rows.groupby(column)["faulty"].agg(["size", "sum"])
    if len(groups) < 2:
        return None
    sizes, faults = groups["size"].to_numpy().cumsum(), groups["sum"].to_numpy().cumsum()
    below, above = (faults[:-1], sizes[:-1]), (faults[-1] - faults[:-1], sizes[-1] - sizes[:-1])
    gain = 2 * (_log_likelihood(*below) + _log_likelihood(*above) - _log_likelihood(faults[-1], sizes[-1]))
    best = int(gain.argmax())
    sides = [(int(faulty[best]), int(size[best])) for faulty, size in (below, above)]
    low, high = sorted(faulty / size for faulty, size in sides)
    if gain[best] < CLEAR_SPLIT or high < CLEAR_RATIO * low:
        return None
    first, second = (f"{faulty:,} of {size:,} rows ({percent(faulty / size)})" for faulty, size in sides)
    return int(groups.index[best + 1]), first, second


def _log_likelihood(faulty: Any, size: Any) -> Any:
    return sum(part * np.log(np.maximum(part, 1) / size) for part in (faulty, size - faulty))

"""How often rows are faulty: by fault, by prompt length and by position in the file."""

from typing import Any

import numpy as np
import pandas as pd

from workbench.inputs.evaluations.faults import Fault
from workbench.inputs.evaluations.result import Scan

BANDS, FEWEST_IN_A_BAND = 10, 5
# The G statistic that the best of all splits must reach. In seeded tests, chance alone stays under it.
CLEAR_SPLIT = 30
# In a large file a slight difference is certain, and still not worth a sentence.
CLEAR_RATIO = 2


def fault_table(scan: Scan) -> pd.DataFrame:
    table = pd.DataFrame(scan.faults, columns=list(Fault._fields))
    return table.astype({"sample": "Int64", "prompt_length": "Int64"})


def counts(scan: Scan) -> pd.DataFrame:
    """Rows with each fault, the commonest first. `severity` is the most severe that it had."""
    faults = pd.DataFrame([fault[:5] for fault in scan.faults], columns=list(Fault._fields[:5]))
    rows = faults.drop_duplicates(["code", "file", "row"]).groupby("code").size()
    errors = faults.loc[faults["severity"] == "error", "code"].unique()
    table = pd.DataFrame({"severity": np.where(rows.index.isin(errors), "error", "warning"), "rows": rows})
    return table.assign(rate=rows / len(scan.rows)).sort_values("rows", ascending=False, kind="stable").reset_index()


def by_prompt_length(scan: Scan) -> pd.DataFrame:
    """Bands of about equally many rows, from the shortest prompts to the longest, in characters."""
    rows = scan.rows.dropna(subset="prompt_length")
    # Equal lengths share a rank, and so a band.
    below = rows["prompt_length"].rank(method="min") - 1
    return _banded(rows, rows["prompt_length"], below * _bands(rows) // max(len(rows), 1))


def by_position(scan: Scan) -> pd.DataFrame:
    """Bands of rows. With several files, their ends are percentages of the way through each file."""
    own = scan.rows.groupby("file")["row"]
    before, size, bands = own.rank(method="first") - 1, own.transform("size"), _bands(scan.rows)
    band = before * bands // size
    if len(scan.files) == 1:
        return _banded(scan.rows, scan.rows["row"], band)
    table = _banded(scan.rows, band, band)
    return table.assign(**{"from": table["from"] * 100 // bands, "to": (table["to"] + 1) * 100 // bands})


def _bands(rows: pd.DataFrame) -> int:
    return max(2, min(BANDS, len(rows) // FEWEST_IN_A_BAND))


def _banded(rows: pd.DataFrame, values: "pd.Series[Any]", band: "pd.Series[Any]") -> pd.DataFrame:
    ends, faulty = values.groupby(band), rows["faulty"].groupby(band)
    table = pd.DataFrame({"from": ends.min(), "to": ends.max(), "rows": faulty.size(), "faulty": faulty.sum()})
    return table.astype("int64").assign(rate=table["faulty"] / table["rows"]).reset_index(drop=True)


def patterns(scan: Scan) -> list[str]:
    """Where the faults clearly gather. These are counts, not causes."""
    sentences = []
    if split := _clearest_split(scan.rows, "prompt_length"):
        edge, below, above = split
        sentences.append(f"With prompts under {edge:,} characters, {below} are faulty. With the rest, {above}.")
    for index, rows in scan.rows.groupby("file"):
        if split := _clearest_split(rows, "row"):
            edge, below, above = split
            where = f" of {scan.files[int(str(index))].name}" if len(scan.files) > 1 else ""
            sentences.append(f"Before row {edge}{where}, {below} are faulty. From there on, {above}.")
    return sentences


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


def percent(rate: float) -> str:
    """Never rounds a few to none, or nearly all to all."""
    if 0 < rate < 0.001 or 0.999 < rate < 1:
        return "<0.1%" if rate < 0.5 else ">99.9%"
    return f"{rate:.1%}".replace(".0%", "%")

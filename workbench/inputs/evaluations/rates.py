"""How often a scan's rows are faulty: by fault, by position, and against another file of the same prompts."""

from collections.abc import Hashable

import numpy as np
import pandas as pd

from workbench.analysis import gathering
from workbench.analysis.paired_rows import Outcome, PairedRows, paired
from workbench.inputs.evaluations.faults import Fault
from workbench.inputs.evaluations.result import Scan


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


def by_position(scan: Scan) -> pd.DataFrame:
    """Bands of rows. With several files, their ends are percentages of the way through each file."""
    if len(scan.files) == 1:
        return gathering.by_position(scan.rows)
    own, bands = scan.rows.groupby("file")["row"], gathering.band_count(scan.rows)
    band = (own.rank(method="first") - 1) * bands // own.transform("size")
    table = gathering.banded(scan.rows, band, band)
    return table.assign(**{"from": table["from"] * 100 // bands, "to": (table["to"] + 1) * 100 // bands})


def rows_of(scan: Scan, file: int) -> pd.DataFrame:
    return scan.rows[scan.rows["file"] == file]


def patterns(scan: Scan) -> list[str]:
    sentences = [] if scan.references else gathering.length_pattern(scan.rows)
    for index, file in enumerate(scan.files):
        rows, where = rows_of(scan, index), f" in {file.name}" if len(scan.files) > 1 else ""
        sentences += gathering.length_pattern(rows, where) if scan.references else []
        sentences += gathering.position_pattern(rows, where)
    return sentences


def pairs(scan: Scan) -> list[PairedRows]:
    return [
        paired(scan.files[file].name, outcomes(scan, file), scan.files[reference].name, outcomes(scan, reference))
        for file, reference in scan.references.items()
    ]


def outcomes(scan: Scan, file: int) -> dict[Hashable, Outcome]:
    """By prompt. One that a file has several times counts once, with its share of faulty replies."""
    table = rows_of(scan, file).groupby("prompt").agg(row=("row", "first"), failing=("faulty", "mean"))
    return {prompt: Outcome(row, failing) for prompt, row, failing in table.itertuples()}

"""A table as CSV that a spreadsheet opens as text."""

import pandas as pd

_FORMULA = r"^(\s*[=+\-@＝＋－＠]|[\t\r'])"


def as_csv(table: pd.DataFrame) -> str:
    """Text that a spreadsheet would run as a formula gets an apostrophe in front; `bytes` stays exact."""
    safe = table.copy()
    for column in table.select_dtypes(exclude=["number", "bool"]).columns.drop("bytes", errors="ignore"):
        safe[column] = safe[column].astype("string").str.replace(_FORMULA, r"'\1", regex=True)
    # Excel reads UTF-8 only behind a byte order mark.
    return "\ufeff" + safe.to_csv(index=False, lineterminator="\r\n")

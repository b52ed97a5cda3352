"""Every token as a row."""

import pandas as pd

from workbench.schema.trace import LaneTrace, Trace
from workbench.text.display import readable

_COLUMNS = {
    "lane": "string",
    "index": "Int64",
    "id": "Int64",
    "text": "string",
    "bytes": "string",
    "logprob": "Float64",
    "rank": "Int64",
    "entropy": "Float64",
    "nonfinite": "Int64",
    "made_ms": "Float64",
    "shown_ms": "Float64",
    "step_ms": "Float64",
    "findings": "string",
}


def token_table(trace: Trace) -> pd.DataFrame:
    rows = [row for lane in trace.lanes for row in _rows(trace, lane)]
    return pd.DataFrame(rows, columns=list(_COLUMNS)).astype(_COLUMNS)


def shown_tokens(trace: Trace) -> pd.DataFrame:
    """For a reader: a value that was not observed is blank, and NaN says so."""
    table = token_table(trace).astype(object)
    table = table.where(table.notna(), "")
    broken = [lane.tokens.is_broken(index) for lane in trace.lanes for index in range(len(lane.tokens))]
    table.loc[broken, ["logprob", "entropy"]] = "NaN"
    return table


def _rows(trace: Trace, lane: LaneTrace) -> list[tuple[object, ...]]:
    tokens = lane.tokens
    findings = [(finding.code, finding.span) for finding in trace.findings if finding.lane == lane.name]
    return [
        (
            lane.name,
            index,
            tokens.id[index],
            readable(data),
            data.hex(" "),
            tokens.logprob[index],
            tokens.rank[index],
            tokens.entropy[index],
            tokens.nonfinite[index],
            tokens.made_ms[index],
            tokens.shown_ms[index],
            None if (step := tokens.step_ms(index)) is None else round(step, 3),
            " ".join(code for code, span in findings if index in span),
        )
        for index, data in enumerate(map(bytes.fromhex, tokens.bytes))
    ]

"""Fault rate by band, as bars."""

from typing import Any

import pandas as pd
import plotly.graph_objects as go

from workbench.inputs.evaluations.rates import percent

# Both read well on a light page and on a dark one.
_INK, _RED = "#7d8694", "#c62b35"


def rate_chart(title: str, table: pd.DataFrame, highest: float) -> Any:
    """`highest` is the greatest rate in any chart beside it, so that all share a scale."""
    bars = go.Bar(
        x=list(table["band"]),
        y=list(table["rate"]),
        text=[percent(rate) for rate in table["rate"]],
        textposition="outside",
        cliponaxis=False,
        hovertext=[f"{band['faulty']:,} of {band['rows']:,} rows" for band in table.to_dict("records")],
        hovertemplate="%{x}: %{hovertext}<extra></extra>",
        marker_color=_RED,
    )
    return go.Figure(bars).update_layout(
        template="none",
        title={"text": f"Fault rate by {title}", "x": 0.01, "font_size": 14},
        height=250,
        margin={"l": 10, "r": 10, "t": 44, "b": 10},
        paper_bgcolor="rgba(0,0,0,0)",
        plot_bgcolor="rgba(0,0,0,0)",
        font={"color": _INK, "size": 11},
        xaxis={"type": "category", "automargin": True, "fixedrange": True},
        yaxis={"range": [0, highest * 1.1], "visible": False, "fixedrange": True},
        modebar={"bgcolor": "rgba(0,0,0,0)", "color": _INK, "remove": ["select", "lasso"]},
    )

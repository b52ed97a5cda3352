"""Zoomable heatmaps of all lanes on one token axis."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from html import escape
from typing import Any

import plotly.graph_objects as go
from plotly.subplots import make_subplots

from workbench.schema.trace import LaneTrace, Trace
from workbench.text import utf8
from workbench.text.display import escape_controls, visible

# Plotly samples a heatmap that is wider than the plot, so a band on top shows each stretch's worst token.
_STRETCHES = 400
_LANE_PIXELS, _GAP_PIXELS = 24, 62
_INK, _RED, _AMBER = "#7d8694", "#c62b35", "#d98200"

Values = list[float | None]


@dataclass(frozen=True)
class _Measure:
    """Values grow with how bad a token is."""

    title: str
    values: Callable[[LaneTrace], Values]
    colours: list[str]
    ticks: dict[float, str]
    hover: Callable[[LaneTrace, int, float], str]


def _log_ms(milliseconds: float | None) -> float | None:
    return None if milliseconds is None else round(math.log10(max(milliseconds, 1)), 3)


def _time(title: str, of: Callable[[LaneTrace, int], float | None]) -> _Measure:
    return _Measure(
        title,
        lambda lane: [_log_ms(of(lane, index)) for index in range(len(lane.tokens))],
        [f"rgba(201,106,0,{0.1 + 0.9 * (step / 4) ** 2:.2f})" for step in range(5)],
        {1: "10 ms", 2.35: "220 ms", 3.7: "5 s"},
        lambda lane, index, _: f"{of(lane, index):,.0f} ms",
    )


_BYTE_KINDS = ("ASCII", "multi-byte", "part of a character", "invalid")
_MEASURES = (
    _Measure(
        "logprob",
        lambda lane: [None if value is None else round(-value, 3) for value in lane.tokens.logprob],
        ["rgba(47,111,200,0.08)", "rgba(47,111,200,1)"],
        {0: "0", 4: "−4", 8: "−8 nats"},
        lambda _lane, _index, value: f"{-value:.2f} nats",
    ),
    _Measure(
        "bytes",
        lambda lane: [None if lane.withheld == "text" else int(kind) for kind in utf8.kinds(lane.reply_bytes())],
        ["rgba(128,136,150,0.15)", "rgba(135,85,200,0.35)", "rgba(135,85,200,1)", _RED],
        dict(enumerate(_BYTE_KINDS)),
        lambda lane, index, value: f"{lane.tokens.bytes[index]}, {_BYTE_KINDS[int(value)]}",
    ),
    _time("made: time for each token", lambda lane, index: lane.tokens.step_ms(index)),
    _time("shown: wait in the streamer", lambda lane, index: lane.tokens.held_ms(index)),
)


def heatmaps(trace: Trace) -> Any:
    rows, lanes = len(_MEASURES), len(trace.lanes)
    row_height = max(_LANE_PIXELS * lanes, 56)
    height = rows * (row_height + _GAP_PIXELS)
    figure = make_subplots(rows=rows, shared_xaxes=True, vertical_spacing=0.11, subplot_titles=[" "] * rows)
    names = [[_plain(visible(bytes.fromhex(piece))) for piece in lane.tokens.bytes] for lane in trace.lanes]
    for row, measure in enumerate(_MEASURES, start=1):
        for shape in [*_heatmap(trace, measure, names, row), *_faults(trace, with_nan=row == 1)]:
            figure.add_trace(shape, row=row, col=1)
        figure.update_layout({_colour_axis(row): _scale(measure, figure.get_subplot(row, 1).yaxis.domain)})
        figure.layout.annotations[row - 1].update(text=measure.title, x=0, xanchor="left", font_size=13)
    labels = [_plain(escape_controls(lane.name)) for lane in trace.lanes]
    longest = max((len(lane.tokens) for lane in trace.lanes), default=1)
    figure.update_yaxes(tickvals=list(range(lanes)), ticktext=labels, range=[lanes - 0.5, -0.5], fixedrange=True)
    figure.update_yaxes(showgrid=False, zeroline=False, automargin=True)
    figure.update_xaxes(showgrid=False, zeroline=False, range=[-0.5, longest - 0.5])
    band = ". Each lane's upper band is the worst token nearby" if longest > _STRETCHES * 2 else ""
    figure.update_xaxes(title_text=f"token (drag to zoom, double-click to reset){band}", row=rows, col=1)
    return figure.update_layout(
        template="none",
        height=height,
        margin={"l": 10, "r": 10, "t": 44, "b": 50},
        paper_bgcolor="rgba(0,0,0,0)",
        plot_bgcolor="rgba(0,0,0,0)",
        font_color=_INK,
        showlegend=False,
        modebar={"bgcolor": "rgba(0,0,0,0)", "color": _INK, "activecolor": _AMBER, "remove": ["select", "lasso"]},
    )


def _plain(text: str) -> str:
    """Plotly reads tags in labels, links among them."""
    return escape(text, quote=False)


def _colour_axis(row: int) -> str:
    return "coloraxis" if row == 1 else f"coloraxis{row}"


def _scale(measure: _Measure, domain: tuple[float, float]) -> dict[str, Any]:
    bar: dict[str, Any] = {
        "y": sum(domain) / 2,
        "len": domain[1] - domain[0],
        "ypad": 0,
        "thickness": 10,
        "outlinewidth": 0,
    }
    bar |= {"tickvals": list(measure.ticks), "ticktext": list(measure.ticks.values()), "tickfont": {"size": 10}}
    return {"colorscale": measure.colours, "cmin": min(measure.ticks), "cmax": max(measure.ticks), "colorbar": bar}


def _heatmap(trace: Trace, measure: _Measure, names: list[list[str]], row: int) -> list[Any]:
    values = [measure.values(lane) for lane in trace.lanes]
    longest = max(map(len, values), default=0)
    texts = [
        ["" if value is None else f"{own[i]}<br>{measure.hover(lane, i, value)}" for i, value in enumerate(series)]
        for lane, series, own in zip(trace.lanes, values, names, strict=True)
    ]
    cells = go.Heatmap(
        z=[series + [None] * (longest - len(series)) for series in values],
        text=texts,
        hovertemplate="token %{x}: %{text}<extra></extra>",
        hoverongaps=False,
        ygap=3,
        coloraxis=_colour_axis(row),
    )
    if longest <= _STRETCHES * 2:
        return [cells]
    size = math.ceil(longest / _STRETCHES)
    starts = range(0, longest, size)
    # One image rather than a marker each: thousands of markers slow every frame of the page.
    band = go.Heatmap(
        z=[line for series in values for line in (_worst(series, starts, size), [None] * len(starts))][:-1],
        x=[start - 0.5 for start in (*starts, longest)],
        y=[y + edge for y in range(len(values)) for edge in (-0.44, -0.1)],
        hoverinfo="skip",
        coloraxis=_colour_axis(row),
    )
    return [cells, band]


def _worst(series: Values, starts: range, size: int) -> Values:
    return [max((each for each in series[at : at + size] if each is not None), default=None) for at in starts]


def _faults(trace: Trace, with_nan: bool) -> list[Any]:
    """A line under each fault's span, and crosses where there was no distribution."""
    shapes = []
    for y, lane in enumerate(trace.lanes):
        for finding in trace.findings:
            if finding.lane == lane.name and finding.severity != "note" and finding.span:
                error = finding.severity == "error"
                shapes.append(
                    go.Scatter(
                        x=[finding.span.start - 0.5, finding.span.stop - 0.5],
                        y=[y + 0.36] * 2,
                        mode="lines+markers",
                        line={"color": _RED if error else _AMBER, "width": 2},
                        marker={"symbol": "x" if error else "triangle-up", "size": 7},
                        hovertext=_plain(finding.code),
                        hoverinfo="text",
                    )
                )
        broken = [index for index in range(len(lane.tokens)) if lane.tokens.is_broken(index)] if with_nan else []
        if broken:
            marker = {"symbol": "x-thin", "size": 9, "line": {"color": _RED, "width": 2}}
            hover = "token %{x}: NaN<extra></extra>"
            shapes.append(go.Scatter(x=broken, y=[y] * len(broken), mode="markers", marker=marker, hovertemplate=hover))
    return shapes

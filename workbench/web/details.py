"""What follows a finished trace: the zoomable chart, the token table, and the buttons that need a result."""

import secrets
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

import gradio as gr
import pandas as pd

from workbench.export.charts import heatmaps
from workbench.export.table import token_table
from workbench.schema.trace import Trace
from workbench.web.form import QUIET, Filled
from workbench.web.session import TabSession

# The browser gets the table whole, so a long run is shown a page at a time.
_PAGE_ROWS = 2_000


@dataclass(frozen=True)
class HeaderButtons:
    beside: gr.UploadButton
    save_trace: gr.DownloadButton
    save_case: gr.DownloadButton
    export: gr.Button


class Details:
    """Builds its components where it is constructed, inside a `gr.Blocks`."""

    def __init__(self, header: HeaderButtons) -> None:
        self.header = header
        # A running job changes its trace, so files are made from the last one that was finished.
        self.finished: WeakKeyDictionary[TabSession, Trace] = WeakKeyDictionary()
        # Changes with every finished trace.
        self.edition = gr.State("")
        with gr.Column(visible=False, elem_id="wb-details") as self._panel, gr.Tabs():
            with gr.Tab("All lanes on one axis"):
                self._chart = gr.Plot(show_label=False, container=False)
            with gr.Tab("Token table"):
                with gr.Row(elem_id="wb-table-tools"):
                    self.page = gr.Dropdown(label="Rows", filterable=False, scale=0, min_width=240)
                    self.save_csv = gr.DownloadButton("Download CSV", scale=0)
                self.table = gr.Dataframe(interactive=False, show_search="filter", max_height=420, show_label=False)

    def connect(self, session_of: Callable[[gr.Request], TabSession]) -> None:
        def turn_page(start: int, request: gr.Request) -> pd.DataFrame | None:
            trace = session_of(request).trace
            return None if trace is None else _page(token_table(trace), start)

        self.page.input(turn_page, self.page, self.table, **QUIET)

    @property
    def outputs(self) -> list[Any]:
        return [
            self._panel,
            self._chart,
            self.page,
            self.table,
            self.edition,
            self.save_csv,
            *vars(self.header).values(),
        ]

    def downloads_at_rest(self) -> Filled:
        """Until the new files are written, so that an earlier result is not saved in their place."""
        buttons = (self.header.save_trace, self.header.save_case, self.save_csv)
        return {button: gr.update(interactive=False) for button in buttons}

    def filled_for(self, session: TabSession) -> Filled:
        trace = session.trace
        if trace is None:
            return {self._panel: gr.update(visible=False)}
        self.finished[session], table, header = trace, token_table(trace), self.header
        starts = range(0, max(len(table), 1), _PAGE_ROWS)
        pages = [
            (f"{start + 1:,}–{min(start + _PAGE_ROWS, len(table)):,} of {len(table):,}", start) for start in starts
        ]
        return {
            self._panel: gr.update(visible=len(table) > 0),
            self._chart: heatmaps(trace) if len(table) else None,
            self.page: gr.update(choices=pages, value=0, visible=len(pages) > 1),
            self.table: _page(table, 0),
            self.edition: secrets.token_hex(8),
            header.beside: gr.update(visible=True),
            header.export: gr.update(interactive=True),
            **self.downloads_at_rest(),
        }


def _page(table: pd.DataFrame, start: int) -> pd.DataFrame:
    rows = table.iloc[start : start + _PAGE_ROWS].astype(object)
    return rows.where(rows.notna(), "")

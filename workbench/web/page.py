"""The Gradio page: the workbench's own component, and under it the chart and the token table."""

from importlib.resources import files
from typing import Any

import gradio as gr
import pandas as pd

from workbench.export import viewer
from workbench.export.charts import heatmaps
from workbench.export.table import shown_tokens
from workbench.schema.trace import Trace
from workbench.web.caller import PageServer

TITLE = "Decode Workbench"
# In the order that they are joined.
_SCRIPTS = (
    *("server", "storage", "widgets", "form", "controls", "chips", "conversation", "settings", "lane_cards"),
    *("complaint", "bar", "history", "sharing", "paste", "scan", "follower", "app"),
)
# The browser gets the table whole, so a long run is shown a page at a time.
_PAGE_ROWS = 2_000
# Without Gradio's queue, an event is one request, and no stream is left open to break.
_PLAIN: dict[str, Any] = {"queue": False, "show_progress": "hidden", "api_visibility": "private"}
_OF_THE_SHOWN_RESULT = "(_, ...rest) => [document.querySelector('.wb-app').dataset.log, ...rest]"
_FOLD_BOTH = "() => Array(2).fill({ __type__: 'update', open: false })"


def stylesheet() -> str:
    return viewer.stylesheet() + _read("page.css")


def build_page(server: PageServer) -> gr.Blocks:
    def shown(log: str) -> Trace:
        if not (result := server.results.drawn_by(log)) or result.is_busy or result.trace is None:
            raise gr.Error("The server no longer holds this result. Reload the page.", print_exception=False)
        return result.trace

    def first_page(log: str) -> tuple[pd.DataFrame, object]:
        size = len(table := shown_tokens(shown(log)))
        starts = range(0, max(size, 1), _PAGE_ROWS)
        pages = [(f"{start + 1:,}–{min(start + _PAGE_ROWS, size):,} of {size:,}", str(start)) for start in starts]
        return table.iloc[:_PAGE_ROWS], gr.update(choices=pages, value="0", visible=len(pages) > 1)

    def other_page(log: str, start: str) -> pd.DataFrame:
        return shown_tokens(shown(log)).iloc[int(start) :].iloc[:_PAGE_ROWS]

    def begin(event: gr.EventData) -> None:
        if result := server.results.drawn_by(str(event._data)):
            result.begin()

    page = gr.Blocks(title=TITLE, analytics_enabled=False, fill_width=True)
    with page:
        # The template is constant because Gradio evaluates it as code.
        app = gr.HTML(
            html_template="<div></div>",
            js_on_load="\n".join([viewer.script(), *(_read(f"{name}.js") for name in _SCRIPTS)]),
            apply_default_css=False,
            elem_id="wb-page",
        )
        log = gr.Textbox(visible=False)
        with gr.Column(elem_id="wb-details"):
            with gr.Accordion("All lanes on one axis", open=False) as chart_fold:
                chart = gr.Plot(show_label=False, container=False)
            with gr.Accordion("Token table", open=False) as table_fold:
                pages = gr.Dropdown(label="Rows", allow_custom_value=True, visible=False)
                table = gr.Dataframe(interactive=False, show_search="filter", max_height=420, show_label=False)
        chart_fold.expand(lambda log: heatmaps(shown(log)), log, chart, js=_OF_THE_SHOWN_RESULT, **_PLAIN)
        table_fold.expand(first_page, log, [table, pages], js=_OF_THE_SHOWN_RESULT, **_PLAIN)
        pages.input(other_page, [log, pages], table, js=_OF_THE_SHOWN_RESULT, **_PLAIN)
        # They are made when they are unfolded, so they never show an earlier result.
        app.clear(None, None, [chart_fold, table_fold], js=_FOLD_BOTH, **_PLAIN)
        app.submit(begin, trigger_mode="multiple", show_progress="hidden", api_visibility="private")
    return page


def _read(name: str) -> str:
    return (files("workbench.web") / "static" / name).read_text(encoding="utf-8")

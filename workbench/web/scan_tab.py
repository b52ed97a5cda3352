"""The Scan tab. It reads uploads only, and keeps what it found with the session that sent them."""

from collections.abc import Iterator
from importlib.resources import files
from typing import Any
from weakref import WeakKeyDictionary

import gradio as gr

from workbench.export import viewer
from workbench.inputs.disk import write_text
from workbench.inputs.evaluations import summary
from workbench.inputs.evaluations.result import Scan
from workbench.inputs.evaluations.rows import Columns
from workbench.schema.errors import WorkbenchError
from workbench.schema.limits import MAX_PUBLIC_SCAN_ROWS
from workbench.text.display import counted, escape_controls, shortened
from workbench.web.context import PageContext
from workbench.web.form import QUIET, Filled
from workbench.web.scan_uploads import ScanUploads
from workbench.web.scan_view import LISTED_OF_A_CODE, card, listed_faults, summary_card
from workbench.web.session import TabSession

_WELCOME = card(
    "Find the broken replies in an evaluation's output",
    "Choose OpenCompass predictions, lm-eval samples, or JSONL or CSV of prompts and replies. No model is needed.",
)
_PREVIEW = 20_000
# One scan at a time limits the memory, whoever asks.
_IN_TURN: dict[str, Any] = {"concurrency_id": "scan", "concurrency_limit": 1} | QUIET


class ScanTab:
    """Builds its components where it is constructed, inside a `gr.Blocks`."""

    def __init__(self) -> None:
        self._uploads: WeakKeyDictionary[TabSession, ScanUploads] = WeakKeyDictionary()
        small: dict[str, Any] = {"scale": 0, "min_width": 150}
        with gr.Row(elem_id="wb-scan-inputs"):
            self._files = gr.UploadButton("Choose files", file_count="multiple", variant="primary", **small)
            self._folder = gr.UploadButton("Choose a folder", file_count="directory", **small)
            self._columns = [
                gr.Textbox(label=f"{role} column", placeholder="found by its name", max_lines=1, min_width=150)
                for role in ("Prompt", "Reply")
            ]
            self._again = gr.Button("Scan again", interactive=False, **small)
        self._card = _card_component(_WELCOME, elem_id="wb-scan-summary")
        with gr.Row(visible=False, elem_id="wb-scan-rates") as self._rates:
            self._charts = [gr.Plot(show_label=False, container=False, min_width=300) for _ in range(2)]
        with gr.Column(visible=False, elem_id="wb-scan-rows") as self._rows:
            self._table = gr.Dataframe(interactive=False, show_search="search", max_height=340, elem_id="wb-scan-table")
            with gr.Row(elem_id="wb-scan-open"):
                self._file = gr.Dropdown(label="File", filterable=False, min_width=200)
                self._row = gr.Number(0, label="Row number", precision=0, scale=0, min_width=120)
                self._model = gr.Textbox(label="Evaluated model", placeholder="Hub id or folder", max_lines=1)
                self._open = gr.Button("Open as a case", variant="primary", **small)
                self._save = gr.DownloadButton("Save faults as CSV", scale=0, min_width=170)
            self._problem = _card_component(visible=False, elem_id="wb-scan-problem")
            with gr.Row(visible=False) as self._preview:
                self._texts = [
                    gr.Textbox(label=label, interactive=False, lines=4, max_lines=10, autoscroll=False)
                    for label in ("The row's prompt", "The row's reply")
                ]

    def connect(self, context: PageContext) -> None:
        def uploads(request: gr.Request) -> ScanUploads:
            return self._uploads.setdefault(context.session(request), ScanUploads())

        def scan_again(prompt: str, reply: str, request: gr.Request) -> Iterator[Filled]:
            own = uploads(request)
            own.columns = Columns((prompt or "").strip() or None, (reply or "").strip() or None)
            yield from self._scan(
                own, context.session(request), MAX_PUBLIC_SCAN_ROWS if context.access.public else None
            )

        def scan_new(paths: list[str], prompt: str, reply: str, request: gr.Request) -> Iterator[Filled]:
            uploads(request).replace_with(paths or [])
            yield from scan_again(prompt, reply, request)

        def choose(name: str, event: gr.SelectData, request: gr.Request) -> Filled:
            # The table has a column of files only where there are several.
            *file, row = event.row_value[:-3]
            return self._chosen(uploads(request), str(file[0]) if file else name, row)

        def open_case(name: str, row: int, model: str, request: gr.Request) -> Filled:
            try:
                case = uploads(request).case(name, row, (model or "").strip())
            except WorkbenchError as error:
                return self._refused(error)
            return context.review(case.settings, " ".join([f"Row {row} of {name} is in the form.", *case.notes]))

        shown = [self._card, self._again, self._rates, *self._charts, self._rows, self._table, self._save]
        chosen = [self._file, self._row, self._problem, self._preview, *self._texts]
        for button in (self._files, self._folder):
            button.upload(scan_new, [button, *self._columns], shown + chosen, **_IN_TURN)
        again = [self._again.click, *(box.submit for box in self._columns)]
        gr.on(again, scan_again, self._columns, shown + chosen, **_IN_TURN)
        self._table.select(choose, self._file, chosen, trigger_mode="always_last", **QUIET)
        self._open.click(open_case, [self._file, self._row, self._model], context.review_outputs + chosen, **QUIET)

    def _scan(self, own: ScanUploads, session: TabSession, max_rows: int | None) -> Iterator[Filled]:
        hidden = {part: gr.update(visible=False) for part in (self._rates, self._rows, self._problem, self._preview)}
        yield hidden | {self._card: card(f"Scanning {counted(len(own.sources), 'file')}…")}
        try:
            shown = self._shown(own.scan(max_rows), session)
        except WorkbenchError as error:
            shown = {self._card: card("Nothing could be scanned", str(error), tone="error")}
        yield shown | {self._again: gr.update(interactive=True)}

    def _shown(self, scan: Scan, session: TabSession) -> Filled:
        if not scan.faults:
            return {self._card: summary_card(scan)}
        write_text(saved := session.fresh_folder("scan") / "faults.csv", summary.faults_csv(scan))
        tables, table = summary.rate_tables(scan), listed_faults(scan)
        highest = max(each["rate"].max() for each in tables.values())
        charts = [gr.update(value=rate_chart(title, each, highest), visible=True) for title, each in tables.items()]
        part = f" The first {LISTED_OF_A_CODE} of each kind are listed." if len(table) < len(scan.faults) else ""
        widths = ["200px", "80px", "230px", "400px", "460px"][-len(table.columns) :]
        return dict(zip(self._charts, [*charts, gr.update(visible=False)], strict=False)) | {
            self._card: summary_card(scan),
            self._rates: gr.update(visible=True),
            self._rows: gr.update(visible=True),
            self._table: gr.update(value=table, label=f"Click a row to read it.{part}", column_widths=widths),
            self._file: gr.update(choices=[file.name for file in scan.files], value=scan.faults[0].file),
            self._row: scan.faults[0].row,
            self._save: str(saved),
        }

    def _chosen(self, own: ScanUploads, name: str, row: object) -> Filled:
        try:
            settings = own.case(name, row).settings
        except WorkbenchError as error:
            return self._refused(error)
        turns = (f"{turn['role']}: {turn['content']}" for turn in settings.get("messages", []))
        prompt, reply = settings.get("prompt") or "\n\n".join(turns), settings.get("reported", {}).get("output", "")
        return {self._file: name, self._row: row} | self._previewed(prompt, reply)

    def _refused(self, error: WorkbenchError) -> Filled:
        return {
            self._preview: gr.update(visible=False),
            self._problem: gr.update(value=card("The row could not be opened", str(error), tone="error"), visible=True),
        }

    def _previewed(self, *texts: str) -> Filled:
        cut = (escape_controls(shortened(text, _PREVIEW)) for text in texts)
        return {self._preview: gr.update(visible=True), self._problem: gr.update(visible=False)} | dict(
            zip(self._texts, cut, strict=True)
        )


def _card_component(value: str = "", **options: Any) -> gr.HTML:
    # The template is constant because Gradio evaluates it as code.
    script = viewer.dom_script() + (files("workbench.web") / "scan.js").read_text(encoding="utf-8")
    return gr.HTML(value, html_template="<div></div>", js_on_load=script, apply_default_css=False, **options)

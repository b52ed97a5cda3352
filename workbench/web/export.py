"""Everything that the page lets a visitor download, and the panel with the reports."""

from pathlib import Path
from typing import Any

import gradio as gr

from workbench.export.export import Exported, Shareable
from workbench.export.formats import Format
from workbench.export.script import chosen_lane
from workbench.export.table import token_table
from workbench.inputs.disk import write_text
from workbench.schema.errors import WorkbenchError
from workbench.schema.trace import Trace
from workbench.text.display import escape_controls
from workbench.text.spreadsheet import as_csv
from workbench.web.context import MAIN_TAB, PageContext
from workbench.web.form import QUIET, Filled

_REPORTS = {Format.HTML: "HTML report", Format.MARKDOWN: "Markdown", Format.SCRIPT: "Script"}
_AT_ONCE = 4
_REVEAL = "() => { setTimeout(() => document.getElementById('wb-export')?.scrollIntoView({ block: 'nearest' }), 100); }"


class Export:
    """Builds its components where it is constructed, inside a `gr.Blocks`."""

    def __init__(self) -> None:
        self._is_open = gr.State(False)
        # The result that the lane was picked for. A new one starts again from its most severe fault.
        self._lane_is_of = gr.State("")
        with gr.Row(visible=False, elem_id="wb-export") as self._panel:
            with gr.Column(min_width=300):
                self._no_text = gr.Checkbox(
                    label="Leave out prompt and reply text",
                    info="Also from Save trace, Save case and the CSV. Reports never hold keys or home folders.",
                )
                # A dropdown reports input when it loses focus, which would rest the buttons that Tab is about to reach.
                self._lane = gr.Radio(label="The script's lane")
                with gr.Row():
                    self._reports = {
                        form: gr.DownloadButton(label, interactive=False, min_width=96)
                        for form, label in _REPORTS.items()
                    }
                self._problem = gr.Textbox(label="Why there is no script", interactive=False, visible=False)
            self._comment = gr.Textbox(
                label="For an issue comment",
                placeholder="Writing…",
                lines=8,
                max_lines=8,
                interactive=False,
                buttons=["copy"],
                scale=2,
            )

    def connect(self, context: PageContext) -> None:
        details, header = context.details, context.details.header
        downloads = [*self._reports.values(), header.save_trace, header.save_case, details.save_csv]

        def toggle(is_open: bool) -> Filled:
            # Closing clears the option, which would otherwise strip saved traces unseen.
            opened = {self._is_open: not is_open, self._panel: gr.update(visible=not is_open), self._no_text: False}
            return opened | {context.tabs: gr.Tabs(selected=MAIN_TAB)}

        def write(
            is_open: bool, no_text: bool, lane: str | None, lane_is_of: str, edition: str, request: gr.Request
        ) -> Filled:
            session = context.session(request)
            if (trace := details.finished.get(session)) is None:
                return {self._comment: ""}
            shareable, folder = Shareable(trace, with_text=not no_text), session.fresh_folder()
            exact = Shareable(trace, with_text=not no_text, homes=no_text)
            files = {
                header.save_trace: exact.export(Format.TRACE),
                header.save_case: exact.case(),
                details.save_csv: Exported("tokens.csv", as_csv(token_table(exact.trace))),
            }
            reports, filled = dict[Any, Exported](), Filled()
            if is_open:
                reports, filled = self._reported(trace, shareable, lane if lane_is_of == edition else None)
                filled[self._lane_is_of] = edition
            filled |= {button: _offer(file, folder, no_text) for button, file in (files | reports).items()}
            return filled | (details.downloads_at_rest() if session.is_sending else {})

        outputs = [*downloads, self._lane, self._lane_is_of, self._problem, self._comment]
        options: dict[str, Any] = {"trigger_mode": "always_last", "concurrency_limit": _AT_ONCE, **QUIET}
        chosen = [self._no_text.input, self._lane.input]
        # In the browser and at once, so that a file made under the old choice cannot be taken for the new one.
        rest = f"() => ['', ...Array({len(downloads)}).fill({{ __type__: 'update', interactive: false }})]"
        gr.on([*chosen, header.export.click], None, None, [self._comment, *downloads], js=rest, **QUIET)
        toggled = [self._is_open, self._panel, self._no_text, context.tabs]
        header.export.click(toggle, self._is_open, toggled, **QUIET).then(None, js=_REVEAL, **QUIET)
        gr.on(
            [*chosen, self._is_open.change, details.edition.change],
            write,
            [self._is_open, self._no_text, self._lane, self._lane_is_of, details.edition],
            outputs,
            **options,
        )

    def _reported(self, trace: Trace, shareable: Shareable, lane: str | None) -> tuple[dict[Any, Exported], Filled]:
        files = {self._reports[form]: shareable.export(form) for form in (Format.HTML, Format.MARKDOWN)}
        names = [each.name for each in trace.lanes]
        problem = ""
        try:
            lane = names[chosen_lane(trace, lane)]
            files[self._reports[Format.SCRIPT]] = shareable.export(Format.SCRIPT, lane)
        except WorkbenchError as error:
            problem = escape_controls(str(error))
        return files, {
            self._lane: gr.update(choices=names, value=lane),
            self._problem: gr.update(value=problem, visible=bool(problem)),
            self._comment: files[self._reports[Format.MARKDOWN]].text,
        }


def _offer(file: Exported, folder: Path, no_text: bool) -> dict[str, Any]:
    path = folder / file.file_name.replace(".", "-without-text." if no_text else ".")
    write_text(path, file.text)
    return gr.update(value=str(path), interactive=True)

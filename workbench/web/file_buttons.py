"""The header's buttons that open and save files."""

from pathlib import Path
from typing import Any

import gradio as gr

from workbench.export.side_by_side import open_traces, side_by_side
from workbench.inputs.cases import read_case
from workbench.inputs.traces import load_trace
from workbench.schema.errors import WorkbenchError
from workbench.web.context import PageContext
from workbench.web.details import HeaderButtons
from workbench.web.form import QUIET, Filled
from workbench.web.session import notice, refusal


class FileButtons:
    def __init__(self) -> None:
        small: dict[str, Any] = {"size": "sm", "scale": 0, "min_width": 0}
        with gr.Row(elem_id="wb-files"):
            self._open_trace = gr.UploadButton("Open trace", file_count="multiple", **small)
            beside = gr.UploadButton("Open beside", visible=False, **small)
            self._open_case = gr.UploadButton("Open case", **small)
            trace, case = (
                gr.DownloadButton(label, interactive=False, **small) for label in ("Save trace", "Save case")
            )
            self.header = HeaderButtons(beside, trace, case, gr.Button("Export", interactive=False, **small))

    def connect(self, context: PageContext) -> None:
        def show_traces(paths: list[str], request: gr.Request) -> str:
            try:
                return context.session(request).show(open_traces(*map(Path, paths)))
            except WorkbenchError as error:
                return notice(refusal("The trace could not be opened", error))

        def show_beside(path: str, request: gr.Request) -> str:
            session = context.session(request)
            try:
                if (shown := context.details.finished.get(session)) is None:
                    raise WorkbenchError("The server no longer holds this result. Give both files to Open trace.")
                return session.show(side_by_side(shown, load_trace(path), ("shown", Path(path).stem)))
            except WorkbenchError as error:
                return notice(refusal("The trace could not be opened", error))

        def fill_form(path: str) -> Filled:
            try:
                settings = read_case(path).model_dump(mode="json")
            except WorkbenchError as error:
                return {context.viewer: notice(refusal("The case could not be opened", error))}
            return context.review(settings, f"{Path(path).name} is in the form. Check it, then press Run.")

        for button, show in ((self._open_trace, show_traces), (context.details.header.beside, show_beside)):
            context.then_details(button.upload(show, button, context.viewer, **QUIET))
        self._open_case.upload(fill_form, self._open_case, context.review_outputs, **QUIET)

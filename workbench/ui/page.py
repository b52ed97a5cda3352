"""The page: its layout, and what each button does."""

from collections.abc import Callable, Iterator
from functools import partial
from importlib.resources import files
from pathlib import Path
from typing import Any

import gradio as gr

from workbench.case import Case
from workbench.errors import WorkbenchError
from workbench.examples import EXAMPLES, Example
from workbench.files.cases import load_case
from workbench.files.traces import load_trace
from workbench.runner import stream
from workbench.ui.actions import job_for
from workbench.ui.details import Details, table_page
from workbench.ui.feed import missed
from workbench.ui.form import QUIET, Filled, Form
from workbench.ui.form_values import from_case, to_case
from workbench.ui.visit import Visit, notice, refusal

TITLE = "Decode Workbench"
_SCRIPTS = ("dom", "scales", "heatmap", "peaks", "reply", "lane", "findings", "diagnosis", "inspector", "viewer")
_DAY_S = 24 * 3600


def _asset(name: str) -> str:
    return (files("workbench.ui") / name).read_text(encoding="utf-8")


def stylesheet() -> str:
    return _asset("page.css") + _asset("viewer/viewer.css")


def viewer_component() -> gr.HTML:
    script = "\n".join([*(_asset(f"viewer/{name}.js") for name in _SCRIPTS), _asset("connect.js")])
    # The template is constant because Gradio evaluates it as code. Values reach the script through `watch`.
    return gr.HTML(
        html_template="<div></div>",
        js_on_load=script,
        server_functions=[missed],
        apply_default_css=False,
        elem_id="wb-viewer",
    )


def build_page(trust_remote_code: bool) -> gr.Blocks:
    visits: dict[str | None, Visit] = {}

    def visit_of(request: gr.Request) -> Visit:
        return visits.setdefault(request.session_hash, Visit())

    page = gr.Blocks(title=TITLE, analytics_enabled=False, fill_width=True, delete_cache=(3600, _DAY_S))
    with page:
        with gr.Row(elem_id="wb-header"):
            gr.HTML(f"<h1>{TITLE}</h1>", js_on_load=None, apply_default_css=False)
            with gr.Row(elem_id="wb-examples"):
                examples = {
                    name: gr.Button(each.title, size="sm", scale=0, min_width=0) for name, each in EXAMPLES.items()
                }
            small: dict[str, Any] = {"size": "md", "scale": 0, "min_width": 108}
            open_trace, open_case = (gr.UploadButton(label, **small) for label in ("Open trace", "Open case"))
            saves = [gr.DownloadButton(label, interactive=False, **small) for label in ("Save trace", "Save case")]
        form = Form()
        viewer = viewer_component()
        details = Details(*saves)

        starters = [form.run, form.check, *examples.values()]

        def buttons(running: bool) -> Filled:
            return {
                button: gr.update(interactive=running == (button is form.stop)) for button in (*starters, form.stop)
            }

        def follow(packets: Iterator[str]) -> Iterator[Filled]:
            for number, packet in enumerate(packets):
                yield {viewer: packet} | (buttons(running=True) if number == 0 else {})

        def run(case: Case, request: gr.Request, **options: Any) -> Iterator[Filled]:
            return follow(visit_of(request).run(partial(stream, case, trust_remote_code=trust_remote_code, **options)))

        def act(filled: Filled, event: gr.EventData, request: gr.Request) -> Iterator[Filled]:
            visit = visit_of(request)
            try:
                job = job_for(event._data, visit.trace, trust_remote_code, filled[form.budget])
            except WorkbenchError as error:
                yield {viewer: notice(refusal("That could not be done", error, of_this_run=True))}
            else:
                yield from follow(visit.run(job, on_shown_trace=True))

        def from_form(audit_only: bool) -> Callable[[Filled, gr.Request], Iterator[Filled]]:
            def start(filled: Filled, request: gr.Request) -> Iterator[Filled]:
                try:
                    case = to_case(form.read(filled))
                except WorkbenchError as error:
                    yield {viewer: notice(refusal("The run could not start", error))}
                else:
                    yield from run(case, request, audit_only=audit_only)

            return start

        def from_example(example: Example) -> Callable[[gr.Request], Iterator[Filled]]:
            def start(request: gr.Request) -> Iterator[Filled]:
                yield from run(example.case, request, about=example.about)

            return start

        def finish(request: gr.Request) -> Filled:
            return details.filled_for(visit_of(request))

        def stop(request: gr.Request) -> None:
            visit_of(request).stop()

        def show_trace(path: str, request: gr.Request) -> str:
            try:
                return visit_of(request).show(load_trace(path))
            except WorkbenchError as error:
                return notice(refusal("The trace could not be opened", error))

        def fill_form(path: str) -> Filled:
            try:
                filled = form.filled_with(from_case(load_case(path)))
            except WorkbenchError as error:
                return {viewer: notice(refusal("The case could not be opened", error))}
            return filled | {viewer: notice({"notice": f"{Path(path).name} is in the form. Check it, then press Run."})}

        def turn_page(start: int, request: gr.Request) -> object:
            return table_page(visit_of(request).trace, start)

        def leave(request: gr.Request) -> None:
            if visit := visits.pop(request.session_hash, None):
                visit.close()

        def on_start(triggers: list[Any], start: Callable[..., Iterator[Filled]], inputs: set[Any] | None) -> None:
            ran = gr.on(triggers, start, inputs, [viewer, *starters, form.stop], concurrency_limit=None, **QUIET)
            finished = ran.then(finish, None, details.outputs, **QUIET)
            finished.then(partial(buttons, running=False), None, [*starters, form.stop], **QUIET)

        on_start([form.run.click, form.prompt.submit], from_form(audit_only=False), form.inputs)
        on_start([form.check.click], from_form(audit_only=True), form.inputs)
        on_start([viewer.submit], act, {form.budget})
        for name, button in examples.items():
            button.click(partial(form.filled_with, from_case(EXAMPLES[name].case)), None, form.outputs, **QUIET)
            on_start([button.click], from_example(EXAMPLES[name]), None)
        form.stop.click(stop, queue=False, **QUIET)
        open_trace.upload(show_trace, open_trace, viewer, **QUIET).then(finish, None, details.outputs, **QUIET)
        open_case.upload(fill_form, open_case, [*form.outputs, viewer], **QUIET)
        details.page.input(turn_page, details.page, details.table, **QUIET)
        page.unload(leave)
    return page

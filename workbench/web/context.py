"""What the parts of the page share: the form, the viewer, and the way to start a job in them."""

import json
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import gradio as gr
from gradio.utils import get_upload_folder

from workbench.policy.access import Access
from workbench.runner import Job, stream
from workbench.schema.case import Case
from workbench.web.details import Details
from workbench.web.form import QUIET, Filled, Form
from workbench.web.form_values import from_settings
from workbench.web.gradio_patches import drop_copy
from workbench.web.hosting.scheduler import JobScheduler
from workbench.web.session import TabSession, notice
from workbench.web.session_store import SessionStore
from workbench.web.zero_gpu import gpu_worker

MAIN_TAB = "generate"
# A button that opens the form is hidden with its own tab, and the keyboard would start again from the page's top.
_KEEP_FOCUS = """() => { setTimeout(() => {
  const active = document.activeElement;
  if (active === document.body || !active?.offsetParent) document.querySelector("#wb-main input")?.focus();
}, 100); }"""


@dataclass
class PageContext:
    page: gr.Blocks
    access: Access
    tabs: gr.Tabs
    form: Form
    viewer: gr.HTML
    details: Details
    # Buttons that rest while a job runs.
    starters: list[gr.Button]

    def __post_init__(self) -> None:
        public = self.access.public is not None
        self._sessions = SessionStore(public=public)
        self._scheduler = JobScheduler(public=public, folder=Path(get_upload_folder()), gpu_worker=gpu_worker())
        self.tabs.change(None, js=_KEEP_FOCUS, **QUIET)

    def session(self, request: gr.Request) -> TabSession:
        return self._sessions.of(request.session_hash)

    def leave(self, request: gr.Request) -> None:
        self._sessions.leave(request.session_hash)
        drop_copy(self.page, request.session_hash)

    @property
    def review_outputs(self) -> list[Any]:
        return [*self.form.outputs, self.viewer, self.tabs]

    def review(self, settings: dict[str, Any], words: str) -> Filled:
        """Put a case, whole or partial, into the form, and say so. Nothing runs."""
        filled = self.form.filled_with(from_settings(settings))
        return filled | {self.viewer: notice({"notice": words}), self.tabs: gr.Tabs(selected=MAIN_TAB)}

    def run(self, case: Case, request: gr.Request, access: Access | None = None, **options: Any) -> Iterator[Filled]:
        return self.follow(partial(stream, case, access=access or self.access, **options), request)

    def follow(self, job: Job, request: gr.Request, *, on_shown_trace: bool = False) -> Iterator[Filled]:
        packets = self.session(request).run(partial(self._scheduler.run, job), on_shown_trace=on_shown_trace)
        with closing(packets):
            for packet in packets:
                yield {self.viewer: packet}

    def on_start(self, triggers: list[Any], start: Callable[..., Iterator[Filled]], inputs: set[Any] | None) -> None:
        """`start` yields what `run` or `follow` yields."""

        def after(request: gr.Request) -> Filled:
            # The viewer's own buttons can have started the next job by now.
            return self._buttons(running=self.session(request).is_sending)

        buttons = [*self.starters, self.form.stop]
        # In the browser, since Gradio rebuilds every output of an event at each yield, which slows the lanes.
        resting = self._buttons(running=True) | self.details.downloads_at_rest()
        gr.on(triggers, None, None, list(resting), js=f"() => {json.dumps(list(resting.values()))}", **QUIET)
        ran = gr.on(triggers, start, inputs, self.viewer, concurrency_limit=None, **QUIET)
        self.then_details(ran).then(after, None, buttons, **QUIET)

    def then_details(self, event: Any) -> Any:
        """After an event that changed the session's trace, bring the chart, the table and the downloads up to date."""

        def finish(request: gr.Request) -> Filled:
            session = self.session(request)
            # A job that has begun since is changing the trace, and comes here when it ends.
            return gr.skip() if session.is_sending else self.details.filled_for(session)

        return event.then(finish, None, self.details.outputs, **QUIET)

    def _buttons(self, running: bool) -> Filled:
        stop = self.form.stop
        return {button: gr.update(interactive=running == (button is stop)) for button in (*self.starters, stop)}

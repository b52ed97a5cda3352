"""What the parts of the page share: the form, the viewer, and the way to start a job in them."""

import json
import sys
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

import gradio as gr
from gradio.utils import get_upload_folder

from workbench.policy.access import Access
from workbench.runner import Job
from workbench.schema.errors import WorkbenchError
from workbench.schema.limits import PUBLIC_ADDRESS_RUNS, PUBLIC_BROWSER_RUNS
from workbench.schema.progress import OnProgress
from workbench.schema.trace import Trace
from workbench.web.details import Details
from workbench.web.form import QUIET, Filled, Form
from workbench.web.form_values import from_settings
from workbench.web.gradio_patches import drop_copy
from workbench.web.hosting.scheduler import JobScheduler
from workbench.web.hosting.visitors import Presence, Shares, Visitor, visitor_of
from workbench.web.session import TabSession, notice
from workbench.web.session_store import SessionStore
from workbench.web.zero_gpu import gpu_worker

MAIN_TAB = "generate"
# A button that opens the form is hidden with its own tab, and the keyboard would start again from the page's top.
_KEEP_FOCUS = """() => { setTimeout(() => {
  const active = document.activeElement;
  if (active === document.body || !active?.offsetParent) document.querySelector("#wb-main input")?.focus();
}, 100); }"""
_COUNT_JOBS = """(change) => {
  const running = (window.workbenchJobs = (window.workbenchJobs ?? 0) + change) > 0;
  return [running, ...Array(STARTERS).fill(!running)].map((interactive) => ({ __type__: "update", interactive }));
}"""


@dataclass
class PageContext:
    page: gr.Blocks
    access: Access
    presence: Presence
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
        self._runs = Shares(PUBLIC_BROWSER_RUNS, PUBLIC_ADDRESS_RUNS) if public else Shares(sys.maxsize, sys.maxsize)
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
        endpoints = (level.get("endpoint") for level in (settings, *(settings.get("lanes") or [])))
        if named := ", ".join(dict.fromkeys(map(str, filter(None, endpoints)))):
            words += f" Running it would contact {named}."
        return filled | {self.viewer: notice({"notice": words}), self.tabs: gr.Tabs(selected=MAIN_TAB)}

    def follow(self, job: Job, request: gr.Request) -> Iterator[Filled]:
        visitor, is_abandoned = visitor_of(cast(Any, request)), self.presence.watch(request.session_hash)

        def work(on_progress: OnProgress, should_stop: Callable[[], bool]) -> Iterator[Trace]:
            with self._share_of(visitor):
                yield from self._scheduler.run(
                    job, on_progress=on_progress, should_stop=lambda: is_abandoned() or should_stop()
                )

        with closing(self.session(request).run(work, on_shown_trace=job.extends)) as packets:
            for packet in packets:
                yield {self.viewer: packet}

    @contextmanager
    def _share_of(self, visitor: Visitor) -> Iterator[None]:
        if not self._runs.take(visitor):
            raise WorkbenchError("You have as many runs going as one visitor may. Wait for one to end, or stop it.")
        try:
            yield
        finally:
            self._runs.give_back(visitor)

    def on_start(self, triggers: list[Any], start: Callable[..., Iterator[Filled]], inputs: set[Any] | None) -> None:
        """`start` yields what `follow` yields."""
        # In the browser, since Gradio rebuilds every output of an event at each yield, which slows the lanes.
        # It counts the jobs itself, because one can start before the server has heard that the last has ended.
        downloads, each = self.details.downloads_at_rest(), QUIET | {"trigger_mode": "multiple"}
        buttons, counting = [self.form.stop, *self.starters], _COUNT_JOBS.replace("STARTERS", str(len(self.starters)))
        began = f"() => [...({counting})(1), ...{json.dumps(list(downloads.values()))}]"
        gr.on(triggers, None, None, [*buttons, *downloads], js=began, **each)
        ran = gr.on(triggers, start, inputs, self.viewer, concurrency_limit=None, **each)
        ran.then(None, None, buttons, js=f"() => ({counting})(-1)", **each)
        self.then_details(ran)

    def then_details(self, event: Any) -> Any:
        """After an event that changed the session's trace, bring the chart, the table and the downloads up to date."""

        def finish(request: gr.Request) -> Filled:
            session = self.session(request)
            # A job that has begun since is changing the trace, and comes here when it ends.
            return gr.skip() if session.is_sending else self.details.filled_for(session)

        return event.then(finish, None, self.details.outputs, trigger_mode="always_last", **QUIET)

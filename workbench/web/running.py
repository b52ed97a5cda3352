"""The buttons that start and stop work."""

from collections.abc import Callable, Iterator
from functools import partial
from weakref import WeakKeyDictionary

import gradio as gr

from workbench.examples import EXAMPLES, Example
from workbench.runner import Job, run_job
from workbench.schema.errors import WorkbenchError
from workbench.schema.settings import servers_of
from workbench.web.actions import job_for
from workbench.web.context import MAIN_TAB, PageContext
from workbench.web.form import NOTE_KEYS_HOST, QUIET, Filled
from workbench.web.form_values import from_settings, to_case
from workbench.web.keyring import Keyring, TypedKey
from workbench.web.session import TabSession, notice, refusal


def connect_running(context: PageContext, examples: dict[str, gr.Button]) -> None:
    form, viewer = context.form, context.viewer

    keyrings: WeakKeyDictionary[TabSession, Keyring] = WeakKeyDictionary()

    def keyring(request: gr.Request) -> Keyring:
        return keyrings.setdefault(context.session(request), Keyring(context.access))

    def typed_key(filled: Filled) -> TypedKey:
        return TypedKey(*(filled[box] or "" for box in (form.key, form.key_typed_for, form.endpoint)))

    def asking_first(job: Job, request: gr.Request) -> Iterator[Filled]:
        keys = keyring(request)
        question = keys.question(job)
        return iter([{viewer: notice(question)}]) if question else context.follow(keys.with_access(job), request)

    def act(filled: Filled, event: gr.EventData, request: gr.Request) -> Iterator[Filled]:
        action, keys = event._data, keyring(request)
        try:
            if action["kind"] == "approve":
                job = keys.approve(action["ticket"])
            else:
                job = job_for(action, context.session(request).trace, filled[form.budget])
                # An opened trace names its own hosts, so only the endpoint box can say whom a key is for.
                if filled[form.key] and filled[form.endpoint] and servers_of(job.lanes):
                    keys.take_typed(typed_key(filled), job.lanes)
            yield from asking_first(job, request)
        except WorkbenchError as error:
            yield {viewer: notice(refusal("That could not be done", error, of_this_run=True))}

    def from_form(audit_only: bool) -> Callable[[Filled, gr.Request], Iterator[Filled]]:
        def start(filled: Filled, request: gr.Request) -> Iterator[Filled]:
            try:
                job = run_job(to_case(form.read(filled)), context.access, audit_only=audit_only)
                keyring(request).take_typed(typed_key(filled), job.lanes)
                keyring(request).trust(job.lanes)
                yield from asking_first(job, request)
            except WorkbenchError as error:
                yield {viewer: notice(refusal("The run could not start", error))}

        return start

    def from_example(example: Example) -> Callable[[gr.Request], Iterator[Filled]]:
        def start(request: gr.Request) -> Iterator[Filled]:
            yield from context.follow(run_job(example.case, context.access, about=example.about), request)

        return start

    def stop(request: gr.Request) -> None:
        context.session(request).stop()

    context.on_start(
        [form.run.click, form.prompt.submit], from_form(audit_only=False), {*form.inputs, form.key, form.key_typed_for}
    )
    context.on_start([form.check.click], from_form(audit_only=True), {*form.inputs, form.key, form.key_typed_for})
    context.on_start([viewer.submit], act, {form.budget, form.endpoint, form.key, form.key_typed_for})
    for name, button in examples.items():
        values = from_settings(EXAMPLES[name].case.model_dump(mode="json"))
        button.click(partial(form.filled_with, values), None, form.outputs, **QUIET)
        button.click(partial(gr.Tabs, selected=MAIN_TAB), None, context.tabs, **QUIET)
        context.on_start([button.click], from_example(EXAMPLES[name]), None)
    context.page.load(None, js=NOTE_KEYS_HOST, **QUIET)
    form.stop.click(stop, queue=False, **QUIET)

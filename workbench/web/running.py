"""The buttons that start and stop work."""

from collections.abc import Callable, Iterator
from functools import partial
from weakref import WeakKeyDictionary

import gradio as gr

from workbench.examples import EXAMPLES, Example
from workbench.inputs.cases import build_case
from workbench.policy.access import Access
from workbench.schema.case import Case
from workbench.schema.errors import WorkbenchError
from workbench.web.actions import job_for
from workbench.web.context import MAIN_TAB, PageContext
from workbench.web.form import QUIET, Filled
from workbench.web.form_values import from_settings, to_case
from workbench.web.keyring import Keyring, Start
from workbench.web.session import TabSession, notice, refusal


def connect_running(context: PageContext, examples: dict[str, gr.Button]) -> None:
    form, viewer = context.form, context.viewer

    keyrings: WeakKeyDictionary[TabSession, Keyring] = WeakKeyDictionary()

    def keyring(request: gr.Request) -> Keyring:
        return keyrings.setdefault(context.session(request), Keyring(context.access))

    def asking_first(case: Case, start: Start, request: gr.Request) -> Iterator[Filled]:
        keys = keyring(request)
        question = keys.question(case, start)
        return iter([{viewer: notice(question)}]) if question else start(keys.access)

    def act(filled: Filled, event: gr.EventData, request: gr.Request) -> Iterator[Filled]:
        action, trace = event._data, context.session(request).trace

        def start(access: Access) -> Iterator[Filled]:
            return context.follow(job_for(action, trace, access, filled[form.budget]), request, on_shown_trace=True)

        try:
            if action["kind"] == "approve":
                updates = keyring(request).approve(action["ticket"])
            elif trace and any(lane.server for lane in trace.lanes):
                case = build_case(trace.case, "The trace's case")
                # An opened trace names its own hosts, so only the endpoint box can say whom a key is for.
                if filled[form.key] and filled[form.endpoint]:
                    keyring(request).take_typed(filled[form.key], filled[form.endpoint], case)
                updates = asking_first(case, start, request)
            else:
                updates = start(keyring(request).access)
        except WorkbenchError as error:
            yield {viewer: notice(refusal("That could not be done", error, of_this_run=True))}
        else:
            yield from updates

    def from_form(audit_only: bool) -> Callable[[Filled, gr.Request], Iterator[Filled]]:
        def start(filled: Filled, request: gr.Request) -> Iterator[Filled]:
            try:
                case = to_case(form.read(filled))
                keyring(request).take_typed(filled[form.key] or "", filled[form.endpoint] or "", case)
                updates = asking_first(case, partial(context.run, case, request, audit_only=audit_only), request)
            except WorkbenchError as error:
                yield {viewer: notice(refusal("The run could not start", error))}
            else:
                yield from updates

        return start

    def from_example(example: Example) -> Callable[[gr.Request], Iterator[Filled]]:
        def start(request: gr.Request) -> Iterator[Filled]:
            yield from context.run(example.case, request, about=example.about)

        return start

    def stop(request: gr.Request) -> None:
        context.session(request).stop()

    context.on_start([form.run.click, form.prompt.submit], from_form(audit_only=False), {*form.inputs, form.key})
    context.on_start([form.check.click], from_form(audit_only=True), {*form.inputs, form.key})
    context.on_start([viewer.submit], act, {form.budget, form.endpoint, form.key})
    for name, button in examples.items():
        values = from_settings(EXAMPLES[name].case.model_dump(mode="json"))
        button.click(partial(form.filled_with, values), None, form.outputs, **QUIET)
        button.click(partial(gr.Tabs, selected=MAIN_TAB), None, context.tabs, **QUIET)
        context.on_start([button.click], from_example(EXAMPLES[name]), None)
    form.stop.click(stop, queue=False, **QUIET)

"""Start and stop work. Each start answers with the result to follow, or with a question that comes first."""

import secrets
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Annotated, Literal

from pydantic import Field

from workbench.examples import example_named
from workbench.inputs.cases import build_case
from workbench.regression.running import job_of_test
from workbench.runner import Job, run_job
from workbench.schema.errors import WorkbenchError
from workbench.schema.progress import OnProgress
from workbench.schema.trace import Trace
from workbench.text.display import counted
from workbench.web.actions import Action, job_for
from workbench.web.caller import Answer, Caller, call
from workbench.web.form.whole import Form, as_shown, case_of
from workbench.web.history.entry import Entry
from workbench.web.open_result import OpenResult


@call
def run(
    caller: Caller,
    form: Form,
    keys: dict[str, str],
    kind: Literal["run", "check", "test"] = "run",
    repeats: Annotated[int, Field(ge=1)] = 1,
    example: str | None = None,
) -> Answer:
    """`example` names the one that the form still holds unchanged."""
    settings, access = case_of(form, caller.public), caller.server.access
    if kind == "test" and not settings.get("prompts"):
        raise WorkbenchError("There are no prompts. Write one on each line, or choose a file of them.")
    case = build_case(as_shown(settings, of_a_test=kind == "test"))
    caller.tab.keyring.take_typed(keys)
    result = caller.server.results.new(caller.history)
    if kind == "test":
        job = job_of_test(case, access, repeats, caller.history.cells(result.id))
    else:
        job = run_job(case, access, audit_only=kind == "check", about=example and example_named(example).about)
    # The form shows every server that it names.
    caller.tab.keyring.trust(job.lanes)
    return _start(caller, result, job)


@call
def act(caller: Caller, id: str, action: Action, keys: dict[str, str], budget_s: float | None = None) -> Answer:
    caller.tab.keyring.take_typed(keys)
    job = job_for(action, caller.finished(id), budget_s, caller.public)
    return _start(caller, caller.result(id) if job.extends else caller.server.results.new(caller.history), job)


@call
def agree(caller: Caller, ticket: str) -> Answer:
    if not (go_on := caller.tab.waiting.pop(ticket, None)):
        raise WorkbenchError("That question is out of date. Start again.")
    answer: Answer = go_on()
    return answer


@call
def stop(caller: Caller, id: str) -> None:
    if result := caller.server.results.in_memory(caller.history, id):
        result.stop()


def _start(caller: Caller, result: OpenResult, job: Job) -> Answer:
    keyring, server = caller.tab.keyring, caller.server

    def asking(title: str, text: str, button: str, agreed: Callable[[], object]) -> Answer:
        def go_on() -> Answer:
            agreed()
            return _start(caller, result, job)

        caller.tab.waiting = {(ticket := secrets.token_urlsafe(16)): go_on}
        return {"question": {"title": title, "text": text, "button": button, "ticket": ticket}}

    if question := keyring.question(job):
        return asking(*question, "Go on", lambda: keyring.approve(job))
    if (oldest := caller.history.to_drop()) is not None:
        oldest = [each for each in oldest if each.id != result.id]
        full = f"The history has passed its budget of {caller.history.budget // 2**20:,} MiB."
        if not oldest:
            raise WorkbenchError(f"{full} Save and delete some of its entries.")
        text = f"{full} Deleting its {counted(len(oldest), 'oldest result')} makes room. Those that you named are kept."
        return asking("Delete old results?", text, "Delete them and go on", lambda: _delete(caller, oldest))
    result.accept(_in_its_turn(caller, replace(job, access=keyring.access)))
    caller.tab.started = [*(each for each in caller.tab.started if each.is_busy and each is not result), result]
    if server.on_zero_gpu:
        # The visitor's quota is known only to an event of Gradio's, so the page begins the work through one.
        return {"id": result.id, "begin": result.log.id}
    result.begin()
    return {"id": result.id}


def _delete(caller: Caller, entries: list[Entry]) -> None:
    for entry in entries:
        caller.server.results.delete(caller.history, entry.id)


def _in_its_turn(caller: Caller, job: Job) -> Callable[[OnProgress, Callable[[], bool]], Iterator[Trace]]:
    def work(on_progress: OnProgress, should_stop: Callable[[], bool]) -> Iterator[Trace]:
        if not caller.server.runs.take(caller.visitor):
            raise WorkbenchError("You have as many runs going as one visitor may. Wait for one to end, or stop it.")
        try:
            yield from caller.server.scheduler.run(job, on_progress=on_progress, should_stop=should_stop)
        finally:
            caller.server.runs.give_back(caller.visitor)

    return work

"""What the form needs the server for: YAML, links, uploads into it, a server's models, and the next turn."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from workbench.engines.images import data_url
from workbench.engines.server.engine import served_models
from workbench.inputs.cases import build_case
from workbench.inputs.prompt_rows import read_prompts
from workbench.inputs.rerunning import lane_settings
from workbench.inputs.settings_text import format_settings, parse_settings
from workbench.inputs.training_rows import rows_for_a_case
from workbench.schema.conversation import conversation
from workbench.schema.errors import WorkbenchError
from workbench.web.caller import Answer, Caller, call
from workbench.web.form.values import for_control
from workbench.web.form.whole import Form, as_shown, case_of, form_of
from workbench.web.hosting.links import case_in, query_for


def for_review(case: dict[str, Any], words: str) -> Answer:
    """A case, whole or partial, for the form. Nothing runs."""
    form = form_of(case)
    endpoints = (level.get("endpoint") for level in (form.shared, *form.lanes))
    named = ", ".join(dict.fromkeys(each for each in endpoints if isinstance(each, str)))
    return {"form": form.model_dump(), "notice": words + (f" Running it would contact {named}." if named else "")}


@contextmanager
def uploaded(caller: Caller, *tokens: str) -> Iterator[list[Path]]:
    files = list(map(caller.upload, tokens))
    try:
        yield files
    finally:
        caller.tab.discard(files)


@call
def as_yaml(caller: Caller, form: Form) -> str:
    settings = case_of(form, caller.public)
    try:
        # That gives numbers their types back.
        return format_settings(build_case(settings).model_dump(mode="json"))
    except WorkbenchError:
        return format_settings(settings)


@call
def from_yaml(caller: Caller, text: str) -> Answer:
    settings = parse_settings(text, "The YAML")
    needs_a_prompt = not settings.keys() & {"prompt", "messages", "prompts"}
    checked = build_case(settings | ({"prompt": "to come"} if needs_a_prompt else {})).model_dump(mode="json")
    return {"form": form_of(checked | ({"prompt": None} if needs_a_prompt else {})).model_dump()}


@call
def link(caller: Caller, form: Form, of_a_test: bool = False) -> str:
    return query_for(build_case(as_shown(case_of(form, caller.public), of_a_test=of_a_test)))


@call
def from_link(caller: Caller, case: str) -> Answer:
    return for_review(
        case_in(case).model_dump(mode="json"), "The link's case is in the form. Check it, then press Run."
    )


@call
def image(caller: Caller, upload: str) -> str:
    with uploaded(caller, upload) as (file,):
        return data_url(str(file))


@call
def rows(caller: Caller, upload: str) -> Any:
    """The rows go into the case itself, so that it needs no file."""
    with uploaded(caller, upload) as (file,):
        return for_control("trained_on", rows_for_a_case(file, caller.max_unpacked))


@call
def prompts(caller: Caller, upload: str) -> Answer:
    with uploaded(caller, upload) as (file,):
        found = read_prompts(str(file), caller.max_unpacked)
    written = [row.prompt if row.prompt and not row.expect else row.model_dump(mode="json") for row in found.rows]
    return {"prompts": for_control("prompts", written), "notice": " ".join(found.notes)}


@call
def models(caller: Caller, endpoint: str, keys: dict[str, str]) -> list[str]:
    case = build_case({"endpoint": endpoint, "model": "any", "prompt": "any"})
    caller.tab.keyring.take_typed(keys)
    (access := caller.tab.keyring.access).admit(case)
    if not (names := served_models(case, access)):
        raise WorkbenchError("The server lists no models. Check its address and its key, or type the served name.")
    return names


@call
def turns_after(caller: Caller, id: str, lane: str) -> Any:
    """The lane's conversation with its reply, and an empty result for each tool that it called."""
    trace = caller.finished(id)
    made, settings = trace.lane(lane), lane_settings(trace, lane)
    turns = conversation(settings.model_copy(update={"system": None}))
    calls = [
        {
            "id": f"call{len(turns):02}{number:03}",
            "type": "function",
            "function": {
                "name": each.name,
                "arguments": each.arguments
                if isinstance(each.arguments, str)
                else json.dumps(each.arguments, ensure_ascii=False),
            },
        }
        for number, each in enumerate(made.tool_calls)
    ]
    reply = {"role": "assistant", "content": made.text or (None if calls else "")} | (
        {"tool_calls": calls} if calls else {}
    )
    results = [{"role": "tool", "content": "", "tool_call_id": each["id"]} for each in calls]
    return for_control("messages", [*turns, reply, *results])

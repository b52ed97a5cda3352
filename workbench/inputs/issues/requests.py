"""Requests to a server as lanes, however each was written."""

import re
from dataclasses import replace
from typing import Any

from workbench.inputs.issues.addresses import NATIVE_PATH, addresses_in, endpoint_of, expanded, variables_in
from workbench.inputs.issues.draft import MOST_KEPT, LaneDraft, ParseState, Request
from workbench.inputs.issues.flags import SAMPLING, point_out, set_flags
from workbench.inputs.issues.paste import Paste
from workbench.inputs.issues.turns import is_plain, set_turns

_SETTINGS = {*SAMPLING, "model", "stop", "system", "tools", "tool_choice", "chat_template_kwargs"}
_WRAPPERS = ("extra_body", "options", "parameters", "sampling_params")
_OF_OWN_APIS = ({"inputs", "parameters"}, {"text", "sampling_params"})
_OF_OBSERVING = {"stream", "stream_options", "logprobs", "top_logprobs"}
FRAGMENT_KEYS = {*_SETTINGS, *_WRAPPERS, *_OF_OBSERVING, "prompt"}
# They change the reply, and a lane can send them as they are.
_PASSED_ON = re.compile(
    r"response_format|guided_\w+|structured_outputs|grammar|ignore_eos|skip_special_tokens|reasoning_effort|logit_bias"
    r"|parallel_tool_calls|add_generation_prompt|continue_final_message|add_special_tokens|enable_thinking"
)


def is_request(body: dict[str, Any]) -> bool:
    if isinstance(body.get("messages"), list) or any(each <= body.keys() for each in _OF_OWN_APIS):
        return True
    return isinstance(body.get("prompt"), str | list) and bool(body.keys() & {*_SETTINGS, *_WRAPPERS})


def requests_to_setups(paste: Paste, draft: ParseState) -> None:
    addresses, variables = addresses_in(paste.rest()), variables_in(paste.text)
    before: Request | None = None
    for request in sorted(draft.requests, key=lambda each: each.at)[:MOST_KEPT]:
        if not (request.whole or before or is_request(request.body) or request.body.keys() & FRAGMENT_KEYS):
            draft.ignored.append(f"The {request.source} at line {paste.line_at(request.at)}: it asks for no text.")
            continue
        setup = LaneDraft(request.at, request.source, "request", is_request=True)
        since = before.at if before else -1
        own = request.url or next((url for at, url in reversed(addresses) if since < at < request.at), None)
        url = own or (before.url if before else None) or next((url for _, url in addresses), None)
        body = _flat(request.body)
        if before and not request.whole:
            body = _completed(body, before.body)
            where = f"The {request.source} at line {paste.line_at(request.at)}"
            draft.assumed.append(f"{where} is not whole, so the rest comes from the request before it.")
        if url and (endpoint := endpoint_of(url := expanded(url, variables))):
            setup.settings["endpoint"] = endpoint
            if NATIVE_PATH.search(url[-40:]):
                setup.assumed["endpoint"] = "the report uses the server's own API, and lanes speak OpenAI's"
            elif not own and request.whole:
                setup.assumed["endpoint"] = "a request has no address of its own, and this is the nearest"
        _fill(setup, body, url or "", variables)
        draft.setups.append(setup)
        before = replace(request, body=body, url=url)
    if not (draft.setups or draft.launches) and "curl" in paste.text:
        for at, url in addresses[:1]:
            draft.setups.append(LaneDraft(at, "address", "request", {"endpoint": endpoint_of(url)}, is_request=True))


def _flat(body: dict[str, Any]) -> dict[str, Any]:
    flat = dict(body)
    for name in _WRAPPERS:
        if isinstance(flat.get(name), dict):
            flat |= flat.pop(name)
    return flat


def _completed(fragment: dict[str, Any], before: dict[str, Any]) -> dict[str, Any]:
    body = before | fragment
    if "prompt" in fragment and "messages" not in fragment:
        body.pop("messages", None)
    if isinstance(changed := body.pop("changed_turns", None), list):
        earlier = body.get("messages")
        turns = [each for each in earlier if isinstance(each, dict)] if isinstance(earlier, list) else []
        changed = [each for each in changed if isinstance(each, dict)]
        body["messages"] = _with_turn(turns, changed[0]) if len(changed) == 1 else changed
    return body


def _with_turn(turns: list[dict[str, Any]], turn: dict[str, Any]) -> list[dict[str, Any]]:
    """In place of the turn of that role that shares most words with it."""
    words = set(str(turn.get("content")).split())
    alike = [index for index, each in enumerate(turns) if turn.get("role") in (None, each.get("role"))]
    if not alike:
        return [turn, *turns] if turn.get("role") == "system" else [*turns, turn]
    index = max(reversed(alike), key=lambda at: len(words.intersection(str(turns[at].get("content")).split())))
    return [*turns[:index], turns[index] | turn, *turns[index + 1 :]]


def _fill(setup: LaneDraft, given: dict[str, Any], url: str, variables: dict[str, str]) -> None:
    body = {name: value for name, value in given.items() if value is not None}
    settings = setup.settings
    if isinstance(body.get("model"), str):
        body["model"] = expanded(body["model"], variables)
    setup.engine = "Ollama" if re.search(r":11434|/api/(?:chat|generate)", url) else ""
    passed = [name for name in body if _PASSED_ON.fullmatch(name) and is_plain(body[name])]
    for name in () if NATIVE_PATH.search(url[-40:]) else passed:
        point_out(setup, name, name, body[name])
        settings.setdefault("extra_body", {})[name] = body.pop(name)
    if "messages" in body:
        set_turns(setup, body.pop("messages"))
    elif prompt := body.pop("prompt", None) or body.pop("inputs", None) or body.pop("text", None):
        if isinstance(prompt, list) and isinstance(prompt[0], str):
            prompt, *others = prompt
            if others:
                setup.ignore(["the prompts after the first"], "a lane sends one")
        settings["prompt"] = prompt
        # Ollama's own API applies the model's template unless it is told not to.
        if body.pop("raw", None) or not url.endswith("/api/generate"):
            settings["template"] = "raw"
    setup.ignore(sorted(body.keys() & _OF_OBSERVING), "a lane streams and asks for logprobs by itself")
    set_flags(setup, {name: value for name, value in body.items() if name not in _OF_OBSERVING})

"""Calls through OpenAI's SDK, `requests` or `httpx`, and the answers that the SDK prints."""

import re
from typing import Any

from workbench.inputs.issues.draft import MOST_KEPT, ParseState, QuotedReply, Request
from workbench.inputs.issues.paste import Paste
from workbench.inputs.issues.python_script import Script
from workbench.inputs.issues.python_values import Call
from workbench.inputs.issues.requests import FRAGMENT_KEYS, is_request

_CREATE = re.compile(r"(?:^|\.)(?:completions|ChatCompletion|Completion)\.(?:a?create|stream|parse)$")
_OPENAI = "https://api.openai.com/v1"
_OF_THE_CLIENT = ("api_key", "api_base", "extra_headers", "extra_query", "timeout")


def read_sdk_calls(paste: Paste, draft: ParseState) -> None:
    found = [each for script in paste.scripts for call in script.calls if (each := _request(call, script, paste))]
    if not found:
        return
    draft.requests += [*found[:MOST_KEPT], *_fragment(paste, max(each.at for each in found))]
    draft.replies += list(filter(None, map(_reply, paste.scripts[0].calls)))[:MOST_KEPT]
    if any((each.url or "").startswith(_OPENAI) for each in found) and _OPENAI not in paste.text:
        draft.assumed.append("The client is given no address, so it is OpenAI's own, as in the SDK.")
    paste.take_python()


def _request(call: Call, script: Script, paste: Paste) -> Request | None:
    if call.verb in ("post", "request", "stream") and not _CREATE.search(call.name):
        body, url = call.argument(9, "json", "data"), call.argument(call.verb != "post", "url")
        if isinstance(body, dict) and is_request(body):
            return Request(call.at, "Python request", body, url if isinstance(url, str) else None)
    if call.name in ("ollama.chat", "ollama.generate"):
        body = dict(zip(("model", "messages" if call.verb == "chat" else "prompt"), call.args, strict=False))
        return Request(call.at, "Ollama call", body | call.keywords, f"http://localhost:11434/api/{call.verb}")
    if not _CREATE.search(call.name):
        return None
    given = call.args[0] if call.args and isinstance(call.args[0], dict) else call.keywords
    body = {name: value for name, value in given.items() if name not in _OF_THE_CLIENT}
    base = _base(call, script, paste)
    url = base and f"{base.rstrip('/')}{'/chat' if 'chat' in call.name.lower() else ''}/completions"
    return Request(call.at, "OpenAI SDK call", body, url, whole="model" in body and is_request(body))


def _base(call: Call, script: Script, paste: Paste) -> str | None:
    client: dict[str, Any] = {}
    if isinstance(call.on, Call):
        client = call.on.args[0] if call.on.args and isinstance(call.on.args[0], dict) else call.on.keywords
    names = ("base_url", "baseURL", "api_base", "azure_endpoint")
    given = [each[name] for each in (call.keywords, client) for name in names if name in each]
    for base in (*given, script.variable("openai.api_base"), script.variable("openai.base_url")):
        if isinstance(base, str):
            return base
    paste.effort.spend(len(paste.text) // 16)
    by_default = isinstance(call.on, Call) and call.on.verb in ("OpenAI", "AsyncOpenAI") and not given
    return _OPENAI if by_default and "OPENAI_BASE_URL" not in paste.text else None


def _fragment(paste: Paste, after: int) -> list[Request]:
    """Arguments that are shown again after the last call, without the call."""
    script = paste.scripts[0]
    later = [each for each in script.assignments if each[0] > after and each[1] in {*FRAGMENT_KEYS, "messages"}]
    body = {name: value for _, name, value in later if isinstance(value, str | int | float | list | dict)}
    script.read.update(body)
    return [Request(later[0][0], "part of a call", body, whole=False)] if body else []


def _reply(call: Call) -> QuotedReply | None:
    text = call.keywords.get({"ChatCompletionMessage": "content", "CompletionChoice": "text"}.get(call.name, ""))
    return QuotedReply(call.at, "server's answer", text) if isinstance(text, str) else None

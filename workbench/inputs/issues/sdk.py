"""Calls through OpenAI's SDK, `ollama`, `requests` or `httpx`."""

import re

from workbench.inputs.issues.draft import MOST_KEPT, ParseState, Request
from workbench.inputs.issues.python_script import Script
from workbench.inputs.issues.python_values import Call
from workbench.inputs.issues.requests import is_request

_CREATE = re.compile(r"(?:^|\.)(?:completions|ChatCompletion|Completion)\.(?:a?create|stream|parse)$")


def request_of(call: Call, script: Script, draft: ParseState) -> bool:
    """Whether the call is a request. If so it is added."""
    body, url = call.keywords.get("json", call.keywords.get("data")), call.argument(0, "url")
    if _CREATE.search(call.name):
        client = call.on.keywords if isinstance(call.on, Call) else {}
        url, body = client.get("base_url", script.variables.get("openai.api_base")), call.keywords
    elif call.name in ("ollama.chat", "ollama.generate"):
        body = dict(zip(("model", "messages" if call.verb == "chat" else "prompt"), call.args, strict=False))
        url, body = f"http://localhost:11434/api/{call.verb}", body | call.keywords
    elif not (call.verb in ("post", "request", "stream") and isinstance(body, dict) and is_request(body)):
        return False
    elif call.verb != "post":
        url = call.argument(1, "url")
    if len(draft.requests) < MOST_KEPT:
        draft.requests.append(Request(call.at, "Python request", body, url if isinstance(url, str) else None))
    return True

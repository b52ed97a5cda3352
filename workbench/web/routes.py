"""The page's own routes. Each request stands alone, so a dropped connection loses nothing."""

import asyncio
import json
import logging
import re
import secrets
from collections.abc import Awaitable, Callable
from importlib import import_module
from pathlib import Path
from pkgutil import iter_modules
from time import monotonic
from typing import Any
from urllib.parse import quote

from pydantic import BaseModel, ValidationError
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from workbench.export.export import Exported
from workbench.schema.errors import WorkbenchError
from workbench.web import calls
from workbench.web.caller import CALLS, Caller, PageServer
from workbench.web.hosting.visitors import LONGEST_NAME, visitor_of
from workbench.web.open_result import OpenResult
from workbench.web.wording import for_the_page

for _module in iter_modules(calls.__path__, f"{calls.__name__}."):
    import_module(_module.name)

# While a job runs, a request for news waits this long for some, and looks this often.
_WAIT_S, _LOOK_S = 1, 0.05
_LONGEST_FILE_NAME = 120


class Known(BaseModel):
    """What a tab has: the result that it follows, how much of that one's log, and its version of the history."""

    id: str | None = None
    log: str | None = None
    have: int = 0
    history: str | None = None


def routes(server: PageServer) -> list[Route]:
    def route(path: str, answer: Callable[[Caller, Request], Awaitable[Response]]) -> Route:
        async def endpoint(request: Request) -> Response:
            try:
                return await answer(await _caller(server, request), request)
            except WorkbenchError as error:
                return _json({"error": for_the_page(str(error))}, 422)
            except ValidationError as error:
                first = error.errors()[0]
                return _json({"error": f"{'.'.join(map(str, first['loc']))}: {first['msg']}."}, 400)
            except HTTPException:
                raise
            except Exception:
                logging.getLogger(__name__).exception("A request failed")
                return _json({"error": "The workbench itself failed. Its log has the details."}, 500)

        return Route(f"/workbench/{path}", endpoint, methods=["POST"])

    return [route("news", _news), route("upload", _upload), route("call/{name}", _call)]


async def _caller(server: PageServer, request: Request) -> Caller:
    if not await request.app.is_authenticated(request):
        raise HTTPException(401, "Your login has ended.")
    visitor, tab = visitor_of(request), request.headers.get("x-workbench-tab", "")[:LONGEST_NAME]
    if not (visitor.browser and tab):
        raise HTTPException(400, "The request does not say which browser and tab it is from.")
    return server.caller(await request.app.get_current_user(request), visitor, tab)


async def _call(caller: Caller, request: Request) -> Response:
    if not (function := CALLS.get(request.path_params["name"])):
        raise HTTPException(404, "The workbench has no such route.")
    answer = await run_in_threadpool(lambda given: function(caller, **given), await request.json())
    if isinstance(answer, Exported):
        return Response(
            answer.text.encode(),
            media_type="application/octet-stream",
            headers={"x-file-name": quote(answer.file_name)},
        )
    return _json({"answer": answer})


async def _upload(caller: Caller, request: Request) -> Response:
    name = re.sub(r"[/\\:\x00-\x1f]", "_", request.query_params.get("name", "")).encode(errors="replace")
    token = secrets.token_hex(16)
    file = Path(
        caller.server.scratch,
        "uploads",
        token,
        name[-_LONGEST_FILE_NAME:].decode(errors="ignore").strip(". ") or "file",
    )
    file.parent.mkdir(parents=True)
    try:
        with file.open("wb") as written:
            async for part in request.stream():
                written.write(part)
    except BaseException:
        caller.tab.discard([file])
        raise
    caller.tab.uploads[token] = file
    return _json({"answer": token})


async def _news(caller: Caller, request: Request) -> Response:
    known, news, result = Known.model_validate(await request.json()), dict[str, Any](), None
    try:
        result = await run_in_threadpool(caller.result, known.id) if known.id else None
    except WorkbenchError as error:
        news["gone"] = for_the_page(str(error))
    for followed in filter(None, [result, *caller.tab.started]):
        followed.seen_at = monotonic()
    deadline = monotonic() + _WAIT_S
    while _is_busy(caller, result) and monotonic() < deadline:
        await asyncio.sleep(_LOOK_S)
        if result and (result.log.id, len(result.log)) != (known.log, known.have):
            break
    # Read before the log, so that a result that is no longer busy comes whole.
    news["running"] = [
        each.id for each in caller.server.results.all() if each.is_busy and each.history.folder == caller.history.folder
    ]
    caller.tab.started = [each for each in caller.tab.started if each.is_busy]
    news["own"] = [each.id for each in caller.tab.started]
    if (version := caller.history.version) != known.history:
        entries = await run_in_threadpool(caller.history.entries)
        news["history"] = {"version": version, "entries": [each.model_dump() for each in entries]}
    messages = "[]"
    if result:
        log = result.log
        news |= {"log": log.id, "from": known.have if log.id == known.log else 0}
        messages = log.since(news["from"])
    return Response(f'{json.dumps(news)[:-1]},"messages":{messages}}}', media_type="application/json")


def _is_busy(caller: Caller, result: OpenResult | None) -> bool:
    return any(each.is_busy for each in filter(None, [result, *caller.tab.started]))


def _json(document: object, status: int = 200) -> Response:
    return Response(json.dumps(document, allow_nan=False), status, media_type="application/json")

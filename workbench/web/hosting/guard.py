"""Stands before all routes, and lets through only what the page itself asks for."""

import json
import re
from pathlib import Path
from typing import Any

from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from workbench.inputs.bounded_yaml import check_shape
from workbench.schema.limits import (
    MAX_REQUEST_BYTES,
    MAX_TRACE_BYTES,
    PUBLIC_ADDRESS_UPLOAD_BYTES,
    PUBLIC_BROWSER_UPLOAD_BYTES,
    PUBLIC_UPLOAD_BYTES,
    PUBLIC_UPLOAD_KEPT_S,
)
from workbench.web.hosting.config import ServerConfig
from workbench.web.hosting.origins import check_site
from workbench.web.hosting.uploads import LEAST_BYTES, Uploads
from workbench.web.hosting.visitors import LoginDelays, Shares, visitor_of

# Left out of Gradio's: files, uploads, the proxy, deep links, direct calls, docs, monitoring and its run history.
_READ = re.compile(
    r"/(|config/?|theme\.css|favicon\.ico|manifest\.json|robots\.txt|logout|(assets|static|svelte)/.*)"
    r"|/gradio_api/(info/?|app_id|startup-events|queue/data)"
)
_WRITE = re.compile(r"/login/?|/gradio_api/(queue/join|run/predict)|/workbench/(news|upload|call/\w+)")


class RequestGuard:
    def __init__(self, app: ASGIApp, *, uploads: Path, config: ServerConfig) -> None:
        self._app, self._config, self._logins = app, config, LoginDelays()
        self._uploads = Uploads(uploads) if config.access.public else None
        self._upload_shares = Shares(PUBLIC_BROWSER_UPLOAD_BYTES, PUBLIC_ADDRESS_UPLOAD_BYTES)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            if scope["type"] == "lifespan":
                await self._app(scope, receive, send)
            return
        try:
            await self._serve(Request(scope, receive), send)
        except HTTPException as refused:
            await JSONResponse({"error": refused.detail}, refused.status_code)(scope, receive, send)
        except ClientDisconnect:
            pass

    async def _serve(self, request: Request, send: Send) -> None:
        check_site(request, self._config.hosts, any_host=bool(self._config.logins or self._config.access.public))
        path = request.scope["path"].removeprefix(request.scope.get("root_path", "")) or "/"
        route = (_READ if request.method in ("GET", "HEAD") else _WRITE).fullmatch(path)
        if not route or "deep_link" in request.query_params:
            raise HTTPException(404, "The workbench has no such route.")
        if path == "/workbench/upload":
            await self._upload(request, send)
        elif path.startswith("/login"):
            await self._login(request, send)
        elif route.re is _WRITE:
            await self._event(request, send, is_json=True)
        else:
            # Several people may share a login, and Gradio would log out all of them.
            scope = {**request.scope, "query_string": b"all_session=false"} if path == "/logout" else request.scope
            await self._app(scope, request.receive, self._page_headers(send) if path == "/" else send)

    async def _login(self, request: Request, send: Send) -> None:
        await self._logins.wait(address := visitor_of(request).address)

        async def sending(message: Message) -> None:
            if message.get("status") == 200:
                self._logins.succeeded(address)
            await send(message)

        await self._event(request, sending, is_json=False)

    def _page_headers(self, send: Send) -> Send:
        async def sending(message: Message) -> None:
            # A Space is shown in a frame. Elsewhere a frame could only trick the owner into clicking.
            if message["type"] == "http.response.start" and not self._config.access.public:
                MutableHeaders(scope=message).append("x-frame-options", "SAMEORIGIN")
            await send(message)

        return sending

    async def _event(self, request: Request, send: Send, is_json: bool) -> None:
        body = b"".join([part async for part in Request(request.scope, _at_most(MAX_REQUEST_BYTES, request)).stream()])
        if is_json and _names_a_file(_parsed(body)) and "/gradio_api/" in request.scope["path"]:
            raise HTTPException(403, "The workbench's events take no files.")
        unread: list[Message] = [{"type": "http.request", "body": body}]

        async def receive() -> Message:
            return unread.pop() if unread else await request.receive()

        await self._app(request.scope, receive, send)

    async def _upload(self, request: Request, send: Send) -> None:
        if not self._uploads:
            await self._app(request.scope, _at_most(MAX_TRACE_BYTES, request), send)
            return
        receive, size = (
            _at_most(PUBLIC_UPLOAD_BYTES, request),
            max(_length(request) or PUBLIC_UPLOAD_BYTES, LEAST_BYTES),
        )
        if not self._upload_shares.take(visitor_of(request), size, PUBLIC_UPLOAD_KEPT_S):
            raise HTTPException(429, "You have uploaded as much as one visitor may. Try again in ten minutes.")
        with self._uploads.room_for(size) as fits:
            if not fits:
                raise HTTPException(507, "This workbench holds all the uploads that it can. Try again in a while.")
            await self._app(request.scope, receive, send)


def _names_a_file(value: Any) -> bool:
    """Gradio would download a file that is given as a URL."""
    if isinstance(value, dict):
        return "path" in value or any(map(_names_a_file, value.values()))
    return isinstance(value, list) and any(map(_names_a_file, value))


def _parsed(body: bytes) -> dict[str, Any]:
    try:
        check_shape(event := json.loads(body))
    except (ValueError, RecursionError):
        event = None
    if not isinstance(event, dict):
        raise HTTPException(400, "An event should be a JSON object within the limits.")
    return event


def _length(request: Request) -> int:
    declared = request.headers.get("content-length", "")
    return int(declared) if declared.isdecimal() and "transfer-encoding" not in request.headers else 0


def _at_most(most: int, request: Request) -> Receive:
    too_large, received = HTTPException(413, f"That is over the limit of {most // 2**20} MiB."), 0
    if _length(request) > most:
        raise too_large

    async def receive() -> Message:
        nonlocal received
        message = await request.receive()
        if (received := received + len(message.get("body", b""))) > most:
            raise too_large
        return message

    return receive

"""Stands before Gradio's routes, and lets through only what the page itself asks for."""

import json
import re
import secrets
from collections import OrderedDict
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
    PUBLIC_ADDRESS_UPLOAD_BYTES,
    PUBLIC_BROWSER_UPLOAD_BYTES,
    PUBLIC_TABS,
    PUBLIC_UPLOAD_BYTES,
    PUBLIC_UPLOAD_KEPT_S,
)
from workbench.web.hosting.config import ServerConfig
from workbench.web.hosting.origins import check_site
from workbench.web.hosting.uploads import LEAST_BYTES, Uploads
from workbench.web.hosting.visitors import COOKIE, LONGEST_NAME, LoginDelays, Presence, Shares, visitor_of

# Left out: the proxy, deep links (which write password boxes to disk), direct calls, docs, monitoring and history.
_READ = re.compile(
    r"/(|config/?|theme\.css|favicon\.ico|manifest\.json|robots\.txt|logout|(assets|static|svelte)/.*)"
    r"|/gradio_api/(info/?|app_id|startup-events|queue/data|upload_progress|heartbeat/(?P<session>[^/]+)"
    r"|file=(?P<file>.+))"
)
_WRITE = re.compile(r"/login/?|/gradio_api/(queue/join|run/predict|cancel|reset/?|component_server/?|upload)")
_UPLOAD = "/gradio_api/upload"
# An upload's headers and boundaries.
_WRAPPING_BYTES = 2**16
_SESSIONS = 20 * PUBLIC_TABS


class RequestGuard:
    def __init__(self, app: ASGIApp, *, folder: Path, config: ServerConfig, presence: Presence) -> None:
        self._app, self._folder, self._config, self._presence = app, folder, config, presence
        self._uploads = Uploads(folder) if config.access.public else None
        self._upload_shares = Shares(PUBLIC_BROWSER_UPLOAD_BYTES, PUBLIC_ADDRESS_UPLOAD_BYTES)
        self._logins = LoginDelays()
        self._browsers: OrderedDict[str, str | None] = OrderedDict()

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
        named = route.groupdict()
        if named.get("file"):
            self._check_file(named["file"])
        for session in [named.get("session"), *request.query_params.getlist("session_hash")]:
            self._check_session(session, request)
        if path == _UPLOAD and self._uploads:
            await self._upload(request, send, self._uploads)
        elif path.startswith("/login"):
            await self._login(request, send)
        elif path != _UPLOAD and route.re is _WRITE:
            await self._event(request, send, is_json=True)
        elif path.endswith("/queue/data"):
            with self._presence.listening(request.query_params.get("session_hash")):
                await self._app(request.scope, request.receive, send)
        else:
            await self._app(request.scope, request.receive, self._page_headers(request, send) if path == "/" else send)

    async def _login(self, request: Request, send: Send) -> None:
        await self._logins.wait(address := visitor_of(request).address)

        async def sending(message: Message) -> None:
            if message.get("status") == 200:
                self._logins.succeeded(address)
            await send(message)

        await self._event(request, sending, is_json=False)

    def _page_headers(self, request: Request, send: Send) -> Send:
        async def sending(message: Message) -> None:
            # A Space is shown in a frame. Elsewhere a frame could only trick the owner into clicking.
            if message["type"] == "http.response.start" and not self._config.access.public:
                MutableHeaders(scope=message).append("x-frame-options", "SAMEORIGIN")
            await send(message)

        return _with_cookie(request, sending)

    async def _event(self, request: Request, send: Send, is_json: bool) -> None:
        body = b"".join([part async for part in Request(request.scope, _at_most(MAX_REQUEST_BYTES, request)).stream()])
        if is_json:
            event = _parsed(body)
            self._check_session(event.get("session_hash"), request)
            self._check_files(event.get("data"))
        unread: list[Message] = [{"type": "http.request", "body": body}]

        async def receive() -> Message:
            return unread.pop() if unread else await request.receive()

        await self._app(request.scope, receive, send)

    async def _upload(self, request: Request, send: Send, uploads: Uploads) -> None:
        """Gradio limits each file, and takes a thousand of them at a time."""
        most = PUBLIC_UPLOAD_BYTES + _WRAPPING_BYTES
        receive = _at_most(most, request)
        size = max(_length(request) or most, LEAST_BYTES)
        if not self._upload_shares.take(visitor_of(request), size, PUBLIC_UPLOAD_KEPT_S):
            raise HTTPException(429, "You have uploaded as much as one visitor may. Try again in ten minutes.")
        with uploads.room_for(size) as fits:
            if not fits:
                raise HTTPException(507, "This workbench holds all the uploads that it can. Try again in a while.")
            await self._app(request.scope, receive, send)

    def _check_files(self, value: Any) -> None:
        """Gradio would download a file that is given as a URL."""
        if isinstance(value, dict) and isinstance(value.get("path"), str):
            self._check_file(value["path"])
        for inner in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
            self._check_files(inner)

    def _check_file(self, path: str) -> None:
        if ".." in Path(path).parts or not Path(path).is_relative_to(self._folder):
            raise HTTPException(403, "The workbench opens only files that were uploaded to it or made by it.")

    def _check_session(self, session: object, request: Request) -> None:
        """A session's name is its secret, but it shows in URLs and so in logs. A cookie ties it to its browser."""
        if session is None:
            return
        if not isinstance(session, str) or len(session) > LONGEST_NAME:
            raise HTTPException(400, "That is not the name of a session.")
        browser = visitor_of(request).browser
        # Some browsers keep no cookies in a frame, which is how a Space is shown.
        if self._browsers.setdefault(session, browser) not in (None, browser):
            raise HTTPException(403, "That session belongs to another browser. Reload the page.")
        self._browsers.move_to_end(session)
        if len(self._browsers) > _SESSIONS:
            self._browsers.popitem(last=False)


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


def _with_cookie(request: Request, send: Send) -> Send:
    async def sending(message: Message) -> None:
        if message["type"] == "http.response.start" and COOKIE not in request.cookies:
            secure = "https" in (request.url.scheme, request.headers.get("x-forwarded-proto"))
            rules = "SameSite=None; Secure; Partitioned" if secure else "SameSite=Lax"
            cookie = f"{COOKIE}={secrets.token_urlsafe(24)}; Path=/; HttpOnly; {rules}"
            MutableHeaders(scope=message).append("set-cookie", cookie)
        await send(message)

    return sending

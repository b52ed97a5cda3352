"""One lane's way to its server. It follows no redirect and retries nothing."""

import asyncio
import json
from contextlib import AbstractAsyncContextManager, suppress
from functools import cache
from ssl import SSLContext
from typing import Any

import httpx

from workbench.engines.server.failures import ExchangeError
from workbench.engines.server.frames import mapping, parse_json
from workbench.engines.server.wire import Body
from workbench.schema.endpoints import Endpoint
from workbench.schema.limits import SERVER_CONNECT_S

# A server that is slow to describe itself is not waited for.
_ASIDE_S = 3
# Shorter keys, such as "EMPTY", are also words that a reply may hold.
_UNMISTAKABLE_KEY = 12


@cache
def _certificates() -> SSLContext:
    # Reading them takes long enough to show in another lane's arrival times.
    return httpx.create_ssl_context()


class Connection:
    def __init__(self, endpoint: Endpoint, key: str | None, *, use_proxy: bool) -> None:
        self.endpoint, self._key = endpoint, key
        # Compression makes proxies wait for more to compress.
        headers = {"Accept-Encoding": "identity", "Content-Type": "application/json"}
        self.client = httpx.AsyncClient(
            headers=headers | ({"Authorization": f"Bearer {key}"} if key else {}),
            timeout=httpx.Timeout(None, connect=SERVER_CONNECT_S),
            # A connection that the server has just closed would look like a cut.
            limits=httpx.Limits(max_keepalive_connections=0),
            verify=_certificates(),
            trust_env=use_proxy and not endpoint.is_this_machine,
        )

    def send(self, url: str, body: object = None) -> AbstractAsyncContextManager[httpx.Response]:
        content = None if body is None else json.dumps(body).encode()
        return self.client.stream("GET" if body is None else "POST", url, content=content)

    async def ask(self, url: str, body: object = None) -> dict[str, Any]:
        """What the server says on the side, or nothing if it does not."""
        with suppress(httpx.HTTPError, TimeoutError, ExchangeError, ValueError):
            async with asyncio.timeout(_ASIDE_S), self.send(url, body) as response:
                if response.is_success:
                    return mapping(parse_json(self.without_key(await whole_body(response))))
        return {}

    def without_key(self, data: bytes, *, is_error: bool = False) -> bytes:
        """Servers repeat a key in their errors."""
        if not self._key or (len(self._key) < _UNMISTAKABLE_KEY and not is_error):
            return data
        escaped = json.dumps(self._key)[1:-1]
        for spelling in (self._key, escaped, escaped.replace("/", "\\/")):
            data = data.replace(spelling.encode(), b"[key]")
        return data


def body_of(response: httpx.Response) -> Body:
    return Body(response.headers.get("content-encoding", ""))


async def whole_body(response: httpx.Response) -> bytes:
    body = body_of(response)
    async for chunk in response.aiter_raw():
        body.keep(body.plain(chunk))
    return body.kept

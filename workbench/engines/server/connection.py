"""One lane's way to its server. It follows no redirect and retries nothing."""

import asyncio
import codecs
import json
from contextlib import AbstractAsyncContextManager, suppress
from functools import cache
from ssl import SSLContext
from typing import Any

import httpx

from workbench.chat.openai import mapping
from workbench.engines.server.failures import ExchangeError
from workbench.engines.server.frames import parse_json
from workbench.engines.server.wire import check_size
from workbench.schema.endpoints import Endpoint
from workbench.schema.errors import WorkbenchError
from workbench.schema.limits import SERVER_CONNECT_S
from workbench.text.redactor import KEY

# A server that is slow to describe itself is not waited for.
_ASIDE_S = 3
# Shorter keys, such as "EMPTY", are also words that a reply may hold.
_UNMISTAKABLE_KEY = 12


@cache
def _certificates() -> SSLContext:
    # Reading them takes long enough to show in another lane's arrival times.
    return httpx.create_ssl_context()


def _client(**options: Any) -> httpx.AsyncClient:
    try:
        return httpx.AsyncClient(**options)
    except (ImportError, ValueError) as error:
        raise WorkbenchError(
            "The proxy in ALL_PROXY or HTTPS_PROXY cannot be used. For SOCKS, run `pip install 'httpx[socks]'`; or "
            "list the server in NO_PROXY."
        ) from error


class Connection:
    def __init__(self, endpoint: Endpoint, key: str | None, *, use_proxy: bool) -> None:
        self.endpoint, self._key = endpoint, key
        self.telling_key = key if key and len(key) >= _UNMISTAKABLE_KEY else None
        # Compression makes proxies wait for more to compress.
        headers = {"Accept-Encoding": "identity", "Content-Type": "application/json"}
        self.client = _client(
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

    async def ask(self, url: str, body: object = None, wait_s: float = _ASIDE_S) -> dict[str, Any]:
        """What the server says on the side, or nothing if it does not."""
        return mapping(await self.ask_for_json(url, body, wait_s))

    async def ask_for_json(self, url: str, body: object = None, wait_s: float = _ASIDE_S) -> Any:
        with suppress(httpx.HTTPError, TimeoutError, ExchangeError, ValueError):
            async with asyncio.timeout(wait_s), self.send(url, body) as response:
                if response.is_success:
                    return parse_json(self.without_key(await whole_body(response)))
        return None

    def without_key(self, data: bytes, *, is_error: bool = False) -> bytes:
        """Servers repeat a key in their errors."""
        if not self._key or not (self.telling_key or is_error):
            return data
        escaped = json.dumps(self._key)[1:-1]
        for spelling in (self._key, escaped, escaped.replace("/", "\\/")):
            data = data.replace(spelling.encode(), KEY.encode())
        return data


async def whole_body(response: httpx.Response) -> bytes:
    body = bytearray()
    async for chunk in response.aiter_bytes():
        body += chunk
        check_size(len(body))
    return bytes(body).removeprefix(codecs.BOM_UTF8)

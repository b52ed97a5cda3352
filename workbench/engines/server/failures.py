"""Why an exchange with a server failed, as a cause and a way out."""

import errno
import re
import socket
import ssl
import time
from collections.abc import Iterator
from email.utils import mktime_tz, parsedate_tz
from typing import Any

from workbench.schema.server import Failure, FailureKind, ServerExchange
from workbench.text.display import readable, shortened

_LONGEST_QUOTE = 400
_MODELS_SHOWN = 8
_NO_SUCH_MODEL = re.compile(
    r"model\b.{0,200}(not found|not exist|not served|not available)|(unknown|invalid|no such) model|is pinned to", re.I
)


class ExchangeError(Exception):
    def __init__(self, kind: FailureKind, message: str, *, status: int | None = None, words: str = "") -> None:
        super().__init__(message)
        self.failure = Failure(kind=kind, message=message, status=status)
        # What the server itself said.
        self.words = words


def error_words(document: Any) -> str:
    """The message in an error body, wherever this server keeps it."""
    if isinstance(document, list):
        return "; ".join(map(error_words, document[:10]))
    if not isinstance(document, dict):
        return quotation(str(document))
    if "loc" in document and isinstance(document["loc"], list):
        return quotation(f"{'.'.join(map(str, document['loc']))}: {document.get('msg')}")
    said = next((document[key] for key in ("error", "message", "detail") if document.get(key)), None)
    return quotation(str(document)) if said is None else error_words(said)


def quotation(text: str) -> str:
    line = readable(" ".join(text[: 8 * _LONGEST_QUOTE].split()).encode(errors="surrogatepass"))
    return shortened(line, _LONGEST_QUOTE)


def from_status(status: int, words: str, location: str | None, served: ServerExchange) -> ExchangeError:
    said, asked = f' It said: "{words}"' if words else "", served.request.get("model")
    kind: FailureKind = "status"
    if status in (401, 403):
        kind = "key"
        problem = "refused the key" if served.sent_key else "wants a key, and none was sent"
        hint = "Check it." if served.sent_key else "Give it by `api_key_env`, or in the page's API key box."
        message = f"The server {problem} (HTTP {status}). {hint}{said}"
    elif 300 <= status < 400:
        kind, target = "redirect", quotation((location or "another address").partition("?")[0])
        message = f"The server redirects to {target}, and redirects are not followed. Make that the `endpoint`."
    elif status < 500 and (_NO_SUCH_MODEL.search(words) or (status == 404 and _is_unlisted(served))):
        kind, more = "model", len(served.models) - _MODELS_SHOWN
        names = ", ".join(served.models[:_MODELS_SHOWN]) + (f" and {more:,} more" if more > 0 else "")
        offer = f"It serves: {names}. Set `model` to one of them." if names else "It does not list its models."
        message = f'The server has no model named "{asked}" (HTTP {status}). {offer}{said}'
    elif status in (404, 405):
        message = f"Nothing answers at {served.url} (HTTP {status}). Check the path in `endpoint`.{said}"
    else:
        message = f"The server answered HTTP {status}.{said}"
    return ExchangeError(kind, message, status=status, words=words)


def from_frame(words: str) -> ExchangeError:
    return ExchangeError("error-frame", f'The server sent an error under HTTP 200: "{words}"', words=words)


def seconds_to_wait(retry_after: str) -> float | None:
    """The header holds seconds, or a date."""
    if re.fullmatch(r"\d{1,9}(\.\d+)?", retry_after, re.ASCII):
        return float(retry_after)
    date = parsedate_tz(retry_after)
    return max(mktime_tz(date) - time.time(), 0) if date and date[0] < 10_000 else None


def _is_unlisted(served: ServerExchange) -> bool:
    return bool(served.models) and served.request.get("model") not in served.models


def from_network(error: Exception, origin: str, *, connected: bool, answering: bool) -> ExchangeError:
    if answering:
        return ExchangeError("cut", "The connection was cut before the reply ended. Look in the server's log.")
    if connected:
        return ExchangeError("hung-up", "The server closed the connection without an answer. Look in its log.")
    causes = list(_causes(error))
    if any(getattr(cause, "errno", None) == errno.ECONNREFUSED for cause in causes):
        why = "the connection was refused. Start the server, or check the port in `endpoint`"
    elif any(isinstance(cause, socket.gaierror) for cause in causes):
        why = "no host has that name. Check `endpoint`"
    elif secure := next((cause for cause in causes if isinstance(cause, ssl.SSLError)), None):
        why = f"TLS failed ({secure.reason}). Name its authority in SSL_CERT_FILE, or use http:// if it has no TLS"
    elif any(isinstance(cause, TimeoutError) for cause in causes):
        why = "connecting timed out. Check the address, and any firewall on the way"
    else:
        why = f"{type(error).__name__}. Check the address and the proxy"
    return ExchangeError("connection", f"Cannot reach {origin}: {why}.")


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        for inner in getattr(error, "exceptions", ()):
            yield from _causes(inner)
        error = error.__cause__ or error.__context__

"""A server's address, however it was written."""

import re
from dataclasses import dataclass
from urllib.parse import urlsplit

_API_PATH = re.compile(r"(/chat)?/completions$")
_DEFAULT_PORTS = {"http": 80, "https": 443}


@dataclass(frozen=True)
class Endpoint:
    """`origin` is scheme, host and port. `base` leads the API's paths, and mostly ends in `/v1`."""

    origin: str
    base: str
    # What the address itself asks for, where it is a full path.
    wants_chat: bool | None = None

    @property
    def root(self) -> str:
        """Where servers keep what is not OpenAI's, such as `/tokenize`."""
        return self.base.removesuffix("/v1")

    @property
    def is_this_machine(self) -> bool:
        return bool(re.fullmatch(r"localhost|127(\.\d+){3}|0\.0\.0\.0|::1", urlsplit(self.origin).hostname or ""))

    def url(self, *, chat: bool) -> str:
        return f"{self.base}/chat/completions" if chat else f"{self.base}/completions"


def parse_endpoint(text: str) -> Endpoint:
    """Takes a base URL with or without `/v1`, or a full path. Raises `ValueError`, which never repeats the text."""
    try:
        parts = urlsplit(text if "://" in text else f"http://{text}")
        port, host = parts.port, (parts.hostname or "").encode("idna").decode()
    except ValueError:
        raise ValueError("should be a URL such as http://127.0.0.1:8000/v1") from None
    if "@" in parts.netloc or parts.query or parts.fragment:
        raise ValueError("should hold no password and no query, since traces keep it. Give the key by `api_key_env`")
    plain = re.fullmatch(r"[\w.:-]+", host, re.ASCII) and re.fullmatch(r"[\w./~%:+=@-]*", parts.path, re.ASCII)
    if parts.scheme not in _DEFAULT_PORTS or not plain or port == 0 or {".", ".."} & set(parts.path.split("/")):
        raise ValueError("should be a URL such as http://127.0.0.1:8000/v1")
    origin = f"{parts.scheme}://{f'[{host}]' if ':' in host else host}"
    origin += f":{port}" if port not in (None, _DEFAULT_PORTS[parts.scheme]) else ""
    path = parts.path.rstrip("/")
    if full := _API_PATH.search(path):
        return Endpoint(origin, origin + path[: full.start()], wants_chat=bool(full[1]))
    versioned = any(re.fullmatch(r"v\d+\w*", part) for part in path.split("/"))
    return Endpoint(origin, origin + path + ("" if versioned else "/v1"))

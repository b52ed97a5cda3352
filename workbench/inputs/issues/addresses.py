"""Servers' addresses in a report, and the `endpoint` that each stands for."""

import re
from itertools import islice

from workbench.inputs.issues.draft import MOST_KEPT
from workbench.schema.endpoints import parse_endpoint

# Servers' own APIs, beside which each also serves OpenAI's.
NATIVE_PATH = re.compile(r"/(?:api/(?:chat|generate)|generate(?:_stream)?|completion)/?$")
_URL = re.compile(
    r"(?:https?://|(?<![\w./@:-])(?=localhost:\d|\d{1,3}\.\d{1,3}\.\d{1,3}\.\d{1,3}:\d|\$\{?\w{1,60}+\}?/))"
    r"[\w.:/@%~+=${}\[\]-]{1,500}+",
    re.ASCII,
)
_OF_AN_API = re.compile(r"/(?:v\d\w{0,8}|completions)/?$")
_RAW_HTTP = re.compile(r"(?m)^POST (/\S{1,200}) HTTP/[\d.]{1,3}\n(?:[\w-]{1,40}: .{0,200}\n){0,8}?Host: (\S{1,200})")
_ASSIGNED = re.compile(r"""(?m)^[ \t]*+(?:export |set |\$env:|\$)?(\w{1,60})[ ]?=[ ]?["']?([^\s"']{1,500})""")
_VARIABLE = re.compile(r"\$\{(\w+)\}|\$(?:env:)?(\w+)|%([A-Z_]{3,})%")


def addresses_in(text: str) -> list[tuple[int, str]]:
    urls = ((match.start(), match[0].rstrip(".:]")) for match in _URL.finditer(text))
    found = [(at, url) for at, url in urls if _OF_AN_API.search(url) or NATIVE_PATH.search(url)]
    found += [(match.start(), match[2] + match[1]) for match in _RAW_HTTP.finditer(text)]
    return sorted(found)[:MOST_KEPT]


def variables_in(text: str) -> dict[str, str]:
    """Those that the report itself sets. This machine's are never read."""
    return {match[1]: match[2] for match in islice(_ASSIGNED.finditer(text), 16 * MOST_KEPT)}


def expanded(text: str, variables: dict[str, str]) -> str:
    return _VARIABLE.sub(lambda use: variables.get(use[1] or use[2] or use[3], use[0]), text, count=8)


def endpoint_of(url: str) -> str | None:
    """Without password and query. `None` where the address is a placeholder."""
    url = re.sub(r"^<(http.*)>$|^\[(http[^\]]*)\]\(.*", lambda link: link[1] or link[2], url[:1000])
    url = NATIVE_PATH.sub("", re.sub(r"(^|://)[^/]*@", r"\1", re.split(r"[?#]", url)[0], count=1))
    try:
        endpoint = parse_endpoint(url)
    except ValueError:
        return None
    # A base with no version in it would be given one, so then the whole path stays.
    if parse_endpoint(endpoint.base).base != endpoint.base:
        return endpoint.url(chat=bool(endpoint.wants_chat))
    return endpoint.base

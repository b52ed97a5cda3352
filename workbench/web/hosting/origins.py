"""Which sites may talk to the page. A foreign one can reach loopback through a visitor's browser."""

import ipaddress
import re
from collections.abc import Sequence

from starlette.exceptions import HTTPException
from starlette.requests import Request

_HINT = "If that is yours, start the workbench with --allow-host and that name."


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host == "localhost" or host.endswith(".localhost")


def check_site(request: Request, listed: Sequence[str], *, any_host: bool) -> None:
    """With `any_host`, a login or public mode stands guard, and only the Origin is checked."""
    host, origin = request.headers.get("host", "").lower(), request.headers.get("origin")
    if not (any_host or is_loopback(_name(host)) or _is_listed(host, listed)):
        raise HTTPException(403, f"This workbench answers only on loopback, and was asked for another host. {_HINT}")
    if origin is not None:
        site = origin.lower().partition("://")[2]
        # A proxy may drop the port from Host. On loopback, another port is another program.
        is_own = bool(site) and host in (site, site if is_loopback(_name(site)) else _name(site))
        if not (is_own or _is_listed(site, listed)):
            raise HTTPException(403, f"This request comes from another site. {_HINT}")


def _name(host: str) -> str:
    return re.sub(r":\d*$", "", host)


def _is_listed(host: str, listed: Sequence[str]) -> bool:
    return host in listed or _name(host) in listed

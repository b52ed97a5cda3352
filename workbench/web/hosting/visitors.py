"""Who is asking, and how much of the queue and the disk they hold."""

import asyncio
import ipaddress
import math
import threading
from dataclasses import dataclass, field
from time import monotonic
from typing import NamedTuple

from starlette.requests import Request

LONGEST_NAME = 128
_FIRST_DELAY_S, _LONGEST_DELAY_S, _FORGIVEN_S = 0.25, 8, 900


class Visitor(NamedTuple):
    address: str
    # A secret that the page makes up and keeps. A cookie would not do, since a Space is shown in a frame.
    browser: str | None


def visitor_of(request: Request) -> Visitor:
    """Behind a proxy, the address is the last one on the way that is not a private network's own."""
    hops = [*request.headers.get("x-forwarded-for", "").split(","), request.client.host if request.client else ""]
    address = next((hop.strip() for hop in reversed(hops) if _is_global(hop.strip())), hops[-1])
    return Visitor(address, request.headers.get("x-workbench-browser", "")[:LONGEST_NAME] or None)


def _is_global(address: str) -> bool:
    try:
        return ipaddress.ip_address(address).is_global
    except ValueError:
        return False


@dataclass
class Shares:
    """How much each browser and each address holds of something that all share."""

    of_a_browser: int
    of_an_address: int
    _held: list[tuple[Visitor, int, float]] = field(default_factory=list)
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def take(self, visitor: Visitor, amount: int = 1, seconds: float = math.inf) -> bool:
        """It is held for that long, or until it is given back."""
        with self._lock:
            self._held = [each for each in self._held if each[2] > monotonic()]
            near = [(who, held) for who, held, _ in self._held if who.address == visitor.address]
            own = sum(held for who, held in near if who == visitor)
            if own + amount > self.of_a_browser or sum(held for _, held in near) + amount > self.of_an_address:
                return False
            self._held.append((visitor, amount, monotonic() + seconds))
            return True

    def give_back(self, visitor: Visitor) -> None:
        with self._lock:
            self._held.remove((visitor, 1, math.inf))


class LoginDelays:
    """Each wrong login makes that address wait longer for its next. Logins sent together wait in turn."""

    def __init__(self) -> None:
        self._failures: dict[str, tuple[int, float]] = {}

    async def wait(self, address: str) -> None:
        """Counts the attempt as a failure, until `succeeded` says otherwise."""
        now = monotonic()
        self._failures = {who: each for who, each in self._failures.items() if each[1] > now - _FORGIVEN_S}
        failures, allowed_at = self._failures.get(address, (0, now))
        allowed_at = max(allowed_at, now)
        self._failures[address] = (
            failures + 1,
            allowed_at + min(_FIRST_DELAY_S * 2 ** min(failures, 8), _LONGEST_DELAY_S),
        )
        await asyncio.sleep(allowed_at - now)

    def succeeded(self, address: str) -> None:
        self._failures.pop(address, None)

"""Who is asking, how much of the queue and the disk they hold, and whether their tab is still there."""

import asyncio
import ipaddress
import math
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from time import monotonic
from typing import NamedTuple

from starlette.requests import Request

from workbench.schema.limits import ABANDONED_RUN_S

COOKIE = "workbench-browser"
LONGEST_NAME = 128
_FIRST_DELAY_S, _LONGEST_DELAY_S, _FORGIVEN_S = 0.25, 8, 900


class Visitor(NamedTuple):
    address: str
    browser: str | None


def visitor_of(request: Request) -> Visitor:
    """Behind a proxy, the address is the last one on the way that is not a private network's own."""
    hops = [*request.headers.get("x-forwarded-for", "").split(","), request.client.host if request.client else ""]
    address = next((hop.strip() for hop in reversed(hops) if _is_global(hop.strip())), hops[-1])
    return Visitor(address, request.cookies.get(COOKIE, "")[:LONGEST_NAME] or None)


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


class Presence:
    """The tabs that are listening for results."""

    def __init__(self) -> None:
        self._listening: Counter[str | None] = Counter()

    @contextmanager
    def listening(self, session: str | None) -> Iterator[None]:
        self._listening[session] += 1
        try:
            yield
        finally:
            self._listening -= Counter([session])

    def watch(self, session: str | None) -> Callable[[], bool]:
        """A function that tells whether the tab has been gone too long. It has to be called often."""
        last_seen = monotonic()

        def is_abandoned() -> bool:
            nonlocal last_seen
            if self._listening[session]:
                last_seen = monotonic()
            return monotonic() - last_seen > ABANDONED_RUN_S

        return is_abandoned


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

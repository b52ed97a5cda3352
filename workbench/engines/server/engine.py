"""Run server lanes at the same time, in a thread of their own so that nothing delays their clocks."""

import asyncio
import secrets
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from queue import SimpleQueue
from threading import Event as Flag
from threading import Thread
from time import perf_counter

from workbench.engines.events import Event, Heartbeat, LaneEnded, Started
from workbench.engines.interface import Events, RunContext, RunOptions
from workbench.engines.server import about
from workbench.engines.server.connection import Connection
from workbench.engines.server.exchange import Exchange
from workbench.engines.server.setup import ServerLane, prepare
from workbench.policy.access import Access
from workbench.schema.endpoints import parse_endpoint
from workbench.schema.server import ServerExchange
from workbench.schema.settings import Settings
from workbench.schema.trace import LaneTrace
from workbench.version import environment

_TICK_S = 0.02


@dataclass(frozen=True)
class ServerEngine:
    context: RunContext

    def stream(self, lanes: dict[str, Settings], options: RunOptions) -> Events:
        """It never waits: where nothing has arrived, it yields a `Heartbeat`."""
        # One seed for the run, so that a sampled lane can be run again.
        seed = secrets.randbelow(2**31)
        prepared = [prepare(name, settings, seed, options, self.context) for name, settings in lanes.items()]
        headers = [lane.header() for lane in prepared]
        for header in headers if options.audit_only else ():
            header.unobserved.append("everything, since a server cannot be audited")
        yield Started(environment(), headers, releases_words=False)
        if not options.audit_only:
            with closing(_Streams(prepared, use_proxy=self.context.access.public is None)) as streams:
                yield from streams.events(self.context.should_stop)

    def score(self, settings: Settings, reply: LaneTrace) -> LaneTrace | None:
        """The chat API gives logprobs only for what the server writes itself."""
        return None


def served_models(settings: Settings, access: Access) -> list[str]:
    async def ask() -> list[str]:
        served, endpoint = ServerExchange(url=""), parse_endpoint(settings.endpoint or "")
        connection = Connection(endpoint, access.keys.of(settings), use_proxy=access.public is None)
        async with connection.client:
            await about.describe(connection, "", served)
        return served.models

    # The caller may have an event loop of its own, as a notebook does.
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(asyncio.run, ask()).result()


class _Streams:
    """Starts at once. `close` ends every connection."""

    def __init__(self, lanes: list[ServerLane], *, use_proxy: bool) -> None:
        self._events: SimpleQueue[Event | BaseException] = SimpleQueue()
        self._open, self._stop = len(lanes), Flag()
        self._thread = Thread(target=self._work, args=(lanes, use_proxy), daemon=True)
        self._thread.start()

    def events(self, should_stop: Callable[[], bool]) -> Iterator[Event]:
        while self._open:
            if should_stop():
                self._stop.set()
            event = Heartbeat() if self._events.empty() else self._events.get()
            if isinstance(event, BaseException):
                raise event
            self._open -= isinstance(event, LaneEnded)
            yield event

    def close(self) -> None:
        self._stop.set()
        self._thread.join(timeout=2)

    def _work(self, lanes: list[ServerLane], use_proxy: bool) -> None:
        try:
            asyncio.run(self._run(lanes, use_proxy))
        except BaseException as error:
            self._events.put(error)

    async def _run(self, lanes: list[ServerLane], use_proxy: bool) -> None:
        exchanges = [
            Exchange(lane, Connection(lane.endpoint, lane.key, use_proxy=use_proxy), self._events.put) for lane in lanes
        ]
        tasks = [asyncio.create_task(each.run()) for each in exchanges]
        while not all(task.done() for task in tasks):
            due = perf_counter() + _TICK_S
            await asyncio.wait(tasks, timeout=_TICK_S)
            lag_ms = round((perf_counter() - due) * 1000)
            for exchange, task in zip(exchanges, tasks, strict=True):
                if exchange.is_timing:
                    exchange.served.lag_ms = max(exchange.served.lag_ms, lag_ms)
                if task.done():
                    task.result()
                elif self._stop.is_set():
                    task.cancel()

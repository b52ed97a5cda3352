"""Run server lanes at the same time, in a thread of their own so that nothing delays their clocks."""

import asyncio
from collections.abc import Callable, Iterator
from queue import Empty, SimpleQueue
from threading import Event as Flag
from threading import Thread
from time import perf_counter

from workbench.engines.events import Event, Heartbeat, LaneEnded
from workbench.engines.server.connection import Connection
from workbench.engines.server.exchange import Exchange
from workbench.engines.server.setup import ServerLane

_TICK_S = 0.02


class Streams:
    """Starts at once. `close` ends every connection."""

    def __init__(self, lanes: list[ServerLane], should_stop: Callable[[], bool], *, use_proxy: bool) -> None:
        self._events: SimpleQueue[Event | BaseException] = SimpleQueue()
        self._open, self._should_stop, self._stop = len(lanes), should_stop, Flag()
        self._thread = Thread(target=self._work, args=(lanes, use_proxy), daemon=True)
        self._thread.start()

    def events(self, *, wait: bool) -> Iterator[Event]:
        """What has arrived, or with `wait` everything until the lanes have ended."""
        while self._open:
            if self._should_stop():
                self._stop.set()
            try:
                event = self._events.get(wait, _TICK_S)
            except Empty:
                if not wait:
                    return
                yield Heartbeat()
                continue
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

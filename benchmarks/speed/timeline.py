"""When each token of a run was made, whoever started the run."""

from collections import defaultdict
from contextlib import contextmanager
from dataclasses import dataclass, field
from time import perf_counter
from unittest.mock import patch

from workbench.engines.events import Started, TokenMade
from workbench.engines.local import engine


@dataclass
class Timeline:
    """Seconds from the call of the engine. `rounds[n]` is when the last lane had its token n."""

    started: float = 0.0
    ended: float = 0.0
    rounds: list[float] = field(default_factory=list)


@contextmanager
def timeline():
    """Times the one run inside it."""
    generate, times = engine.LocalEngine.stream, Timeline()

    def timed(self, lanes, options):
        called, counts = perf_counter(), defaultdict(int)
        for event in generate(self, lanes, options):
            if isinstance(event, Started):
                times.started = perf_counter() - called
            elif isinstance(event, TokenMade):
                times.rounds[counts[event.lane] :] = [perf_counter() - called]
                counts[event.lane] += 1
            yield event

    began = perf_counter()
    with patch.object(engine.LocalEngine, "stream", timed):
        yield times
    times.ended = perf_counter() - began

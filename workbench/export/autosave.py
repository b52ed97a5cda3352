"""Save a growing trace as it goes, so that a process that is killed loses little."""

from collections.abc import Callable
from dataclasses import dataclass
from time import monotonic

from workbench.analysis.cut_short import cut_short
from workbench.schema.trace import Trace

_LEAST_PAUSE_S = 1
# Saving gets about one part in this many of the time.
_SHARE = 30


@dataclass
class Autosave:
    """What it saves has ended, since nothing will add to the file if the process dies."""

    save: Callable[[Trace], object]
    _due: float = 0

    def offer(self, trace: Trace) -> None:
        if (began := monotonic()) >= self._due:
            self.save(cut_short(trace, "cancelled"))
            self._due = monotonic() + max((monotonic() - began) * _SHARE, _LEAST_PAUSE_S)

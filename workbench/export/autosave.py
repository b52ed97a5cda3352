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
    _unsaved: Trace | None = None

    def offer(self, trace: Trace) -> None:
        self._unsaved = trace
        self.save_if_due()

    def save_if_due(self) -> None:
        """A run that hangs offers nothing more, so this has to be called while it waits."""
        if self._unsaved and (began := monotonic()) >= self._due:
            trace, self._unsaved = self._unsaved, None
            self.save(cut_short(trace, "cancelled"))
            self._due = monotonic() + max((monotonic() - began) * _SHARE, _LEAST_PAUSE_S)

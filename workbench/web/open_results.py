"""Every result that is in memory. One that is not is opened from its owner's history."""

from collections import OrderedDict
from pathlib import Path
from threading import RLock

from workbench.inputs.traces import load_trace
from workbench.schema.errors import WorkbenchError
from workbench.schema.limits import ABANDONED_RUN_S, MAX_TABS, OPEN_RESULTS_BYTES, PUBLIC_ABANDONED_RUN_S
from workbench.web.history.folder import History, new_id
from workbench.web.open_result import OpenResult


class GoneError(WorkbenchError):
    def __init__(self) -> None:
        super().__init__("The server no longer holds this result. Run it again, or open its trace.")


class OpenResults:
    def __init__(self, *, public: bool) -> None:
        self.grace_s, self._public = PUBLIC_ABANDONED_RUN_S if public else ABANDONED_RUN_S, public
        self._results, self._lock = OrderedDict[tuple[Path, str], OpenResult](), RLock()

    def new(self, history: History) -> OpenResult:
        return self._kept(OpenResult(new_id(), history, self.grace_s))

    def in_memory(self, history: History, identity: str) -> OpenResult | None:
        return self._results.get((history.folder, identity))

    def opened(self, history: History, identity: str) -> OpenResult:
        if not (result := self.in_memory(history, identity)):
            if not history.file(identity).is_file():
                raise GoneError
            result = OpenResult(identity, history, self.grace_s)
            result.show(load_trace(history.file(identity)))
        return self._kept(result)

    def drawn_by(self, log_id: str) -> OpenResult | None:
        """For Gradio's own events, which do not say who is asking. Only the owner's browser knows a log's id."""
        return next((each for each in self.all() if each.log.id == log_id), None)

    def all(self) -> list[OpenResult]:
        with self._lock:
            return list(self._results.values())

    def delete(self, history: History, identity: str) -> None:
        with self._lock:
            result = self._results.pop((history.folder, identity), None)
        result.delete() if result else history.delete(identity)

    def _kept(self, result: OpenResult) -> OpenResult:
        with self._lock:
            result = self._results.setdefault(key := (result.history.folder, result.id), result)
            self._results.move_to_end(key)
            size = sum(each.log.size for each in self._results.values())
            for old_key, old in list(self._results.items())[:-1]:
                is_needed = old.is_busy or (old.is_unsaved and not self._public)
                if (size > OPEN_RESULTS_BYTES or len(self._results) > MAX_TABS) and not is_needed:
                    size -= self._results.pop(old_key).log.size
            return result

"""What the server holds, and who is calling it."""

import shutil
import sys
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from threading import Lock
from typing import Any, TypeVar

from pydantic import ConfigDict, validate_call

from workbench.inputs.evaluations.folders import Source
from workbench.policy.access import Access
from workbench.schema.errors import WorkbenchError
from workbench.schema.limits import MAX_TABS, PUBLIC_ADDRESS_RUNS, PUBLIC_BROWSER_RUNS, PUBLIC_UNPACKED_BYTES
from workbench.schema.trace import Trace
from workbench.web.history.folder import History
from workbench.web.history.owners import Histories
from workbench.web.hosting.forked import Worker
from workbench.web.hosting.scheduler import JobScheduler
from workbench.web.hosting.visitors import Shares, Visitor
from workbench.web.keyring import Keyring
from workbench.web.open_result import STILL_BUSY, OpenResult
from workbench.web.open_results import GoneError, OpenResults

UPLOAD_GONE = "The upload is no longer on the server. Choose the file again."
Answer = dict[str, Any]
CALLS: dict[str, Callable[..., Any]] = {}
F = TypeVar("F", bound=Callable[..., Any])


def call(function: F) -> F:
    """The page may call it by its name. Its first argument is the caller, and the rest are checked by their types."""
    CALLS[function.__name__] = validate_call(config=ConfigDict(arbitrary_types_allowed=True))(function)
    return function


@dataclass
class Tab:
    keyring: Keyring
    uploads: dict[str, Path] = field(default_factory=dict)
    scanned: dict[str, Source] = field(default_factory=dict)
    # What was last scanned, as the page shows it.
    scan: dict[str, Any] | None = None
    # What goes on once the user agrees to a question, by the question's ticket.
    waiting: dict[str, Callable[[], Any]] = field(default_factory=dict)
    # The results whose jobs it started. They go on for as long as it is there.
    started: list[OpenResult] = field(default_factory=list)

    def discard(self, files: list[Path]) -> None:
        for file in files:
            shutil.rmtree(file.parent, ignore_errors=True)


class PageServer:
    def __init__(self, access: Access, scratch: Path, gpu_worker: Worker | None = None) -> None:
        public = access.public is not None
        self.access, self.scratch, self.on_zero_gpu = access, scratch, gpu_worker is not None
        self.histories, self.results = Histories(scratch, public=public), OpenResults(public=public)
        self.scheduler = JobScheduler(public=public, folder=scratch, gpu_worker=gpu_worker)
        self.runs = Shares(PUBLIC_BROWSER_RUNS, PUBLIC_ADDRESS_RUNS) if public else Shares(sys.maxsize, sys.maxsize)
        self._tabs, self._lock = OrderedDict[tuple[Path, str | None, str], Tab](), Lock()

    def caller(self, user: str | None, visitor: Visitor, tab_name: str) -> "Caller":
        history = self.histories.of(user, visitor.browser or "")
        with self._lock:
            tab = self._tabs.setdefault(key := (history.folder, visitor.browser, tab_name), Tab(Keyring(self.access)))
            self._tabs.move_to_end(key)
            if len(self._tabs) > MAX_TABS:
                _, oldest = self._tabs.popitem(last=False)
                oldest.discard([*oldest.uploads.values(), *(each.path for each in oldest.scanned.values())])
        return Caller(self, user, visitor, history, tab)

    def tidy(self) -> None:
        for history, identity in self.histories.expire():
            self.results.delete(history, identity)
        for result in (each for each in self.results.all() if each.is_busy and each.is_abandoned):
            result.drop_if_waiting()


class Caller:
    def __init__(self, server: PageServer, user: str | None, visitor: Visitor, history: History, tab: Tab) -> None:
        self.server, self.user, self.visitor, self.history, self.tab = server, user, visitor, history, tab
        self.public = server.access.public

    def result(self, identity: str) -> OpenResult:
        return self.server.results.opened(self.history, identity)

    def finished(self, identity: str) -> Trace:
        """A job changes its trace, so nothing else may read it meanwhile."""
        result = self.result(identity)
        if result.is_busy:
            raise WorkbenchError(STILL_BUSY)
        if result.trace is None:
            raise GoneError
        return result.trace

    @property
    def max_unpacked(self) -> int | None:
        return PUBLIC_UNPACKED_BYTES if self.public else None

    def upload(self, token: str) -> Path:
        """It can be taken once."""
        if not (file := self.tab.uploads.pop(token, None)) or not file.exists():
            raise WorkbenchError(UPLOAD_GONE)
        return file

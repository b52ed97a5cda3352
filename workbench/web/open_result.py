"""A result in the server's memory, and the job that is making it. It belongs to no connection."""

import logging
from collections.abc import Callable, Iterator
from contextvars import copy_context
from dataclasses import asdict
from threading import Event, Lock, Thread
from time import monotonic

from workbench.analysis.cut_short import cut_short
from workbench.export.autosave import Autosave
from workbench.export.view import Message, ViewEncoder
from workbench.schema.errors import WorkbenchError
from workbench.schema.progress import OnProgress, Progress
from workbench.schema.trace import Trace
from workbench.web.form.whole import form_of
from workbench.web.history.folder import History
from workbench.web.message_log import MessageLog

WORKER = "workbench worker"
STILL_BUSY = "This result is still being worked on. Wait for that, or stop it."
# A test's summary is made whole each time, and gets about one part in this many of the time.
_SUMMARY_SHARE = 20
Work = Callable[[OnProgress, Callable[[], bool]], Iterator[Trace]]


class OpenResult:
    def __init__(self, identity: str, history: History, grace_s: float) -> None:
        self.id, self.history, self._grace_s = identity, history, grace_s
        self.trace: Trace | None = None
        self.log = MessageLog()
        # It holds work that the history lacks, because saving failed.
        self.is_unsaved = False
        self.seen_at = monotonic()
        self._stop, self._busy, self._is_deleted = Event(), Lock(), False
        self._waiting: list[Callable[[], None]] = []
        self._encoder, self._case = ViewEncoder(), object()

    @property
    def is_busy(self) -> bool:
        return self._busy.locked()

    @property
    def is_abandoned(self) -> bool:
        return monotonic() - self.seen_at > self._grace_s

    def show(self, trace: Trace, *after: Message) -> None:
        self._draw(trace, is_first=True)
        for message in after:
            self.log.add(message)

    def accept(self, work: Work) -> None:
        """The result is busy from here on. `begin` starts the work."""
        if not self._busy.acquire(blocking=False):
            raise WorkbenchError(STILL_BUSY)
        self._stop, self.seen_at = Event(), monotonic()
        self._waiting.append(lambda: self._carry_out(work))

    def begin(self) -> None:
        """In its own thread, so that a slow browser never slows the lanes."""
        if waiting := self._take_waiting():
            # ZeroGPU finds whose quota to charge in the request's context.
            Thread(target=copy_context().run, args=[waiting], name=WORKER, daemon=True).start()

    def stop(self) -> None:
        self._stop.set()
        self.drop_if_waiting()

    def drop_if_waiting(self) -> None:
        """Work that was accepted and never begun."""
        if self._take_waiting():
            self._busy.release()

    def delete(self) -> None:
        self._is_deleted = True
        self.stop()
        self.history.delete(self.id)

    def _take_waiting(self) -> Callable[[], None] | None:
        try:
            return self._waiting.pop()
        except IndexError:
            return None

    def _carry_out(self, work: Work) -> None:
        autosave, is_first, due, after = Autosave(self._save), True, 0.0, list[Message]()

        def should_stop() -> bool:
            autosave.save_if_due()
            if not self._stop.is_set() and self.is_abandoned:
                self._stop.set()
                after.append({"notice": f"It was stopped, since no tab had asked for it for {self._grace_s:g} s."})
            return self._stop.is_set()

        def on_progress(progress: Progress) -> None:
            self.log.add({"progress": asdict(progress) | {"of_this_run": bool(self.trace)}}, outdates=progress.message)

        try:
            for trace in work(on_progress, should_stop):
                if (began := monotonic()) >= due:
                    self._draw(trace, is_first=is_first)
                    due = began + (monotonic() - began) * _SUMMARY_SHARE if trace.grid else 0
                self.trace, is_first = trace, False
                autosave.offer(trace)
        except WorkbenchError as error:
            title = "That could not be done" if self.trace else "The run could not start"
            after.append(self._refusal(title if is_first else "The run was cut short", error))
        except Exception as error:
            logging.getLogger(__name__).exception("A run failed")
            after.append(self._refusal("The workbench itself failed; its log has the details", error))
        finally:
            try:
                self._finish(after, has_changed=not is_first)
            finally:
                self._busy.release()

    def _finish(self, after: list[Message], *, has_changed: bool) -> None:
        if self.trace and has_changed:
            self.trace = cut_short(self.trace, "cancelled") if after else self.trace
            self._draw(self.trace, is_first=False)
            if problem := self._save(self.trace):
                after.append(self._refusal("It is not in the history, so save it yourself", problem))
        for message in after:
            self.log.add(message)

    def _draw(self, trace: Trace, *, is_first: bool) -> None:
        """A job may add lanes, so then its result is drawn afresh."""
        if is_first or trace.case != self._case:
            log, self._encoder, self._case = MessageLog(), ViewEncoder(), trace.case
            log.add({"form": form_of(trace.case).model_dump()})
        else:
            log = self.log
        log.add(self._encoder.update(trace), outdates="results" if trace.grid else None)
        self.trace, self.log = trace, log

    def _save(self, trace: Trace) -> WorkbenchError | None:
        """A full disk must not end the run."""
        try:
            self.history.save(self.id, trace)
        except WorkbenchError as error:
            self.is_unsaved = True
            return error
        self.is_unsaved = False
        if self._is_deleted:
            self.history.delete(self.id)
        return None

    def _refusal(self, title: str, error: Exception) -> Message:
        return {"refusal": {"title": title, "text": str(error), "of_this_run": bool(self.trace)}}

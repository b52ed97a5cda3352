"""What belongs to one browser tab: its run, its trace and its files."""

import logging
import time
from collections.abc import Callable, Generator, Iterator
from contextvars import copy_context
from dataclasses import asdict
from pathlib import Path
from threading import Event, Thread

from gradio.utils import get_upload_folder

from workbench.export.view import Message, ViewEncoder
from workbench.schema.errors import WorkbenchError
from workbench.schema.progress import OnProgress, Progress
from workbench.schema.trace import Trace
from workbench.web.hosting.downloads import Downloads
from workbench.web.hosting.uploads import RESULTS
from workbench.web.message_log import MessageLog

_SEND_EVERY_S = 0.05
WORKER = "workbench worker"
Work = Callable[[OnProgress, Callable[[], bool]], Iterator[Trace]]


class TabSession:
    def __init__(self) -> None:
        self.trace: Trace | None = None
        self._feed = MessageLog()
        self._sending: set[MessageLog] = set()
        self._stop = Event()
        self._worker = Thread()
        self._folders: dict[str, Downloads] = {}

    @property
    def is_running(self) -> bool:
        return self._worker.is_alive()

    @property
    def is_sending(self) -> bool:
        """Whether the viewer follows a job. One whose result was replaced may still be running."""
        return self._feed in self._sending

    @property
    def held_bytes(self) -> int:
        return self._feed.size + sum(each.size for each in list(self._folders.values()))

    def run(self, job: Work, *, on_shown_trace: bool = False) -> Generator[str, None, None]:
        """Packets for the viewer. The lanes run in their own thread, so a slow browser never slows them."""
        self.stop()
        stop, feed = self._stop, self._feed = Event(), MessageLog()
        # ZeroGPU finds whose quota to charge in the request's context.
        arguments = (self._generate, job, on_shown_trace, feed, stop)
        worker = self._worker = Thread(target=copy_context().run, args=arguments, name=WORKER, daemon=True)
        worker.start()
        self._sending.add(feed)
        try:
            sent, running = 0, True
            while running and self._feed is feed:
                time.sleep(_SEND_EVERY_S)
                running, end = worker.is_alive(), len(feed)
                if end > sent:
                    yield feed.packet(sent, end)
                    sent = end
        finally:
            stop.set()
            self._sending.remove(feed)

    def stop(self) -> None:
        self._stop.set()

    def show(self, trace: Trace, *after: Message) -> str:
        self.stop()
        self.trace, self._feed = trace, MessageLog()
        for message in (ViewEncoder().update(trace), {"busy": False}, *after):
            self._feed.add(message)
        return self._feed.packet()

    def fresh_folder(self, purpose: str = "result") -> Path:
        """An empty folder for downloads, in place of the last one for that purpose."""
        if purpose in self._folders:
            self._folders[purpose].remove()
        # Gradio serves its own folder without making a copy.
        folder = self._folders[purpose] = Downloads(Path(get_upload_folder(), RESULTS))
        return folder.path

    def close(self) -> None:
        self.stop()
        self.trace, self._feed = None, MessageLog()
        for folder in list(self._folders.values()):
            folder.remove()

    def _generate(self, job: Work, on_shown_trace: bool, feed: MessageLog, stop: Event) -> None:
        def on_progress(progress: Progress) -> None:
            feed.add({"progress": asdict(progress) | {"of_this_run": on_shown_trace or encoder.started}})

        encoder = ViewEncoder()
        feed.add({"busy": True})
        try:
            for trace in job(on_progress, stop.is_set):
                # Nobody is looking any more, so the measurements that follow a run are not made.
                if self._feed is not feed:
                    break
                feed.add(encoder.update(trace))
                self.trace = trace
        except WorkbenchError as error:
            title = "That could not be done" if on_shown_trace else "The run could not start"
            started = encoder.started
            feed.add(refusal("The run was cut short" if started else title, error, on_shown_trace or started))
        except Exception as error:
            logging.getLogger(__name__).exception("A run failed")
            feed.add(refusal("The workbench itself failed; its terminal has the details", error))
        finally:
            feed.add({"busy": False})


def refusal(title: str, error: Exception, of_this_run: bool = False) -> Message:
    return {"refusal": {"title": title, "text": str(error), "of_this_run": of_this_run}}


def notice(message: Message) -> str:
    """A packet that stands apart from any feed, and leaves what is shown in place."""
    feed = MessageLog()
    feed.add(message)
    return feed.packet()

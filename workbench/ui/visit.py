"""What belongs to one browser tab: its run, its trace and its files."""

import logging
import time
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Event, Thread

from workbench.engines.events import Progress
from workbench.errors import WorkbenchError
from workbench.reports.view import Message, ViewEncoder
from workbench.runner import Job
from workbench.trace import Trace
from workbench.ui.feed import Feed

_SEND_EVERY_S = 0.1


class Visit:
    def __init__(self) -> None:
        self.trace: Trace | None = None
        self._feed = Feed()
        self._stop = Event()
        self._files: TemporaryDirectory[str] | None = None

    def run(self, job: Job, *, on_shown_trace: bool = False) -> Iterator[str]:
        """Packets for the viewer. The lanes run in their own thread, so a slow browser never slows them."""
        self.stop()
        stop, feed = self._stop, self._feed = Event(), Feed()
        worker = Thread(target=self._generate, args=(job, on_shown_trace, feed, stop), daemon=True)
        worker.start()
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

    def stop(self) -> None:
        self._stop.set()

    def show(self, trace: Trace) -> str:
        self.stop()
        self.trace, self._feed = trace, Feed()
        self._feed.add(ViewEncoder().update(trace))
        self._feed.add({"busy": False})
        return self._feed.packet()

    def fresh_folder(self) -> Path:
        """An empty folder for downloads, in place of the last one."""
        self._remove_files()
        self._files = TemporaryDirectory(prefix="workbench-")
        return Path(self._files.name)

    def close(self) -> None:
        self.stop()
        self._remove_files()

    def _remove_files(self) -> None:
        if self._files:
            self._files.cleanup()

    def _generate(self, job: Job, on_shown_trace: bool, feed: Feed, stop: Event) -> None:
        def on_progress(progress: Progress) -> None:
            feed.add({"progress": asdict(progress) | {"of_this_run": on_shown_trace or encoder.started}})

        encoder = ViewEncoder()
        feed.add({"busy": True})
        try:
            for trace in job(on_progress=on_progress, should_stop=stop.is_set):
                feed.add(encoder.update(trace))
                if self._feed is feed:
                    self.trace = trace
        except WorkbenchError as error:
            feed.add(
                refusal(
                    "That could not be done" if on_shown_trace else "The run could not start", error, on_shown_trace
                )
            )
        except Exception as error:
            logging.getLogger(__name__).exception("A run failed")
            feed.add(refusal("The workbench itself failed; its terminal has the details", error))
        finally:
            feed.add({"busy": False})


def refusal(title: str, error: Exception, of_this_run: bool = False) -> Message:
    return {"refusal": {"title": title, "text": str(error), "of_this_run": of_this_run}}


def notice(message: Message) -> str:
    """A packet that stands apart from any feed, and leaves what is shown in place."""
    feed = Feed()
    feed.add(message)
    return feed.packet()

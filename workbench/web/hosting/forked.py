"""A job in the process that ZeroGPU forks for it. All that goes in and comes out is pickled."""

import logging
import pickle
import secrets
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from queue import Empty, SimpleQueue
from threading import Event, Thread
from time import monotonic

from workbench.analysis.cut_short import cut_short
from workbench.runner import Job
from workbench.schema.errors import WorkbenchError
from workbench.schema.progress import OnProgress, Progress
from workbench.schema.trace import Trace
from workbench.web.hosting.trace_delta import Changes, applied

_PULSE_S = 0.05
# Left for the lanes to end and be measured before ZeroGPU may kill the process.
_WIND_DOWN_S = 4


@dataclass(frozen=True)
class GpuJob:
    """Closing the worker's generator would lose its last words, so Stop is a file that appears."""

    job: Job
    seconds: int
    stop_file: Path


Worker = Callable[[GpuJob], Generator[bytes, None, None]]


def duration(gpu_job: GpuJob) -> int:
    return gpu_job.seconds


def work(gpu_job: GpuJob) -> Generator[bytes, None, None]:
    """The fork's side. The job has its own thread, since it reports progress by calls and only yields get out."""
    news: SimpleQueue[bytes | None] = SimpleQueue()
    closed = Event()
    thread = Thread(target=_carry_out, args=(gpu_job, news.put, closed), daemon=True)
    thread.start()
    try:
        while True:
            try:
                item = news.get(timeout=_PULSE_S)
            except Empty:
                # Gives the other side a turn in which to notice Stop.
                item = b""
            if item is None:
                return
            yield item
    finally:
        closed.set()
        thread.join()


def _carry_out(gpu_job: GpuJob, put: Callable[[bytes | None], None], closed: Event) -> None:
    deadline, changes, late = monotonic() + gpu_job.seconds - _WIND_DOWN_S, Changes(), False

    def send(item: object) -> None:
        put(pickle.dumps(item))

    def should_stop() -> bool:
        nonlocal late
        late = monotonic() >= deadline
        return late or closed.is_set() or gpu_job.stop_file.exists()

    try:
        trace = None
        for trace in gpu_job.job(on_progress=send, should_stop=should_stop):
            if closed.is_set():
                return
            send(changes.since_last(trace))
        if trace is not None:
            send(trace)
        if late:
            raise WorkbenchError(
                f"The {gpu_job.seconds} s of GPU time for this run were used up. What was made is kept. Ask for fewer "
                "tokens or lanes, or try again now that the model is ready."
            )
    # ZeroGPU would keep only an exception's class name.
    except WorkbenchError as error:
        send(WorkbenchError(str(error)))
    except Exception as error:
        logging.getLogger(__name__).exception("A run failed on the GPU")
        send(RuntimeError(f"{type(error).__name__}: {error}"))
    finally:
        put(None)


def across_fork(
    worker: Worker, job: Job, seconds: int, folder: Path, on_progress: OnProgress, should_stop: Callable[[], bool]
) -> Generator[Trace, None, None]:
    """The server's side. `worker` is `work` under `spaces.GPU`."""
    gpu_job, trace = GpuJob(job, seconds, folder / f"stop-{secrets.token_hex(16)}"), None
    try:
        with closing(worker(gpu_job)) as news:
            for item in _unpickled(news, lambda: gpu_job.stop_file.touch() if should_stop() else None):
                if isinstance(item, Exception):
                    raise item
                if isinstance(item, Progress):
                    on_progress(item)
                else:
                    yield (trace := item if isinstance(item, Trace) else applied(trace, item))  # type: ignore[arg-type]
    except _PlatformError as error:
        if trace is not None:
            yield cut_short(trace, "cancelled")
        raise WorkbenchError(str(error)) from error
    finally:
        gpu_job.stop_file.unlink(missing_ok=True)


class _PlatformError(Exception):
    """ZeroGPU refused the run or killed it."""


def _unpickled(news: Iterator[bytes], pass_on_stop: Callable[[], None]) -> Iterator[object]:
    try:
        for item in news:
            pass_on_stop()
            if item:
                yield pickle.loads(item)
    except Exception as error:
        said = str(getattr(error, "message", error)).rstrip(". ")
        raise _PlatformError(f"{getattr(error, 'title', 'ZeroGPU')}: {said}.") from error

"""Takes everyone's jobs, and runs each in its turn, in its place and for no longer than it may."""

from collections.abc import Callable, Generator
from contextlib import suppress
from math import inf
from pathlib import Path
from time import monotonic

from workbench.runner import Job
from workbench.schema.errors import WorkbenchError
from workbench.schema.limits import MAX_SERVER_RUNS, PUBLIC_RUN_S
from workbench.schema.progress import OnProgress, Progress
from workbench.schema.settings import Settings
from workbench.schema.trace import Trace
from workbench.web.hosting.forked import Worker, across_fork
from workbench.web.hosting.gpu_time import gpu_seconds
from workbench.web.hosting.run_queue import RunQueue


class JobScheduler:
    def __init__(self, *, public: bool, folder: Path, gpu_worker: Worker | None = None) -> None:
        self._most_s, self._folder, self._gpu_worker = PUBLIC_RUN_S if public else inf, folder, gpu_worker
        self._model_queue, self._server_queue = (
            RunQueue(1, "the model"),
            RunQueue(MAX_SERVER_RUNS, "other runs on servers"),
        )

    def run(
        self, job: Job, *, on_progress: OnProgress, should_stop: Callable[[], bool]
    ) -> Generator[Trace, None, None]:
        # Refuse at once what would be refused after the wait.
        for lane in job.lanes:
            if job.access.public:
                job.access.public.admit_lane(lane)
        only_servers = all(lane.endpoint for lane in job.lanes)
        with (self._server_queue if only_servers else self._model_queue).turn(on_progress, should_stop) as ours:
            if not ours:
                return
            deadline, late = monotonic() + self._most_s, False

            def must_stop() -> bool:
                nonlocal late
                late = monotonic() >= deadline
                return late or should_stop()

            if not (self._gpu_worker and _with_models(job)):
                yield from job(on_progress=on_progress, should_stop=must_stop)
            elif (size := _download(job, on_progress, must_stop)) is not None:
                seconds = gpu_seconds(job, size)
                on_progress(Progress(f"Asking ZeroGPU for {seconds} s"))
                yield from across_fork(self._gpu_worker, job, seconds, self._folder, on_progress, must_stop)
        if late:
            raise WorkbenchError(
                f"A run on this public workbench may take {self._most_s:g} s. What was made is kept. Ask for fewer "
                "tokens or lanes."
            )


def _with_models(job: Job) -> list[Settings]:
    return [lane for lane in job.lanes if lane.model and not lane.endpoint]


def _download(job: Job, on_progress: OnProgress, should_stop: Callable[[], bool]) -> int | None:
    """Before the GPU's clock starts. The size of the weights, or `None` after Stop."""
    from workbench.checkpoints.model_cache import ModelCache
    from workbench.checkpoints.progress import Stopped
    from workbench.checkpoints.public.loader import loader_for

    def report(progress: Progress) -> None:
        if should_stop():
            raise Stopped
        on_progress(progress)

    loader, sizes, refusals = loader_for(job.access, ModelCache(), report), {}, []
    with suppress(Stopped):
        for lane in _with_models(job):
            try:
                sizes[lane.model, lane.dtype, lane.quantization, *lane.adapters] = loader.download(lane)
            except WorkbenchError as error:
                # Beside a lane that can run, one that cannot is a result.
                refusals.append(str(error))
        if len(refusals) == len(job.lanes):
            raise WorkbenchError("\n".join(dict.fromkeys(refusals)))
        return sum(sizes.values())
    return None

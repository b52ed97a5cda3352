"""Check the rows of a long file on several cores, in their order and with few of them in memory."""

import multiprocessing
import os
import signal
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ProcessPoolExecutor
from itertools import islice
from threading import Thread

from workbench.inputs.evaluations.faults import Fault, faults_in
from workbench.inputs.evaluations.rows import BadRow, FileEntry

# Starting the processes takes about as long as checking so many rows.
ALONE = 5_000
_BATCH = 250

Record = FileEntry | BadRow


def with_faults(records: Iterator[Record], file: str, cores: int) -> Iterator[tuple[Record, list[Fault]]]:
    for record in islice(records, ALONE if cores > 1 else None):
        yield record, _faults_of([record], file)[0]
    if not (batch := list(islice(records, _BATCH))):
        return
    # A fork would copy the locks of other threads.
    with ProcessPoolExecutor(cores, multiprocessing.get_context("spawn"), _follow_the_parent) as pool:
        pending: deque[tuple[list[Record], Future[list[list[Fault]]]]] = deque()
        while batch or pending:
            while batch and len(pending) < 2 * cores:
                pending.append((batch, pool.submit(_faults_of, batch, file)))
                batch = list(islice(records, _BATCH))
            done, found = pending.popleft()
            yield from zip(done, found.result(), strict=True)


def _follow_the_parent() -> None:
    """Ctrl-C is the parent's to handle. If it is killed, a worker would wait for ever."""

    def end_with_it() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    Thread(target=end_with_it, daemon=True).start()


def _faults_of(records: list[Record], file: str) -> list[list[Fault]]:
    return [[] if isinstance(each, BadRow) or each.value is None else [*faults_in(each, file)] for each in records]

"""Work that a user's text decides the cost of, in a process that is ended at a limit of time or memory.

Nothing can stop a regular expression or `9 ** 9 ** 9` in a thread. Windows has no fork, and so no bound.
"""

import json
import os
import select
import signal
import warnings
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NoReturn

# The processor's time is the limit. This one ends a process that waits for ever.
_PATIENCE_S = 30
_LONGEST_ERROR = 2_000


class OverLimitError(Exception):
    """The work asked for more than it may."""


def bounded(work: Callable[[], Any], what: str, seconds: float, memory_bytes: int) -> Any:
    """What `work` returns, which must be JSON. What it raises comes back with its name and its words."""
    if not hasattr(os, "fork"):
        return work()
    import psutil

    most_bytes = psutil.Process().memory_info().vms + memory_bytes
    reading, writing = os.pipe()
    with open(reading, "rb") as answers:  # noqa: PTH123 (a descriptor)
        try:
            with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
                child = os.fork()
            if not child:
                _answer(work, seconds, most_bytes, writing)
        finally:
            os.close(writing)
        try:
            waiting = select.poll()
            waiting.register(answers)
            line = answers.readline() if waiting.poll(_PATIENCE_S * 1000) else b""
        finally:
            os.kill(child, signal.SIGKILL)
            os.waitpid(child, 0)
    if not line.endswith(b"\n"):
        raise OverLimitError(f"{what} did not finish within its limit of {seconds:g} s")
    kind, value = json.loads(line)
    if kind == MemoryError.__name__:
        raise OverLimitError(f"{what} passed its limit of {memory_bytes >> 20} MiB")
    if kind:
        raise type(kind, (Exception,), {})(value)
    return value


def _answer(work: Callable[[], Any], seconds: float, most_bytes: int, writing: int) -> NoReturn:
    try:
        _bound_this_process(seconds, most_bytes)
        try:
            answer = [None, work()]
        except Exception as error:
            answer = [type(error).__name__, str(error)[:_LONGEST_ERROR]]
        with open(writing, "w", encoding="ascii") as pipe:
            pipe.write(json.dumps(answer) + "\n")
    finally:
        os._exit(0)


def _bound_this_process(seconds: float, most_bytes: int) -> None:
    import gc
    import resource

    # A collection would copy every page that the parent's objects lie on.
    gc.disable()
    signal.signal(signal.SIGPROF, signal.SIG_DFL)
    signal.setitimer(signal.ITIMER_PROF, seconds)
    # Only Linux keeps to this limit.
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_AS, (most_bytes, most_bytes))

"""Being terminated, or losing the terminal, should end a program as Ctrl-C does."""

import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from threading import current_thread, main_thread
from typing import Any


@contextmanager
def termination_handled_by(handler: Callable[[int, Any], object]) -> Iterator[None]:
    numbers = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
    # Under `nohup` the signal is ignored, and should stay so.
    taken = [each for each in numbers if current_thread() is main_thread() and signal.getsignal(each) == signal.SIG_DFL]
    for number in taken:
        signal.signal(number, handler)
    try:
        yield
    finally:
        for number in taken:
            signal.signal(number, signal.SIG_DFL)

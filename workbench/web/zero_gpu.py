"""The one function that ZeroGPU is told about. It has to be decorated before the page is launched."""

import os
from importlib import import_module

from workbench.web.hosting.forked import Worker, duration, work


def on_zero_gpu() -> bool:
    """As the `spaces` package reads it."""
    return os.environ.get("SPACES_ZERO_GPU", "").lower() in ("1", "t", "true")


def gpu_worker() -> Worker | None:
    # Every Space has the package, and nothing else needs it.
    return import_module("spaces").GPU(work, duration=duration) if on_zero_gpu() else None

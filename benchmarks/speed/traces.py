"""The long run's trace as a file."""

import math
from pathlib import Path
from statistics import median
from timeit import repeat
from unittest.mock import patch

import workbench
from benchmarks.speed.long_run import CASE, LongRun
from benchmarks.speed.table import Figure
from workbench.analysis.detect import detect
from workbench.engines.local import engine


def long_trace(folder: Path) -> Path:
    with patch.object(engine.LocalEngine, "stream", LongRun(math.inf).generate):
        workbench.save_trace(workbench.run(CASE), folder / "long.json")
    return folder / "long.json"


def trace(folder: Path) -> list[Figure]:
    def seconds(action) -> float:
        # timeit would turn the garbage collector off.
        return median(repeat(action, "import gc; gc.enable()", number=1, repeat=3))

    path = long_trace(folder)
    opening, opened = seconds(lambda: workbench.load_trace(path)), workbench.load_trace(path)
    detecting = seconds(lambda: detect(opened))
    return [
        Figure(f"{opening:.2f} s ({path.stat().st_size / 2**20:.0f} MiB)", opening < 2),
        Figure(f"{detecting:.2f} s", detecting < 0.5),
    ]

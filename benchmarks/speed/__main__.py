"""Measure the speed goals, and print the table of docs/performance.md."""

import argparse
import os
import platform
import re
import subprocess
import sys
from importlib import import_module
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.speed.table import GOALS, Figure, UnsoundError, line

_MODULES = (
    dict.fromkeys(("fast", "exact", "peer"), "decoding")
    | dict.fromkeys(("scoring", "audit", "diagnosis"), "waiting")
    | {"attached": "page", "first": "page", "trace": "traces"}
)


def machine() -> str:
    import torch

    described = Path("/proc/cpuinfo").read_text() if sys.platform == "linux" else ""
    processor = named[1] if (named := re.search(r"model name\s*: (.*)", described)) else platform.machine()
    gpu = torch.cuda.get_device_name() if torch.cuda.is_available() else "no GPU"
    libraries = ", ".join(f"{name} {version(name)}" for name in ("torch", "transformers", "peft"))
    return (
        f"{os.cpu_count()} cores of {processor} ({torch.get_num_threads()} for torch), {gpu}.\n"
        f"Python {platform.python_version()}, {libraries}."
    )


def measure(part: str) -> None:
    with TemporaryDirectory() as folder:
        # What an audit caches about throwaway models should not outlive them.
        os.environ["WORKBENCH_CACHE"] = folder
        try:
            figures = getattr(import_module(f"benchmarks.speed.{_MODULES.get(part, part)}"), part)(Path(folder))
        except UnsoundError as error:
            figures = [Figure(f"not measured: {error}", False)] * len(GOALS[part])
    for (what, goal), figure in zip(GOALS[part], figures, strict=True):
        print(line(what, goal, figure), flush=True)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.speed", description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(GOALS)}; all by default")
    parser.add_argument("--bare", action="store_true", help="run in this process and print no heading, for a profiler")
    options = parser.parse_args()
    if unknown := [part for part in options.parts if part not in GOALS]:
        parser.error(f"{unknown[0]} is not one of {', '.join(GOALS)}")
    parts = options.parts or list(GOALS)
    os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    if options.bare:
        for part in parts:
            measure(part)
        return 0
    print(f"{machine()}\n\n| Measured side by side | Goal | Figure | Met |\n|---|---|---|---|", flush=True)
    # A process each, so that no part pays for the models and garbage of another.
    ran = [subprocess.run([sys.executable, "-m", "benchmarks.speed", "--bare", part]) for part in parts]
    return int(any(each.returncode for each in ran))


if __name__ == "__main__":
    sys.exit(main())

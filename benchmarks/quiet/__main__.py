"""Does `compare` name the cause of a quiet fault, and leave an honest pair alone?

Each pair runs the command in a process of its own, with empty caches, so the time is what a user waits.
"""

import argparse
import tempfile
from contextlib import ExitStack
from importlib import import_module
from pathlib import Path
from statistics import median
from time import perf_counter

import workbench
from benchmarks.quiet.pair import Pair
from tests.support import command

HALVES = {"tuning": "tuning", "held-out": "held_out"}
TRACES = Path(".cache/quiet")


def compared(pair: Pair) -> tuple[workbench.Trace | None, float]:
    (saved := TRACES / f"{pair.name}.json").unlink(missing_ok=True)
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryDirectory() as cache, ExitStack() as stack:
        sides, began = pair.build(Path(folder), stack), perf_counter()
        ran = command.workbench("compare", *sides, "-o", saved, env={"WORKBENCH_CACHE": cache})
        seconds = perf_counter() - began
    if not saved.exists():
        print(ran.stderr[-600:])
    return workbench.load_trace(saved) if saved.exists() else None, seconds


def score(pairs: list[Pair]) -> None:
    right = wrongly_verified = false_alarms = 0
    waits = []
    for pair in pairs:
        trace, seconds = compared(pair)
        findings, diagnoses = (trace.findings, trace.diagnoses) if trace else ([], [])
        errors = [each.code for each in findings if each.severity == "error"]
        first = diagnoses[0] if diagnoses else workbench.Diagnosis(lane="", finding="")
        if pair.causes:
            is_right = bool(errors) and first.cause in pair.causes and pair.where in (first.where or "")
            right += is_right
            wrongly_verified += any(each.verified and each.cause not in pair.causes for each in diagnoses)
            waits.append(seconds)
        else:
            is_right = trace is not None and not errors
            false_alarms += not is_right
        print(f"{'ok  ' if is_right else 'MISS'} {seconds:5.1f} s  {pair.name}: {first.headline} {errors}", flush=True)
    print(f"Right cause for {right} of {len(waits)} faults; {wrongly_verified} with a wrong cause verified")
    print(f"An error for {false_alarms} of {len(pairs) - len(waits)} honest pairs")
    if waits:
        print(f"Seconds to the cause: median {median(waits):.1f}, longest {max(waits):.1f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--half", choices=HALVES)
    parser.add_argument("--pairs", type=int, nargs="+", help="only these, counted from 0")
    options = parser.parse_args()
    TRACES.mkdir(parents=True, exist_ok=True)
    for half in [options.half] if options.half else HALVES:
        print(half)
        listed = import_module(f"benchmarks.quiet.{HALVES[half]}").PAIRS
        score([listed[number] for number in options.pairs] if options.pairs else listed)

"""Are planted faults named, their causes found, and healthy generations left alone?

Thresholds are set on the tuning half, and figures are reported on the held-out half. Traces are kept, so
`--reuse` judges them with today's detectors without generating again.
"""

import argparse
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from statistics import median
from time import perf_counter

import workbench
from benchmarks.accuracy.healthy import OPENINGS, QUESTIONS, really_so
from benchmarks.accuracy.planted import FAULTS, SUBJECTS, TWO_AT_ONCE, Fault
from workbench.analysis.detect import detect

HALVES = ("tuning", "held-out")
TRACES = Path(".cache/accuracy")
SAMPLERS = {"greedy": {"temperature": 0}, "sampled": {"temperature": 0.9, "top_p": 0.95, "top_k": 0}}


def planted(half: str, faults: list[Fault]) -> Iterator[tuple[str, Fault]]:
    for row, fault in enumerate(faults):
        for column, architecture in enumerate(SUBJECTS):
            if architecture in fault.only and HALVES[(row + column) % 2] == half:
                yield architecture, fault


def planted_case(architecture: str, fault: Fault, folder: str) -> workbench.Case:
    subject = SUBJECTS[architecture]
    healthy = {
        "model": subject.name,
        "prompt": subject.prompt,
        "dtype": "float32",
        "temperature": 0,
        "max_new_tokens": 32,
    }
    return workbench.Case(**healthy | fault.plant(subject, Path(folder)))


def run_planted(architecture: str, fault: Fault) -> workbench.Trace:
    with tempfile.TemporaryDirectory() as folder:
        case = planted_case(architecture, fault, folder)
        try:
            return workbench.run(case)
        except workbench.WorkbenchError:
            return workbench.check(case)


def healthy_lanes(architecture: str, seed: int) -> list[dict[str, object]]:
    runs = [(dtype, sampler) for dtype in ("float32", "bfloat16", "float16") for sampler in SAMPLERS]
    if architecture == "gpt2":
        # On a CPU its layers are five times slower in half precision, so it gets more seeds instead.
        return [
            {"name": f"float32 {name} {number}", "dtype": "float32", "seed": seed + number, **SAMPLERS[name]}
            for number, name in enumerate(["greedy", *["sampled"] * 5])
        ]
    return [
        {"name": f"{dtype} {name}", "dtype": dtype, "seed": seed + number // 2, **SAMPLERS[name]}
        for number, (dtype, name) in enumerate(runs)
    ]


def healthy_cases(half: str) -> Iterator[tuple[str, workbench.Case]]:
    for architecture, subject in SUBJECTS.items():
        for kind, prompts in (QUESTIONS if architecture == "llama" else OPENINGS).items():
            for number in range(HALVES.index(half), len(prompts), 2):
                lanes = healthy_lanes(architecture, 10 * number)
                case = workbench.Case(model=subject.name, prompt=prompts[number], max_new_tokens=64, lanes=lanes)
                yield f"{architecture} {kind} {number}", case


def traced(name: str, make: Callable[[], workbench.Trace], reuse: bool) -> workbench.Trace:
    path = TRACES / f"{name}.json"
    if not (reuse and path.exists()):
        TRACES.mkdir(parents=True, exist_ok=True)
        workbench.save_trace(make(), path)
    trace = workbench.load_trace(path)
    trace.findings = detect(trace)
    return trace


def score_faults(half: str, options: argparse.Namespace) -> None:
    named = Counter()
    for architecture, fault in planted(half, FAULTS):
        trace = traced(f"{architecture} {fault.name}", partial(run_planted, architecture, fault), options.reuse)
        codes = [each.code for each in trace.findings if each.severity != "note" or each.code == "low-headroom"]
        # A loop of one token that the model is sure of goes by the other name.
        hit = fault.code in codes or (fault.code == "repetition-loop" and "collapsed-distribution" in codes)
        named[hit] += 1
        if not hit:
            print(f"missed: {architecture}, {fault.name}: wanted {fault.code}, got {codes}")
    print(f"{half}: {named[True]} of {named.total()} planted faults named")


def score_healthy(half: str, options: argparse.Namespace) -> None:
    healthy, real = Counter(), Counter()
    for name, case in healthy_cases(half):
        trace = traced(name, partial(workbench.run, case), options.reuse)
        for lane in trace.lanes:
            flagged = [each for each in trace.findings if each.lane == lane.name and each.severity != "note"]
            false = [each for each in flagged if not really_so(each, lane)]
            healthy[bool(false)] += bool(false) or not flagged
            real.update(each.code for each in flagged if each not in false)
            for each in false:
                print(f"false alarm: {name}, {lane.name}: {each.code}: {each.message}")
    print(f"{half}: {healthy[True]} of {healthy.total()} healthy generations flagged")
    print(f"{half}: real faults of unchanged models, confirmed and set aside: {dict(real)}")


def score_causes(half: str, options: argparse.Namespace) -> None:
    right, wrongly_verified, seconds = Counter(), 0, []
    for architecture, fault in planted(half, FAULTS + TWO_AT_ONCE):
        if not fault.causes or options.architecture not in (None, architecture):
            continue
        with tempfile.TemporaryDirectory() as folder:
            case, began = planted_case(architecture, fault, folder), perf_counter()
            diagnoses = workbench.diagnose(case).diagnoses
        seconds.append(perf_counter() - began)
        # A second fault that the first one hides is found as part of its fix.
        found = {cause for each in diagnoses for cause in [each.cause, *each.other_causes * (len(fault.causes) > 1)]}
        right[found >= set(fault.causes)] += 1
        # Small models also loop by themselves; that is a fault of its own, and not the planted one.
        others = [each for each in diagnoses if each.cause not in fault.causes]
        wrongly_verified += sum(each.verified and each.finding != "repetition-loop" for each in others)
        if others or not found >= set(fault.causes):
            print(f"{architecture}, {fault.name}: {[(each.finding, each.cause, each.verified) for each in diagnoses]}")
    print(f"{half}: right cause for {right[True]} of {right.total()}; {wrongly_verified} wrong causes verified")
    print(f"{half}: median {median(seconds):.1f} s, longest {max(seconds):.1f} s, with the run and the load")


PARTS = {"faults": score_faults, "healthy": score_healthy, "causes": score_causes}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--half", choices=HALVES)
    parser.add_argument("--part", choices=PARTS)
    parser.add_argument("--architecture", choices=SUBJECTS, help="for the causes alone")
    parser.add_argument("--reuse", action="store_true")
    options = parser.parse_args()
    for half in [options.half] if options.half else HALVES:
        for part in [options.part] if options.part else PARTS:
            PARTS[part](half, options)

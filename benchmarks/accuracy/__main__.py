"""Are planted faults named, and sound generations left alone?

Thresholds are set on the tuning half, and figures are reported on the held-out half. Traces are kept, so
`--reuse` judges them with today's detectors without generating again.
"""

import argparse
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import workbench
from benchmarks.accuracy.planted import FAULTS, SUBJECTS, Fault
from benchmarks.accuracy.sound import OPENINGS, QUESTIONS, really_so
from workbench.findings.detect import detect

HALVES = ("tuning", "held-out")
TRACES = Path(".cache/accuracy")
SAMPLERS = {"greedy": {"temperature": 0}, "sampled": {"temperature": 0.9, "top_p": 0.95, "top_k": 0}}


def planted(half: str) -> Iterator[tuple[str, Fault]]:
    for row, fault in enumerate(FAULTS):
        for column, architecture in enumerate(SUBJECTS):
            if architecture in fault.only and HALVES[(row + column) % 2] == half:
                yield architecture, fault


def planted_case(architecture: str, fault: Fault, folder: str) -> workbench.Case:
    subject = SUBJECTS[architecture]
    sound = {
        "model": subject.name,
        "prompt": subject.prompt,
        "dtype": "float32",
        "temperature": 0,
        "max_new_tokens": 32,
    }
    return workbench.Case(**sound | fault.plant(subject, Path(folder)))


def run_planted(architecture: str, fault: Fault) -> workbench.Trace:
    with tempfile.TemporaryDirectory() as folder:
        case = planted_case(architecture, fault, folder)
        try:
            return workbench.run(case)
        except workbench.WorkbenchError:
            return workbench.check(case)


def sound_cases(half: str) -> Iterator[tuple[str, workbench.Case]]:
    for architecture, subject in SUBJECTS.items():
        for kind, prompts in (QUESTIONS if architecture == "llama" else OPENINGS).items():
            for number in range(HALVES.index(half), len(prompts), 2):
                lanes = [
                    {"name": f"{dtype} {name}", "dtype": dtype, "seed": 10 * number + seed, **sampler}
                    for seed, dtype in enumerate(("float32", "bfloat16", "float16"))
                    for name, sampler in SAMPLERS.items()
                ]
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


def score(half: str, reuse: bool) -> None:
    named, sound, real, alarms = Counter(), Counter(), Counter(), Counter()
    for architecture, fault in planted(half):
        trace = traced(f"{architecture} {fault.name}", partial(run_planted, architecture, fault), reuse)
        codes = [each.code for each in trace.findings if each.severity != "note" or each.code == "low-headroom"]
        named[fault.code in codes] += 1
        if fault.code not in codes:
            print(f"missed: {architecture}, {fault.name}: wanted {fault.code}, got {codes}", flush=True)
    for name, case in sound_cases(half):
        trace = traced(name, partial(workbench.run, case), reuse)
        for lane in trace.lanes:
            flagged = [each for each in trace.findings if each.lane == lane.name and each.severity != "note"]
            false = [each for each in flagged if not really_so(each, lane)]
            sound[bool(false)] += bool(false) or not flagged
            real.update(each.code for each in flagged if each not in false)
            alarms.update(each.code for each in false)
            for each in false:
                print(f"false alarm: {name}, {lane.name}: {each.code}: {each.message}", flush=True)
    print(f"{half}: {named[True]} of {named.total()} planted faults named")
    print(f"{half}: {sound[True]} of {sound.total()} sound generations flagged {dict(alarms)}")
    print(f"{half}: real faults of unchanged models, confirmed and set aside: {dict(real)}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--half", choices=HALVES)
    parser.add_argument("--reuse", action="store_true")
    options = parser.parse_args()
    for half in [options.half] if options.half else HALVES:
        score(half, options.reuse)

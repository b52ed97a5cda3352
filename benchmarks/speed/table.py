"""The goals, and how a figure is set beside one."""

from dataclasses import dataclass
from statistics import median

# For each part of the benchmark, its rows: what is measured, and the goal.
GOALS = {
    "gpu": [
        ("GPU, 7B shape with LoRA, 4 fast lanes against 4 `generate` calls in turn", "at least 7 times faster"),
        ("GPU, the same, a step of 4 fast lanes against a step of one `generate`", "at most 0.7"),
        ("GPU, a step at token 12,000 against one at token 500", "at most 1.25"),
        ("GPU, set-up before the first fast token", "under 1 s"),
    ],
    "exact": [
        ("A 32-token run, from the call to the verdict, against `generate`", "at most 1.1"),
        ("The same with a prompt of 1,856 tokens", "at most 1.1"),
    ],
    "fast": [("4 fast lanes, to the verdict, against 4 `generate` calls", "at least 2.5 times faster")],
    "peer": [("One lane's step, beside llama.cpp and one read of the weights", "none")],
    "scoring": [("Scoring 256 given tokens against one forward pass", "at most 1.5")],
    "audit": [("The first audit, beside two plain passes over the file", "at most 0.4 s a GB")],
    "diagnosis": [("`diagnose --example flip`, less start-up", "at most 7 s")],
    "first": [("From Run to the first token, in a page that has been open for 15 s", "under 2 s")],
    "attached": [("Generation with the page attached against the terminal", "at most 1.1")],
    "page": [
        ("Page with 4 lanes of 12,000 tokens arriving at 1,600 a second", "under 250 ms behind at the end"),
        ("Hovering over a token on that page", "under 50 ms"),
    ],
    "trace": [("Opening that trace", "under 2 s"), ("All detectors over it", "under 0.5 s")],
    "scaling": [
        ("Our own time from 1,200 to 12,000 tokens", "at most 12 times"),
        ("Our own memory from 1,200 to 12,000 tokens", "at most 12 times; no vocabulary-sized row a token"),
    ],
    "start": [("`workbench --help`, `explain`, `show`", "under 1 s, without torch")],
}


@dataclass(frozen=True)
class Figure:
    """`met` is `None` where nothing was measured that the goal speaks of."""

    text: str
    met: bool | None


class UnsoundError(Exception):
    """The two sides did different work, so their times cannot be compared."""


def line(what: str, goal: str, figure: Figure) -> str:
    verdict = {True: "yes", False: "**no**", None: "–"}[figure.met]
    return f"| {what} | {goal} | {figure.text} | {verdict} |"


def paired_ratios(first, second, rounds: int) -> tuple[float, str]:
    """The median of `first() / second()`, and its range. `second` opens, and then the order alternates."""
    ratios = []
    for turn in range(rounds):
        seconds = {each: each() for each in ((first, second) if turn % 2 else (second, first))}
        ratios.append(seconds[first] / seconds[second])
    return median(ratios), f"{min(ratios):.2f}–{max(ratios):.2f}"

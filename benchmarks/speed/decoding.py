"""Lanes against stock `generate`, in one process and over the same number of tokens."""

import json
import os
import subprocess
from itertools import cycle, islice
from pathlib import Path
from statistics import median
from time import perf_counter
from timeit import repeat

import torch

import workbench
from benchmarks.speed.table import Figure, UnsoundError, paired_ratios
from benchmarks.speed.timeline import Timeline, timeline
from tests.support import models
from tests.support.gguf_file import write_gguf
from tests.support.stock import Stock

_LONG_PROMPT = 1_856
_COUNT = "Write a Python function that counts each word."
PROMPT = "Write a long story about a lighthouse keeper."
SYSTEMS = ["You are a helpful assistant", "You are a helpful AI assistant", "You are a novelist", "Write at length"]
FOUR_LANES = {"mode": "fast", "lanes": [{"system": system} for system in SYSTEMS]}


def run_lanes(model: str, tokens: int, **settings) -> tuple[workbench.Trace, Timeline]:
    with timeline() as times:
        trace = workbench.run(workbench.Case(model=model, max_new_tokens=tokens, **{"prompt": PROMPT} | settings))
    for lane in trace.lanes:
        if why := lane.fallback or lane.error or (len(lane.tokens) < tokens and "it ended early"):
            raise UnsoundError(f"{lane.name}: {why}")
    return trace, times


def run_stock(stock: Stock, lanes, **sampler) -> float:
    began = perf_counter()
    for lane in lanes:
        tokens = len(lane.tokens)
        made = stock.generate(lane.prompt_ids, max_new_tokens=tokens, **sampler)
        # In half precision a batch rounds differently, and may go another way.
        comparable = lane.settings["mode"] == "exact" or lane.settings["dtype"] == "float32"
        if len(made) < tokens or (comparable and made != lane.tokens.id):
            raise UnsoundError(f"{lane.name} and `generate` made different tokens")
    return perf_counter() - began


def _against_generate(tokens: int, rounds: int, dtype: str, sampler: dict, **settings) -> tuple[float, str]:
    """Our time over `generate`'s, or in fast mode the reverse. A first run loads the weights, and is not counted."""
    settings |= {"dtype": dtype, "device": "cpu", **sampler}
    lanes, stock = run_lanes(models.SMOL, tokens, **settings)[0].lanes, Stock(models.SMOL, dtype=dtype)
    run_stock(stock, run_lanes(models.SMOL, 1, dtype=dtype, device="cpu")[0].lanes)
    sides = [lambda: run_lanes(models.SMOL, tokens, **settings)[1].ended, lambda: run_stock(stock, lanes, **sampler)]
    return paired_ratios(*(reversed(sides) if "mode" in settings else sides), rounds=rounds)


def fast(_folder: Path) -> list[Figure]:
    gains = {dtype: _against_generate(96, 3, dtype, {}, **FOUR_LANES) for dtype in ("float32", "bfloat16")}
    text = "; ".join(f"{dtype} {ratio:.2f} times ({spread})" for dtype, (ratio, spread) in gains.items())
    return [Figure(text, all(ratio >= 2.5 for ratio, _ in gains.values()))]


def exact(_folder: Path) -> list[Figure]:
    short = {
        "float32 greedy": _against_generate(32, 9, "float32", {}),
        "bfloat16 sampled": _against_generate(32, 9, "bfloat16", {"temperature": 0.8, "seed": 1}),
    }
    spare = _LONG_PROMPT - len(Stock(models.SMOL).prompt_ids(f"Words:\n{_COUNT}"))
    words = " ".join(islice(cycle(["sea", "wind", "night", "light", "stone"]), spare))
    long = {"float32 greedy": _against_generate(32, 3, "float32", {}, prompt=f"Words: {words}\n{_COUNT}")}
    return [
        Figure(
            "; ".join(f"{name} {ratio:.2f} ({spread})" for name, (ratio, spread) in costs.items()),
            all(ratio <= 1.1 for ratio, _ in costs.values()),
        )
        for costs in (short, long)
    ]


def peer(folder: Path) -> list[Figure]:
    """`LLAMA_BENCH` names a llama-bench that was built for this processor. Packaged ones may use only SSE3."""
    if not (program := os.environ.get("LLAMA_BENCH")):
        return [Figure("not measured: LLAMA_BENCH is not set", None)]
    (lane,) = run_lanes(models.SMOL, 64, device="cpu")[0].lanes
    ours = median(map(lane.tokens.step_ms, range(1, 64)))
    file = write_gguf(folder / "model.gguf", models.SMOL)
    options = ["-p", "0", "-n", "64", "-t", str(torch.get_num_threads()), "-o", "json"]
    (result,) = json.loads(subprocess.run([program, "-m", file, *options], capture_output=True, check=True).stdout)
    weights = torch.ones(lane.placement["cpu"] // 4)
    floor = min(repeat(weights.sum, number=1, repeat=9)) * 1000
    return [Figure(f"{ours:.0f} ms; llama.cpp {1000 / result['avg_ts']:.0f} ms; the read {floor:.0f} ms", None)]

"""Lanes against stock `generate`, in one process and over the same number of tokens."""

from itertools import pairwise
from pathlib import Path
from statistics import median
from time import perf_counter

import torch

import workbench
from benchmarks.speed.table import GOALS, Figure, UnsoundError, paired_ratios
from benchmarks.speed.timeline import Timeline, timeline
from tests.support import models, shapes
from tests.support.stock import Stock
from workbench.engines.local.fast.check import CHECKED_STEPS

EXACT_TOKENS = 1 + CHECKED_STEPS
PROMPT = "Write a long story about a lighthouse keeper."
SYSTEMS = ["You are a helpful assistant", "You are a helpful AI assistant", "You are a novelist", "Write at length"]
FOUR_LANES = {"mode": "fast", "lanes": [{"system": system} for system in SYSTEMS]}


def run_lanes(model: str, tokens: int, **settings) -> tuple[workbench.Trace, Timeline]:
    with timeline() as times:
        trace = workbench.run(workbench.Case(model=model, prompt=PROMPT, max_new_tokens=tokens, **settings))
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


def fast(_folder: Path) -> list[Figure]:
    def gain(dtype: str, tokens: int) -> tuple[float, str]:
        settings, made = {"dtype": dtype, "device": "cpu", **FOUR_LANES}, []
        stock = Stock(models.SMOL, dtype=dtype)
        run_stock(stock, run_lanes(models.SMOL, 1, dtype=dtype, device="cpu")[0].lanes)

        def ours() -> float:
            trace, times = run_lanes(models.SMOL, tokens, **settings)
            made[:] = trace.lanes
            return times.rounds[-1]

        return paired_ratios(lambda: run_stock(stock, made), ours, rounds=2)

    gains = {"float32": gain("float32", 48), "bfloat16": gain("bfloat16", 96)}
    text = "; ".join(f"{dtype} {ratio:.2f} times ({spread})" for dtype, (ratio, spread) in gains.items())
    return [Figure(text, all(ratio >= 2 for ratio, _ in gains.values()))]


def exact(_folder: Path) -> list[Figure]:
    def cost(dtype: str, tokens: int = 32, **sampler) -> tuple[float, str]:
        (lane,) = run_lanes(models.SMOL, tokens, dtype=dtype, **sampler)[0].lanes
        stock = Stock(models.SMOL, dtype=dtype, device_map=lane.settings["device"])

        def ours() -> float:
            _, times = run_lanes(models.SMOL, tokens, dtype=dtype, **sampler)
            return times.rounds[-1] - times.started

        return paired_ratios(ours, lambda: run_stock(stock, [lane], **sampler), rounds=7)

    costs = {"float32 greedy": cost("float32"), "bfloat16 sampled": cost("bfloat16", temperature=0.8, seed=1)}
    text = "; ".join(f"{name} {ratio:.2f} ({spread})" for name, (ratio, spread) in costs.items())
    return [Figure(text, all(ratio <= 1.05 for ratio, _ in costs.values()))]


def gpu(folder: Path) -> list[Figure]:
    if not torch.cuda.is_available():
        return [Figure("not measured: no GPU", None)] * len(GOALS["gpu"])
    return shaped(folder, "cuda", models.qwen_tokenizer(folder), short=500, long=12_000)


def shaped(folder: Path, device: str, tokenizer: str, short: int, long: int) -> list[Figure]:
    """Every lane and every `generate` call has the adapter. On a CPU the shape is tiny, which only proves the code."""
    model, adapter = shapes.model_and_adapter(folder, device, tokenizer)
    settings = {"adapter": adapter, "device": device, **FOUR_LANES}
    stock = Stock(model, adapter, device_map=device)
    warm_up, _ = run_lanes(model, EXACT_TOKENS + 2, **settings)
    run_stock(stock, warm_up.lanes)

    trace, brief = run_lanes(model, short, **settings)
    in_turn = run_stock(stock, trace.lanes)
    stock_step = (in_turn - run_stock(stock, warm_up.lanes)) / (len(trace.lanes) * (short - EXACT_TOKENS - 2))
    step = (brief.rounds[-1] - brief.rounds[EXACT_TOKENS]) / (short - EXACT_TOKENS - 1)
    steps = [after - before for before, after in pairwise(run_lanes(model, long, **settings)[1].rounds)]
    early, late = (median(steps[end - short // 5 : end]) for end in (short, long))
    gain, set_up = in_turn / brief.rounds[-1], brief.rounds[EXACT_TOKENS]
    return [
        Figure(f"{gain:.2f} times ({brief.rounds[-1]:.1f} s against {in_turn:.1f} s)", gain >= 7),
        Figure(_ratio(step, stock_step), step <= 0.7 * stock_step),
        Figure(_ratio(late, early), late <= 1.25 * early),
        Figure(f"{set_up:.2f} s", set_up < 1),
    ]


def _ratio(seconds: float, baseline: float) -> str:
    return f"{seconds / baseline:.2f} ({seconds * 1000:.1f} ms against {baseline * 1000:.1f} ms)"

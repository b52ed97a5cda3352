"""Fast lanes on a GPU, at a 7B model's shape. It needs no network."""

from itertools import pairwise
from pathlib import Path
from statistics import median

import torch

from benchmarks.speed.decoding import FOUR_LANES, run_lanes, run_stock
from benchmarks.speed.table import GOALS, Figure
from benchmarks.speed.timeline import Timeline
from tests.support import shapes
from tests.support.stock import Stock
from workbench.engines.local.fast.check import CHECKED_STEPS

_ALONE = 1 + CHECKED_STEPS


def gpu(folder: Path) -> list[Figure]:
    if not torch.cuda.is_available():
        return [Figure("not measured: no GPU", None)] * len(GOALS["gpu"])
    return shaped(folder, "cuda", short=500, long=12_000)


def shaped(folder: Path, device: str, short: int, long: int) -> list[Figure]:
    """Every lane and every `generate` call has the adapter. On a CPU the shape is tiny, which only proves the code."""
    model, adapter = shapes.model_and_adapter(folder, device)
    settings = {"adapter": adapter, "device": device, **FOUR_LANES}
    stock = Stock(model, adapter, device_map=device)
    warm_up, _ = run_lanes(model, _ALONE + 2, **settings)
    run_stock(stock, warm_up.lanes)

    trace, brief = run_lanes(model, short, **settings)
    in_turn = run_stock(stock, trace.lanes)
    stock_step = (in_turn - run_stock(stock, warm_up.lanes)) / (len(trace.lanes) * (short - _ALONE - 2))
    # Each letter is a token.
    _, lengthy = run_lanes(model, short // 5 + _ALONE + 1, **settings | {"prompt": "a" * long})
    early, late = (_last_steps(each, short // 5) for each in (brief, lengthy))
    gain, set_up = in_turn / brief.ended, brief.rounds[_ALONE]
    return [
        Figure(f"{gain:.2f} times ({brief.ended:.1f} s against {in_turn:.1f} s)", gain >= 7),
        Figure(_ratio(early, stock_step), early <= 0.7 * stock_step),
        Figure(_ratio(late, early), late <= 1.25 * early),
        Figure(f"{set_up:.2f} s", set_up < 1),
    ]


def _last_steps(times: Timeline, count: int) -> float:
    return median(after - before for before, after in pairwise(times.rounds[-count - 1 :]))


def _ratio(seconds: float, baseline: float) -> str:
    return f"{seconds / baseline:.2f} ({seconds * 1000:.1f} ms against {baseline * 1000:.1f} ms)"

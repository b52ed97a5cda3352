"""What else a user waits for: scoring a reply, the first audit, and a diagnosis."""

import os
from pathlib import Path
from statistics import median
from time import perf_counter
from timeit import timeit
from unittest.mock import patch

import numpy as np
import torch
from huggingface_hub import hf_hub_download

import workbench
from benchmarks.speed.decoding import run_lanes
from benchmarks.speed.table import Figure, UnsoundError, paired_ratios
from tests.support import models
from tests.support.stock import Stock
from workbench.checkpoints.audit.tensor_stats import scan
from workbench.engines.interface import RunContext
from workbench.engines.local.engine import _MODELS, LocalEngine
from workbench.engines.local.stepper import Stepper
from workbench.examples import EXAMPLES
from workbench.inputs.rerunning import lane_settings


def scoring(_folder: Path) -> list[Figure]:
    trace, _ = run_lanes(models.SMOL, 256, dtype="float32", device="cpu", force=list(range(1000, 1256)))
    (lane,), stock, engine = trace.lanes, Stock(models.SMOL, dtype="float32"), LocalEngine(RunContext())
    settings, ids = lane_settings(trace, lane.name), torch.tensor([lane.prompt_ids + lane.tokens.id[:-1]])
    if not np.allclose(engine.score(settings, lane).tokens.logprob, lane.tokens.logprob, atol=0.01):
        raise UnsoundError("scoring gave other logprobs than decoding")
    ratio, spread = paired_ratios(
        lambda: timeit(lambda: engine.score(settings, lane), number=1),
        lambda: timeit(torch.no_grad()(lambda: stock.model(ids)), number=1),
        rounds=7,
    )
    return [Figure(f"{ratio:.2f} ({spread})", ratio <= 1.5)]


def audit(folder: Path) -> list[Figure]:
    file = Path(hf_hub_download(models.SMOL, "model.safetensors"))

    def ours(turn: int) -> float:
        with patch.dict(os.environ, WORKBENCH_CACHE=str(folder / str(turn))):
            return timeit(lambda: scan([file], "", lambda _: None), number=1)

    def plain(_turn: int) -> float:
        return timeit(lambda: [np.memmap(file, kind, "r").max() for kind in (np.int16, np.uint16)], number=1)

    cost, floor = (median(map(each, range(5))) * 1e9 / file.stat().st_size for each in (ours, plain))
    return [Figure(f"{cost:.2f} s a GB; the passes {floor:.2f}", cost <= 0.4)]


def diagnosis(_folder: Path) -> list[Figure]:
    """The example's checkpoint is built, and nothing is loaded. The model's own steps are the floor."""
    case, logits, in_the_model = EXAMPLES["flip"].case, Stepper.logits, []
    workbench.check(case)
    _MODELS.release(most_idle=0)

    def timed(stepper):
        began, made = perf_counter(), logits(stepper)
        in_the_model.append(perf_counter() - began)
        return made

    with patch.object(Stepper, "logits", timed):
        began, trace = perf_counter(), workbench.diagnose(case)
    took = perf_counter() - began
    if not any(each.verified for each in trace.diagnoses):
        raise UnsoundError("no fix was verified")
    return [Figure(f"{took:.1f} s, of which the model's own steps are {sum(in_the_model):.1f} s", took <= 7)]

"""What the workbench itself spends on a run as it gets longer: the loop, probes, detectors, messages and saving."""

import gc
import sys
from pathlib import Path
from statistics import mean
from time import process_time
from unittest.mock import patch

import torch
from transformers import LlamaForCausalLM

import workbench
from benchmarks.speed.table import Figure, UnsoundError
from tests.support import models
from workbench.engines.interface import RunContext
from workbench.export.view import ViewEncoder
from workbench.policy.access import Access
from workbench.runner import stream
from workbench.web.message_log import MessageLog

VOCABULARY, SHORT, LONG = 4096, 1_200, 12_000
LANES = [{"mode": "exact"}, {"mode": "fast"}]


def scaling(folder: Path) -> list[Figure]:
    shape = {"vocab_size": VOCABULARY, "num_hidden_layers": 1, "max_position_embeddings": 2 * LONG}
    model = models.tiny_model(folder / "tiny", "llama", models.SMOL, eos_token_id=None, **shape)
    threads = torch.get_num_threads()
    # Idle threads spin, and that would count as our time.
    torch.set_num_threads(1)
    try:
        workbench.run(_case(model, 10))
        before, long, after = (_spent(_case(model, tokens), folder) for tokens in (SHORT, LONG, SHORT))
    finally:
        torch.set_num_threads(threads)
    (long_s, long_bytes), (short_s, short_bytes) = long, map(mean, zip(before, after, strict=True))
    a_token, row = long_bytes / LONG / len(LANES), 4 * VOCABULARY
    return [
        Figure(
            f"{long_s / short_s:.1f} times ({long_s / LONG / len(LANES) * 1000:.2f} ms a token)", long_s <= 12 * short_s
        ),
        Figure(
            f"{long_bytes / short_bytes:.1f} times ({a_token / 1024:.1f} KiB a token; a row is {row // 1024} KiB)",
            long_bytes <= 12 * short_bytes and a_token < row / 2,
        ),
    ]


def _case(model: str, tokens: int) -> workbench.Case:
    settings = {"prompt": " the", "template": "raw", "temperature": 1, "seed": 1, "device": "cpu"}
    return workbench.Case(model=model, max_new_tokens=tokens, lanes=LANES, **settings)


def _spent(case: workbench.Case, folder: Path) -> tuple[float, int]:
    """Processor seconds outside the model's forward calls, and the bytes held as the run ends."""
    forward, not_ours = LlamaForCausalLM.forward, 0.0

    def untimed(action, *args, **kwargs):
        nonlocal not_ours
        began = process_time()
        result = action(*args, **kwargs)
        not_ours += process_time() - began
        return result

    def untimed_forward(*args, **kwargs):
        return untimed(forward, *args, **kwargs)

    untimed_forward.__wrapped__ = forward
    encoder, feed, before, held = ViewEncoder(), MessageLog(), _live_bytes(), 0
    with patch.object(LlamaForCausalLM, "forward", untimed_forward):
        for number, trace in enumerate(stream(case, RunContext(Access()))):
            if number == 0:
                began, not_ours = process_time(), 0.0
            feed.add(encoder.update(trace))
            if trace.lanes[-1].peaks:
                held = untimed(_live_bytes) - before
    workbench.save_trace(trace, folder / "trace.json")
    if not held or any(lane.fallback or len(lane.tokens) != case.max_new_tokens for lane in trace.lanes):
        raise UnsoundError("a lane fell back or ended early")
    return process_time() - began - not_ours, held


def _live_bytes() -> int:
    """Every Python object and every tensor's storage. Resident memory is too coarse for the short run."""
    gc.collect()
    sizes, storages, unseen = {}, {}, gc.get_objects()
    while unseen:
        fresh = {id(each): each for each in unseen if id(each) not in sizes}
        sizes |= {key: sys.getsizeof(each, 0) for key, each in fresh.items()}
        tensors = (each for each in fresh.values() if type(each) is torch.Tensor and not each.is_meta)
        storages |= {each.untyped_storage().data_ptr(): each.untyped_storage().nbytes() for each in tensors}
        unseen = [each for each in gc.get_referents(*fresh.values()) if not gc.is_tracked(each)]
    return sum(sizes.values()) + sum(storages.values())

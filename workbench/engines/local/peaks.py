"""The largest value in each layer at each position: as the lane runs, or else in one pass after it."""

import copy
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch

from workbench.checkpoints.adapters import base_of
from workbench.checkpoints.placement import has_plain_weights
from workbench.engines.local.chunks import can_follow_the_prefill, forward_in_chunks
from workbench.engines.local.peak_recorder import PeakRecorder
from workbench.engines.local.prompt_ids import Batch
from workbench.engines.local.step_peaks import StepPeaks
from workbench.engines.local.stepper import Stepper, is_plain_cache
from workbench.engines.local.widening import widened
from workbench.schema.audit import Peaks


class PeakWatch:
    """The peaks of a lane's own prefill and steps, and the prefill's cache, in case the reply needs a pass."""

    def __init__(self, batch: Batch, *, steps_alone: bool) -> None:
        self._batch, self._steps_alone, self._is_wanted = batch, steps_alone, True
        self.steps: StepPeaks | None = None
        self.recorder: PeakRecorder | None = None
        self.cache: dict[str, Any] = {}

    @contextmanager
    def watching(self, stepper: Stepper) -> Iterator[None]:
        if not (self._is_wanted and can_follow_the_prefill(stepper.model, self._batch)):
            yield
            return
        self.recorder = recorder = PeakRecorder(stepper.model)
        with recorder.watching(stepper.model):
            yield
        if recorder.calls != 1 or not is_plain_cache(stepper.cache):
            self.give_up()
            return
        # A plain cache grows by replacing its tensors, so these stay as they are.
        self.cache = {stepper.cache_name: (kept := copy.copy(stepper.cache))}
        kept.layers = list(map(copy.copy, kept.layers))
        # No module returns eager attention's scores. On a GPU, a pass costs less than watching each step.
        model = base_of(stepper.model)
        is_cheap = model.device.type == "cpu" and model.config._attn_implementation != "eager"
        if self._steps_alone and is_cheap and has_plain_weights(model) and recorder.layers:
            self.steps = StepPeaks(stepper.model, recorder)

    def close_step(self) -> None:
        if self.steps and not self.steps.close_step():
            self._drop_steps()

    def lane_ended(self) -> None:
        if self.steps:
            self.steps.remove()

    def _drop_steps(self) -> None:
        self.lane_ended()
        self.steps = None

    def give_up(self) -> bool:
        """Whether anything was being watched or kept."""
        was_watching, self._is_wanted = self.recorder is not None, False
        self.recorder, self.cache = None, {}
        self._drop_steps()
        return was_watching


def record_peaks(
    load: Callable[[], Any],
    batch: Batch,
    reply: list[int],
    first_broken: int | None,
    watch: PeakWatch,
    report: Callable[[float], None],
) -> Peaks | None:
    """`None` for a model with no stack of layers. `reply` holds the tokens that the model was fed back."""
    recorder, cache, steps = watch.recorder, watch.cache, watch.steps
    # They are used up below, so a second attempt starts from the beginning.
    watch.give_up()
    if recorder and recorder.layers and cache:
        recorder.close_chunk(torch.tensor(batch.mask[0], dtype=torch.bool))
        if first_broken is None and steps and steps.hand_over(len(reply)):
            return _as_peaks(recorder, batch)
    model = load()
    return _in_one_pass(model, recorder or PeakRecorder(model), batch, reply, first_broken, report, cache)


def peaks_in_float32(model: Any, batch: Batch, reply: list[int], report: Callable[[float], None]) -> Peaks | None:
    """`None` also for weights that are quantized, spread or offloaded."""
    if not has_plain_weights(model):
        return None
    return _in_one_pass(wide := widened(model), PeakRecorder(wide, torch.float32), batch, reply, None, report, {})


def _in_one_pass(
    model: Any,
    recorder: PeakRecorder,
    batch: Batch,
    reply: list[int],
    first_broken: int | None,
    report: Callable[[float], None],
    cache: dict[str, Any],
) -> Peaks | None:
    if not recorder.layers:
        return None
    is_own = [bool(flag) for flag in batch.mask[0]] + [True] * len(reply)
    # Attention spreads a NaN to the positions before it in the same call, which were healthy when they ran.
    # The head is computed at a call's last position only, so the broken step also ends one.
    after = len(batch.rows[0]) + (first_broken or 0)
    cuts = set() if first_broken is None else {after - bool(first_broken), after}
    with recorder.watching(model):
        for positions, _ in forward_in_chunks(model, batch, reply, cuts, after_prompt=cache):
            recorder.close_chunk(torch.tensor(is_own[positions.start : positions.stop]))
            report(positions.stop / len(is_own))
    return _as_peaks(recorder, batch)


def _as_peaks(recorder: PeakRecorder, batch: Batch) -> Peaks:
    return Peaks(
        prompt_length=len(batch.prompt_ids),
        layers=recorder.layers,
        modules=list(recorder.modules),
        values=[[float(f"{value:.5g}") if math.isfinite(value) else None for value in row] for row in recorder.values],
        where=recorder.where,
        origin=recorder.origin,
        first_beyond_float16=recorder.first_beyond,
    )

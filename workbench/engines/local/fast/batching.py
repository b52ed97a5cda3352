"""Put the lanes that share weights into one batch, or record why not."""

from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import torch

from workbench.checkpoints.failures import summary
from workbench.checkpoints.models import clone_sharing_weights
from workbench.engines.lane_record import fall_back
from workbench.engines.local.fast.batched_stepper import CHECKED_STEPS, EXACT_TOKENS, BatchedStepper
from workbench.engines.local.fast.check import disagreement
from workbench.engines.local.fast.lora import Factors, factors_of, strip_adapters, weight_identities
from workbench.engines.local.fast.obstacles import why_not_batchable
from workbench.engines.local.fast.step import BatchSlot, SharedStep
from workbench.schema.settings import Settings
from workbench.schema.trace import LaneTrace


@dataclass(frozen=True, eq=False)
class FastLane:
    header: LaneTrace
    settings: Settings
    stepper: BatchedStepper


def form_batches(candidates: list[FastLane]) -> None:
    """Each has made its exact tokens. One that joins no batch goes on as it is."""
    batches: dict[Hashable, dict[Hashable, list[FastLane]]] = defaultdict(lambda: defaultdict(list))
    for lane in candidates:
        if why := why_not_batchable(lane.settings, lane.stepper):
            fall_back(lane.header, why)
        else:
            base, adapters = weight_identities(lane.stepper.model)
            batches[base][adapters].append(lane)
    for by_adapter in batches.values():
        try:
            why = _join(list(by_adapter.values()))
        except Exception as error:
            why = f"The model failed in a batch ({summary(error)})."
        lanes = [lane for lane in candidates if any(lane in alike for alike in by_adapter.values())]
        for lane in lanes:
            if why:
                fall_back(lane.header, why)
            else:
                lane.header.shared_steps_with = [other.header.name for other in lanes if other is not lane]


@torch.no_grad()
def _join(by_adapter: list[list[FastLane]]) -> str | None:
    factors: dict[FastLane, Factors] = {}
    for alike in by_adapter:
        factors |= dict.fromkeys(alike, factors_of(alike[0].stepper.model))
    # A model without adapters is the quickest to copy.
    plainest = min(factors, key=lambda lane: len(factors[lane])).stepper
    models = [clone_sharing_weights(plainest.model) for _ in ("to check with", "to go on with")]
    if None in models:
        return "The model's modules cannot be copied for a batch."

    def batch_of(lengths: dict[FastLane, int], model: Any) -> tuple[SharedStep, dict[FastLane, BatchSlot]]:
        rows = {lane: BatchSlot(length, factors[lane], lane.stepper.token(0)) for lane, length in lengths.items()}
        states = {row: lane.stepper.states(row.prompt_length) for lane, row in rows.items()}
        return SharedStep(strip_adapters(model), plainest.cache_name or "", states), rows

    checked = {lane: lane.stepper.prompt_length for lane in factors if len(lane.stepper.exact_logits) == EXACT_TOKENS}
    if not checked:
        return "The prompts that were to check the batch ended too soon."
    if why := _check(*batch_of(checked, models[0])):
        return why
    step, rows = batch_of({lane: lane.stepper.cached_length for lane in factors}, models[1])
    for lane, row in rows.items():
        lane.stepper.join(step, row)
    return None


def _check(step: SharedStep, rows: dict[FastLane, BatchSlot]) -> str | None:
    for index in range(CHECKED_STEPS):
        for lane, row in rows.items():
            row.token = lane.stepper.token(index)
        step.advance(apart_on_failure=False)
        for lane, row in rows.items():
            exact, dtype = lane.stepper.exact_logits[index + 1], lane.stepper.model.dtype
            if how := disagreement(exact, step.logits(row)[0], dtype):
                return f'The batch disagreed with the exact path at token {index + 1} of "{lane.header.name}": {how}.'
    return None

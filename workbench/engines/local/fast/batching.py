"""Put the lanes that share weights into one batch, or record why not."""

from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass

import torch

from workbench.checkpoints.failures import summary
from workbench.checkpoints.models import clone_sharing_weights
from workbench.engines.lane_record import fall_back
from workbench.engines.local.fast.batched_stepper import CHECKED_STEPS, BatchedStepper
from workbench.engines.local.fast.check import disagreement
from workbench.engines.local.fast.lora import factors_of, strip_adapters, weight_identities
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
    rows: dict[FastLane, BatchSlot] = {}
    for alike in by_adapter:
        factors = factors_of(alike[0].stepper.model)
        rows |= {lane: BatchSlot(lane.stepper.prompt_length, factors, lane.stepper.token(0)) for lane in alike}
    # A model without adapters is the quickest to copy.
    plainest = min(rows, key=lambda lane: len(rows[lane].factors)).stepper
    if (model := clone_sharing_weights(plainest.model)) is None:
        return "The model's modules cannot be copied for a batch."
    prompts = {row: lane.stepper.prompt_states() for lane, row in rows.items()}
    step = SharedStep(strip_adapters(model), plainest.cache_name or "", prompts)
    for index in range(CHECKED_STEPS):
        for lane, row in rows.items():
            row.token = lane.stepper.token(index)
        step.advance(apart_on_failure=False)
        for lane, row in rows.items():
            if how := disagreement(lane.stepper.exact_logits[index + 1], step.logits(row)[0], model.dtype):
                return f'The batch disagreed with the exact path at token {index + 1} of "{lane.header.name}": {how}.'
    for lane, row in rows.items():
        lane.stepper.join(step, row)
    return None

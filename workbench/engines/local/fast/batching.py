"""Put the lanes that share weights into one batch, or record why not."""

from collections import defaultdict
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field

import torch

from workbench.checkpoints.cloning import clone_sharing_weights
from workbench.checkpoints.failures import summary
from workbench.engines.events import Event
from workbench.engines.lane_record import fall_back
from workbench.engines.local.decode import Lane, Runner
from workbench.engines.local.fast.check import CHECKED_STEPS, disagreement
from workbench.engines.local.fast.lora import Factors, factors_of, weight_identities
from workbench.engines.local.fast.obstacles import obstacle_at_the_start, obstacle_once_started
from workbench.engines.local.fast.runner import BatchRunner
from workbench.engines.local.fast.step import BatchModel, FixedStep, Row
from workbench.engines.local.linear import tune_linear_layers
from workbench.schema.settings import Settings
from workbench.schema.trace import LaneTrace

# Packing the weights for a CPU costs about as much as this many steps save.
_PACKING_PAYS = 48


@dataclass(eq=False)
class FastLane:
    """`restart` gives the lane anew. `events` and `logits` are those of the steps that it took alone."""

    header: LaneTrace
    settings: Settings
    lane: Lane
    restart: Callable[[], Lane]
    events: list[Event] = field(default_factory=list)
    logits: list[torch.Tensor] = field(default_factory=list)

    def start(self, tokens: int, should_stop: Callable[[], bool]) -> None:
        tune_linear_layers(self.lane.stepper.model)
        while not self.lane.has_ended and (made := self.lane.made) < tokens:
            self.events += self.lane.end("cancelled") if should_stop() else self.lane.turn()
            self.logits += [self.lane.stepper.last_logits.clone()] if self.lane.made > made else []

    def go_exact(self, why: str) -> Lane:
        fall_back(self.header, why)
        if self.events:
            self.lane.stepper.close()
            self.lane, self.events = self.restart(), []
        return self.lane

    def row(self, factors: Factors, made: int, forced: list[int]) -> Row:
        stepper, limit = self.lane.stepper, self.lane.most_tokens
        states = [(layer.keys, layer.values) for layer in stepper.cache.layers]
        return Row(stepper, factors, stepper.ids[0, : stepper.prompt_length + made].tolist(), states, forced, limit)


def form_batches(
    lanes: list[FastLane], most_checked: int, should_stop: Callable[[], bool], *, may_pack: bool
) -> list[Runner]:
    """The batches, and the lanes that joined none. Up to `most_checked` lanes check each batch."""
    runners: list[Runner] = []
    batches: dict[Hashable, dict[Hashable, list[FastLane]]] = defaultdict(lambda: defaultdict(list))
    for each in lanes:
        if not (why := obstacle_at_the_start(each.settings, each.lane)):
            base, adapters = weight_identities(each.lane.stepper.model)
            is_checked = sum(map(len, batches[base].values())) < most_checked
            each.start(1 + CHECKED_STEPS if is_checked else 1, should_stop)
            if each.lane.has_ended:
                continue
            if not (why := obstacle_once_started(each.lane)):
                batches[base][adapters].append(each)
                continue
        runners.append(each.go_exact(why))
    for by_adapter in filter(None, batches.values()):
        members = [each for each in lanes if any(each in alike for alike in by_adapter.values())]
        try:
            batch = _join(list(by_adapter.values()), may_pack)
        except Exception as error:
            batch = f"The model failed in a batch ({summary(error)})."
        if isinstance(batch, str):
            runners += [each.go_exact(batch) for each in members]
            continue
        runners.append(batch)
        for each in members:
            each.header.shared_steps_with = [other.header.name for other in members if other is not each]
    return runners


@torch.no_grad()
def _join(by_adapter: list[list[FastLane]], may_pack: bool) -> BatchRunner | str:
    factors: dict[FastLane, Factors] = {}
    for alike in by_adapter:
        factors |= dict.fromkeys(alike, factors_of(alike[0].lane.stepper.model))
    # A model without adapters is the quickest to copy.
    plainest = min(factors, key=lambda each: len(factors[each])).lane
    own = clone_sharing_weights(plainest.stepper.model)
    tune_linear_layers(own, pack=may_pack and max(each.lane.most_tokens for each in factors) >= _PACKING_PAYS)
    model = BatchModel(own, plainest.stepper.cache_name, list(factors.values()), plainest.limits.hard_window)
    if why := _check(model, {each: held for each, held in factors.items() if len(each.logits) > CHECKED_STEPS}):
        return why
    rows = {each.row(factors[each], each.lane.made, each.lane.plan.forced): each.lane for each in factors}
    for lane in rows.values():
        lane.stepper.leave_to_a_batch()
    return BatchRunner(model, rows)


def _check(model: BatchModel, lanes: dict[FastLane, Factors]) -> str | None:
    """The batch repeats the steps that the lanes took alone, on the same tokens."""
    replies = {each: each.lane.stepper.ids[0, each.lane.stepper.prompt_length :].tolist() for each in lanes}
    rows = [each.row(lanes[each], 1, reply) for each, reply in replies.items()]
    step = FixedStep(model, rows)
    for index in range(1, 1 + CHECKED_STEPS):
        step.take([])
        for each, logits in zip(lanes, step.logits, strict=True):
            if how := disagreement(each.logits[index][0], logits, each.lane.stepper.model.dtype):
                return f'The batch disagreed with the lane alone at token {index} of "{each.header.name}": {how}.'
    return None

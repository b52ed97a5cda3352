"""The loop of a batch: one step for all its lanes, and one copy to the host."""

from time import perf_counter

import torch

from workbench.checkpoints.hardware import is_out_of_memory
from workbench.engines.events import Event
from workbench.engines.local import probes
from workbench.engines.local.decode import Lane
from workbench.engines.local.fast.step import BatchModel, FixedStep, Row
from workbench.engines.local.stepper import sampling_error
from workbench.schema.trace import Finish


class BatchRunner:
    """Shapes change only when the bucket is full, or when half of the slots are empty."""

    def __init__(self, model: BatchModel, lanes: dict[Row, Lane]) -> None:
        self._model, self._lanes = model, lanes
        self._step: FixedStep | None = None

    @property
    def has_ended(self) -> bool:
        return not self._lanes

    def turn(self) -> list[Event]:
        rows = list(self._lanes)
        while True:
            try:
                return self._advance(rows)
            except Exception as error:
                needs_memory = is_out_of_memory(error)
            # Outside the handler, whose traceback holds the failed step's memory.
            if not (needs_memory and self._lanes[rows[0]].free_memory()):
                return [event for row in rows for event in self._advance_alone(row)]

    def end(self, finish: Finish) -> list[Event]:
        lanes, self._lanes, self._step = self._lanes.values(), {}, None
        return [event for lane in lanes for event in lane.end(finish)]

    def _advance_alone(self, row: Row) -> list[Event]:
        """Only a lane that fails by itself ends."""
        self._step = None
        try:
            return self._advance([row])
        except Exception as error:
            return self._lanes.pop(row).fail(error)
        finally:
            self._step = None

    def _advance(self, rows: list[Row]) -> list[Event]:
        if not self._step or not self._step.steps_left or 2 * len(rows) <= len(self._step.rows):
            # The old buffers can be freed as the rows move out of them.
            self._step = None
            self._step = FixedStep(self._model, rows)
        step, began = self._step, perf_counter()
        summaries = step.take(rows)
        seconds, events = perf_counter() - began, []
        for slot, row in enumerate(step.rows):
            if lane := self._lanes.get(row):
                events += _hand_over(lane, row, summaries[slot], step.logits[slot : slot + 1], seconds)
                if lane.has_ended:
                    step.vacate(row)
                    del self._lanes[row]
        return events


def _hand_over(lane: Lane, row: Row, summary: list[float], logits: torch.Tensor, seconds: float) -> list[Event]:
    token, can_sample, *probed = summary
    stats = probes.to_stats(probed)
    if row.samples and not can_sample:
        return lane.take(None, stats, seconds) if stats.entropy is None else lane.fail(sampling_error(logits))
    row.ids.append(int(token))
    return lane.take(torch.tensor([int(token)]), stats, seconds)

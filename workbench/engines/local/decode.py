"""One lane as it decodes: a token a turn, on the lane's own clock, until something ends it."""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from time import perf_counter
from typing import Protocol

import torch

from workbench.checkpoints.failures import crash_message
from workbench.checkpoints.hardware import is_out_of_memory
from workbench.engines.events import NAN_TOKENS, Event, LaneEnded, TokenMade, TokenStats
from workbench.engines.local import probes
from workbench.engines.local.model_limits import ModelLimits
from workbench.engines.local.peaks import PeakWatch
from workbench.engines.local.plan import GenerationPlan
from workbench.engines.local.stepper import Stepper
from workbench.schema.trace import Finish
from workbench.text.vocabulary import Vocabulary


class Runner(Protocol):
    """What takes turns in a run: a lane, a replay, or a batch of lanes."""

    @property
    def has_ended(self) -> bool: ...

    def turn(self) -> list[Event]: ...

    def end(self, finish: Finish) -> list[Event]: ...


@dataclass(eq=False)
class Lane:
    """`free_memory` frees what the run does not need, and says whether there was any."""

    name: str
    stepper: Stepper
    plan: GenerationPlan
    limits: ModelLimits
    vocabulary: Vocabulary
    free_memory: Callable[[], bool]
    peak_watch: PeakWatch | None = None
    made: int = 0
    has_ended: bool = False
    _clock_ms: float = 0.0
    _broken_steps: int = 0

    @property
    def forced(self) -> int | None:
        return self.plan.forced[self.made] if self.made < len(self.plan.forced) else None

    @property
    def most_tokens(self) -> int:
        limit: int = self.plan.in_effect["max_new_tokens"]
        return min(limit, len(self.plan.forced)) if self.plan.ends_with_forced else limit

    def turn(self) -> list[Event]:
        random_state = self.stepper.random.get_state()
        try:
            return self._step()
        except Exception as error:
            # Watching must never be what ends a lane.
            may_work = self.free_memory() if is_out_of_memory(error) else self._stop_watching()
            if not may_work:
                return self.fail(error)
        self.stepper.rewind(random_state)
        return []

    def _stop_watching(self) -> bool:
        return bool((watch := self.peak_watch) and (watch.steps or not self.made) and watch.give_up())

    # Grad mode belongs to a thread, so it is not held between turns.
    @torch.no_grad()
    def _step(self) -> list[Event]:
        self.limits.check_prompt()
        if not self.limits.allows(self.made):
            return self.end("length")
        if self.stepper.is_behind:
            self.stepper.logits()
            return []
        began = perf_counter()
        with self.peak_watch.watching(self.stepper) if self.peak_watch and not self.made else nullcontext():
            logits = self.stepper.logits()
        tokens = self.stepper.pick(logits, self.forced)
        stats = probes.read(logits[0], None if tokens is None else int(tokens[0]))
        seconds = perf_counter() - began
        if self.peak_watch and self.made:
            self.peak_watch.close_step()
        return self.take(tokens, stats, seconds)

    def take(self, tokens: torch.Tensor | None, stats: TokenStats, seconds: float) -> list[Event]:
        """The outcome of a step, whoever took it. `tokens` is `None` where there was nothing to sample from."""
        is_forced, token = self.forced is not None, None if tokens is None else int(tokens[0])
        stopped = tokens is not None and self.stepper.append(tokens, forced=is_forced)
        self.made += 1
        self._clock_ms += seconds * 1000
        self._broken_steps = self._broken_steps + 1 if stats.entropy is None and not is_forced else 0
        made = token_made(self.name, token, stats, self.vocabulary, round(self._clock_ms, 3))
        if token is None or self._broken_steps == NAN_TOKENS:
            return [made, *self.end("collapsed")]
        if stopped or (self.plan.ends_with_forced and self.made == len(self.plan.forced)):
            return [made, *self.end("stop")]
        if self.made == self.plan.in_effect["max_new_tokens"] or not self.limits.allows(self.made):
            return [made, *self.end("length")]
        return [made]

    def end(self, finish: Finish, error: Exception | None = None) -> list[Event]:
        self.has_ended = True
        self.stepper.close()
        if self.peak_watch:
            self.peak_watch.lane_ended()
        return [LaneEnded(self.name, finish, *((crash_message(error), type(error).__name__) if error else ()))]

    def fail(self, error: Exception) -> list[Event]:
        return self.end("error", error)


@dataclass
class Replay:
    """Forced tokens with no model behind them: bytes, and nothing else."""

    name: str
    forced: list[int]
    limit: int
    vocabulary: Vocabulary
    has_ended: bool = False
    _made: int = 0

    def turn(self) -> list[Event]:
        if self._made == min(len(self.forced), self.limit):
            return self.end("stop" if len(self.forced) <= self.limit else "length")
        self._made += 1
        return [token_made(self.name, self.forced[self._made - 1], TokenStats(), self.vocabulary)]

    def end(self, finish: Finish) -> list[Event]:
        self.has_ended = True
        return [LaneEnded(self.name, finish)]


def token_made(
    lane: str, token: int | None, stats: TokenStats, vocabulary: Vocabulary, made_ms: float | None = None
) -> TokenMade:
    data = b"" if token is None else vocabulary.bytes_of(token)
    alternatives = {other: vocabulary.bytes_of(other) for other in stats.top_ids or []}
    return TokenMade(lane, token, data, token in vocabulary.special_ids, made_ms, stats, alternatives)

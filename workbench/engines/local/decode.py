"""The decode loop: one lane, one token a turn, on the lane's own clock. Exact and fast differ only in the stepper."""

from collections.abc import Generator
from contextlib import closing
from time import perf_counter

import torch

from workbench.engines.events import NAN_TOKENS, TokenMade, TokenStats
from workbench.engines.local import probes
from workbench.engines.local.model_limits import ModelLimits
from workbench.engines.local.plan import GenerationPlan
from workbench.engines.local.stepper import Stepper
from workbench.schema.trace import Finish
from workbench.text.vocabulary import Vocabulary

TokenStream = Generator[TokenMade, None, Finish]


def decode(
    name: str, stepper: Stepper, plan: GenerationPlan, limits: ModelLimits, vocabulary: Vocabulary
) -> TokenStream:
    with closing(stepper):
        limits.check_prompt()
        clock_ms, broken_steps, index = 0.0, 0, 0
        finish: Finish | None = None if limits.allows(0) else "length"
        while finish is None:
            forced = plan.forced[index] if index < len(plan.forced) else None
            began = perf_counter()
            token, stats, stopped = _step(stepper, forced)
            clock_ms += (perf_counter() - began + stepper.shared_s) * 1000
            index += 1
            broken_steps = broken_steps + 1 if stats.entropy is None and forced is None else 0
            if token is None or broken_steps == NAN_TOKENS:
                finish = "collapsed"
            elif stopped or (plan.ends_with_forced and index == len(plan.forced)):
                finish = "stop"
            elif index == plan.in_effect["max_new_tokens"] or not limits.allows(index):
                finish = "length"
            if finish:
                # Before the yield, or a neighbour's turn would take this lane one step past its end.
                stepper.close()
            yield token_made(name, token, stats, vocabulary, round(clock_ms, 3))
        return finish


# Grad mode belongs to a thread, so it must not be held across a yield.
@torch.no_grad()
def _step(stepper: Stepper, forced: int | None) -> tuple[int | None, TokenStats, bool]:
    """The token, what the raw logits say of it, and whether it stops the lane."""
    logits = stepper.logits()
    tokens = stepper.pick(logits, forced)
    token = None if tokens is None else int(tokens[0])
    stats = probes.read(logits[0], token)
    return token, stats, tokens is not None and stepper.append(tokens, forced=forced is not None)


def replay(name: str, forced: list[int], limit: int, vocabulary: Vocabulary) -> TokenStream:
    """Forced tokens with no model behind them: bytes, and nothing else."""
    for token in forced[:limit]:
        yield token_made(name, token, TokenStats(), vocabulary)
    return "stop" if len(forced) <= limit else "length"


def token_made(
    lane: str, token: int | None, stats: TokenStats, vocabulary: Vocabulary, made_ms: float | None = None
) -> TokenMade:
    data = b"" if token is None else vocabulary.bytes_of(token)
    alternatives = {other: vocabulary.bytes_of(other) for other in stats.top_ids or []}
    return TokenMade(lane, token, data, token in vocabulary.special_ids, made_ms, stats, alternatives)

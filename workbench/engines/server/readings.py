"""What a server's logprobs say, without the values that are not measurements."""

import math
from dataclasses import replace

from workbench.engines.events import TokenStats
from workbench.engines.server.frames import Entry
from workbench.schema.server import LogprobAnomalies

# Zero probability is written as -9999 by vLLM, and as the lowest float by llama.cpp.
_FLOOR = -9999
_ROUNDING = 0.02
_DIGITS = 6


def without_repeats(entries: list[Entry], doubts: LogprobAnomalies) -> list[Entry]:
    """SGLang gives every token of a frame the alternatives of the first."""
    kept = entries[:1]
    for entry in entries[1:]:
        first = entries[0].alternatives
        repeated = len(first) > 1 and entry.alternatives == first and entry.logprob != entries[0].logprob
        doubts.repeated_alternatives += repeated
        kept.append(replace(entry, alternatives=()) if repeated else entry)
    return kept


def read(entry: Entry, doubts: LogprobAnomalies) -> tuple[TokenStats, dict[int, bytes]]:
    """The stats, and the bytes of its alternatives where they have ids."""
    if entry.logprob is None:
        return TokenStats(), {}
    if math.isnan(entry.logprob):
        # How many logits are NaN cannot be seen from outside, only that one is.
        return TokenStats(nonfinite=1), {}
    top = sorted(
        ((each.logprob, each) for each in entry.alternatives if each.logprob is not None and each.logprob > _FLOOR),
        key=lambda pair: -pair[0],
    )
    if entry.logprob > _ROUNDING or sum(math.exp(min(value, 1)) for value, _ in top) > 1 + _ROUNDING:
        doubts.impossible += 1
        return TokenStats(), {}
    at_floor = entry.logprob <= _FLOOR
    doubts.floor += at_floor
    named = {each.id: each.data or b"" for _, each in top if each.id is not None}
    by_id = len(named) == len(top)
    values = [value for value, _ in top]
    stats = TokenStats(
        logprob=None if at_floor else round(min(entry.logprob, 0), _DIGITS),
        rank=values.index(entry.logprob) + 1 if entry.logprob in values else None,
        top_logprobs=[round(value, _DIGITS) for value in values] or None,
        top_ids=list(named) if top and by_id else None,
        top_bytes=None if by_id else [(each.data or b"").hex() for _, each in top],
    )
    return stats, named if by_id else {}

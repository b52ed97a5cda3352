"""The first stage at which a server lane and a local lane differ: prompt, logits, sampler or text."""

from workbench.analysis.lanes import rates_highly
from workbench.schema.trace import LaneTrace
from workbench.text.display import quoted

# Other kernels and dtypes move a likely token's logprob by less than this.
DRIFT_NATS = 0.5
_LIKELY_NATS = -4.0
_CONTEXT_BYTES = 24


def first_difference(served: LaneTrace, local: LaneTrace) -> tuple[str | None, str | None]:
    """The stage, and a sentence on what was compared."""
    if difference := prompt_difference(served, local):
        stage = "the chat template" if difference.startswith("chat template") else "the prompt's tokens"
        return stage, f"The first stage that differs is the {difference}."
    opening = f"The prompt's {len(local.prompt_ids):,} ids are the same. " if served.prompt_ids else ""
    if not len(served.tokens):
        return None, f"{opening}The server gave no tokens to compare."
    drifts = []
    for index, own in _aligned(served, local):
        stage = "prefill" if own == 0 else "decoding"
        if served.tokens.is_broken(index) != local.tokens.is_broken(own):
            return stage, f"{opening}The first stage that differs is {stage}: one side has NaN at token {own}."
        if (drift := _drift(served, index, local, own)) is not None:
            drifts.append(drift)
            if drift > DRIFT_NATS:
                return stage, f"{opening}The first stage that differs is {stage}: at token {own}, by {drift:.1f} nats."
    compared = f"Logprobs agree within {max(drifts):.3f} nats on {len(drifts):,} tokens" if drifts else ""
    if (parting := _parting(served, local)) is None:
        return (
            "the stream",
            f"{opening}{compared or 'No logprobs could be compared'}, and the texts agree as far as both go.",
        )
    index, own = parting
    picks = f"{quoted(_piece(served, index))} on the server and {quoted(_piece(local, own))} locally"
    if served.tokens.id[index] is not None and served.tokens.id[index] == local.tokens.id[own]:
        return "detokenizing", f"{opening}The first stage that differs is detokenizing: token {own} is {picks}."
    if _drift(served, index, local, own) is not None:
        return "the sampler", f"{opening}{compared}. The first stage that differs is the pick at token {own}: {picks}."
    return None, f"{opening}The replies part at token {own}, {picks}. The server gave no logprobs to compare there."


def prompt_difference(served: LaneTrace, local: LaneTrace) -> str | None:
    """`None` where the prompts are the same, or not known to differ."""
    theirs, ours = (bytes.fromhex("".join(lane.prompt_bytes)) for lane in (served, local))
    count = len(served.prompt_ids) or (served.server and served.server.prompt_tokens)
    if served.prompt_ids == local.prompt_ids or (not served.prompt_ids and count in (None, len(local.prompt_ids))):
        return None
    sizes = f"{count:,} tokens on the server and {len(local.prompt_ids):,} locally"
    if theirs and theirs != ours:
        at = _first_mismatch(list(theirs), list(ours))
        there, here = (quoted(text[at : at + _CONTEXT_BYTES]) for text in (theirs, ours))
        return f"chat template: the server writes {there} where the local lane has {here} ({sizes})"
    place = f", first at token {_first_mismatch(served.prompt_ids, local.prompt_ids)}" if served.prompt_ids else ""
    return f"prompt ids: {sizes}{place}"


def is_near_tie(served: LaneTrace, local: LaneTrace) -> bool:
    parting = _parting(served, local)
    return parting is not None and rates_highly(local, parting[1], _piece(served, parting[0]))


def _first_mismatch(one: list[int], other: list[int]) -> int:
    pairs = enumerate(zip(one, other, strict=False))
    return next((index for index, (left, right) in pairs if left != right), min(len(one), len(other)))


def _aligned(served: LaneTrace, local: LaneTrace) -> list[tuple[int, int]]:
    """Rows and tokens that have the same text before them. A row may stand for several tokens."""
    pairs: list[tuple[int, int]] = []
    own = 0
    for index in range(len(served.tokens)):
        if own == len(local.tokens):
            break
        row, end, text = _piece(served, index), own + 1, _piece(local, own)
        while len(text) < len(row) and row.startswith(text) and end < len(local.tokens):
            text, end = text + _piece(local, end), end + 1
        # A token with no bytes of its own is part of the character that a later row completes.
        if not row and not served.tokens.is_broken(index):
            continue
        if text != row:
            return [*pairs, (index, own)]
        pairs.append((index, end - 1))
        own = end
    return pairs


def _parting(served: LaneTrace, local: LaneTrace) -> tuple[int, int] | None:
    pairs = _aligned(served, local)
    theirs, ours = sorted(("".join(lane.tokens.bytes) for lane in (served, local)), key=len)
    return None if ours.startswith(theirs) or not pairs else pairs[-1]


def _drift(served: LaneTrace, index: int, local: LaneTrace, own: int) -> float | None:
    """The largest gap between the two logprobs of any token that either side finds likely."""
    theirs, ours = _rated(served, index), _rated(local, own)
    gaps = [abs(theirs[key] - ours[key]) for key in theirs.keys() & ours if max(theirs[key], ours[key]) > _LIKELY_NATS]
    # What the local lane does not list is less likely than all that it does.
    unlisted = (value - min(ours.values(), default=value) for key, value in theirs.items() if key not in ours)
    return max([*gaps, *(gap for gap in unlisted if gap > DRIFT_NATS)], default=None)


def _rated(lane: LaneTrace, index: int) -> dict[bytes, float]:
    """Only ASCII tokens, whose bytes every server gives as they are."""
    rated = [(data, logprob) for _, data, logprob in reversed(lane.alternatives(index))]
    own = lane.tokens.logprob[index]
    rated += [] if own is None else [(_piece(lane, index), own)]
    return {data: logprob for data, logprob in rated if data and data.isascii()}


def _piece(lane: LaneTrace, index: int) -> bytes:
    return bytes.fromhex(lane.tokens.bytes[index])

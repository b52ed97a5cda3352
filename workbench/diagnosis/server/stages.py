"""The first stage at which a server lane and a local lane differ: prompt, logits, sampler or text."""

from os.path import commonprefix
from typing import NamedTuple

from workbench.analysis.comparison import align
from workbench.analysis.reply_parts import has_unsent_markup
from workbench.schema.trace import LaneTrace
from workbench.text.display import quoted

# Other kernels and dtypes move a likely token's logprob by less than this.
DRIFT_NATS = 0.5
_CONTEXT_CHARACTERS = 24
_SIDES = ("on the server", "locally")


class FirstDifference(NamedTuple):
    stage: str | None
    sentence: str


def first_difference(served: LaneTrace, local: LaneTrace) -> FirstDifference:
    if prompt := prompt_difference(served, local):
        return FirstDifference(prompt.stage, f"The first stage that differs is {prompt.stage}: {prompt.sentence}.")
    opening = f"The prompt's {len(local.prompt_ids):,} ids are the same. " if served.prompt_ids else ""
    if not len(served.tokens):
        return FirstDifference(None, f"{opening}The server gave no tokens to compare.")

    if has_unsent_markup(served):
        return FirstDifference(None, f"{opening}The server's parser keeps tokens back, so the replies do not line up.")

    def differs(stage: str, how: str) -> FirstDifference:
        return FirstDifference(stage, f"{opening}The first stage that differs is {stage}: {how}.")

    aligned, drifts = align(served, local), []
    for step in aligned.steps:
        at, phase = step.other.index, "decoding" if step.other.index else "prefill"
        if step.one.is_broken != step.other.is_broken:
            return differs(phase, f"one side has NaN at token {at}")
        if (drift := step.drift()) is not None:
            drifts.append(drift)
            if drift > DRIFT_NATS:
                return differs(phase, f"at token {at}, by {drift:.1f} nats")
    opening += f"Logprobs agree within {max(drifts):.3f} nats on {len(drifts):,} tokens. " if drifts else ""
    if not (last := aligned.divergence):
        return FirstDifference("the stream", f"{opening}The texts agree as far as both go.")
    picks = f"token {last.other.index} is {quoted(last.one.piece)} on the server and {quoted(last.other.piece)} locally"
    if served.tokens.id[last.one.index] == local.tokens.id[last.other.index] is not None:
        return differs("detokenizing", picks)
    if last.drift() is not None:
        return differs("the sampler", picks)
    return FirstDifference(
        None, f"{opening}The replies diverge: {picks}. The server gave no logprobs to compare there."
    )


def prompt_difference(one: LaneTrace, other: LaneTrace, sides: tuple[str, str] = _SIDES) -> FirstDifference | None:
    """`None` where the prompts are the same, or not known to differ."""
    count = one.prompt_length
    if one.prompt_ids == other.prompt_ids or (not one.prompt_ids and count in (None, other.prompt_length)):
        return None
    sizes = f"{count or 0:,} tokens {sides[0]} and {other.prompt_length or 0:,} {sides[1]}"
    texts = [one.prompt_text or "", other.prompt_text or ""]
    if all(texts) and texts[0] != texts[1]:
        at = len(commonprefix(texts))
        there, here = (quoted(text[at : at + _CONTEXT_CHARACTERS].encode()) for text in texts)
        return FirstDifference(
            "the chat template", f"the prompt has {there} {sides[0]} and {here} {sides[1]} ({sizes})"
        )
    same = len(commonprefix([one.prompt_ids, other.prompt_ids]))
    return FirstDifference(
        "the prompt's tokens", f"{sizes}, first differing at token {same}" if one.prompt_ids else sizes
    )

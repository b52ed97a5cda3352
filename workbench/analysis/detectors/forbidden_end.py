"""A model that would end its reply, and is not allowed to."""

from collections.abc import Iterator

from workbench.analysis.catalogue import MISSED_STOP
from workbench.analysis.kind import detector
from workbench.chat.openai import items, mapping
from workbench.schema.trace import Finding, LaneTrace, Trace

_LEAST_LENGTHS = ("min_new_tokens", "min_length")


@detector
def end_forbidden(lane: LaneTrace, trace: Trace) -> Iterator[Finding]:
    """What the case itself asks for is no fault."""
    asked = lane.server.request if lane.server else mapping(lane.settings.get("config"))
    rule = next((each for each in _LEAST_LENGTHS if lane.checkpoint_settings.get(each) and each not in asked), None)
    if lane.server and lane.server.ignores_the_end and "ignore_eos" not in asked:
        rule, why = "ignore_eos", "the server was started with `--ignore-eos`"
    elif rule:
        why = f"the generation config's `{rule}` of {lane.checkpoint_settings[rule]} forbids that"
    else:
        return
    if (at := _first_wish_to_end(lane, rule)) is not None:
        message = f"The model would end at token {at}, and {why}."
        yield MISSED_STOP.at(lane, range(at, len(lane.tokens)), message, label=f"ran past token {at}", rule=rule)


def _first_wish_to_end(lane: LaneTrace, rule: str) -> int | None:
    least, stops = lane.checkpoint_settings.get(rule), items(lane.settings.get("stop"))
    until = least - len(lane.prompt_ids) * (rule == "min_length") if isinstance(least, int) else len(lane.tokens)
    for at in range(lane.forced, min(until, len(lane.tokens))):
        best, piece, _ = next(iter(lane.alternatives(at)), (None, b"", 0))
        # llama-server shows an end token with its id and no text.
        if best not in (None, lane.tokens.id[at]) and (not piece if lane.server else best in stops):
            return at
    return None

"""Two servers. Neither can score, so they are compared for as long as their replies agree."""

import json
from dataclasses import replace

from workbench.analysis.comparison import Gap, gap_between
from workbench.reference.pairing import Pairing, Side
from workbench.reference.positions import record_gap
from workbench.reference.prompt_texts import other_prompt
from workbench.reference.prompts import template_advice
from workbench.reference.rounding import allowed_gap, precision_of, rounding_of
from workbench.reference.sampler import by_picks
from workbench.reference.scorer import MATTERS_NATS
from workbench.reference.suspect import Examined, Suspect, examined, not_observed
from workbench.schema.causes import Cause
from workbench.schema.reference import Against, Difference, Stage
from workbench.schema.settings import TRAITS
from workbench.schema.trace import LaneTrace
from workbench.text.excerpts import differing_parts

_OF_A_REQUEST = TRAITS.keys() - {"stream", "reference", "expect", "reported", "timeout", "seed"}
_NOT_SHOWN = "a server does not show it"


def between_servers(pairing: Pairing) -> Against:
    good, bad = pairing.good, pairing.bad
    against = Against(reference=good.lane.name, asked=list(pairing.asked), rounding=str(precision_of(bad)))
    record_gap(against, _gap(pairing), bad.lane, bad.lane)
    if pairing.asked:
        given = pairing.asked_like(good, bad)
        pairing = replace(pairing, good=(good := Side(pairing.rerun(given, None), given)))
    gap = _gap(pairing)
    against.unasked_gap = against.remaining = gap.mean
    precisions, tokens = [precision_of(good), precision_of(bad)], len(gap.by_token)
    against.allowed = allowed_gap(None, bad.lane, rounding_of(*precisions), tokens)
    if any(each.storage is None for each in precisions):
        against.allowed_unquantized = allowed_gap(
            None, bad.lane, rounding_of(*precisions, if_unknown="bfloat16"), tokens
        )
    prompts = _prompts(pairing, against)
    stages = [*prompts, not_observed("config", _NOT_SHOWN), not_observed("weights", _NOT_SHOWN)]
    stages += [_streaming(pairing) or _engine(pairing, against), by_picks(pairing, good.lane)]
    against.stages = [each.stage for each in stages]
    against.differences = [suspect.difference for each in stages for suspect in each.suspects]
    return against


def _gap(pairing: Pairing) -> Gap:
    good, bad = pairing.good, pairing.bad
    return gap_between(bad.lane, good.lane) if good.has_logprobs and bad.has_logprobs else Gap({}, None)


def _prompts(pairing: Pairing, against: Against) -> list[Examined]:
    good, bad = pairing.good.lane, pairing.bad.lane
    texts = [(each.server and each.server.prompt_text) or each.prompt_text for each in (good, bad)]
    found: Difference | None = None
    if texts[0] and texts[1] and texts[0] != texts[1]:
        found = other_prompt(texts[0], texts[1], template_advice(pairing.bad.software), pairing.bad.software)
    elif good.prompt_ids and bad.prompt_ids and good.prompt_ids != bad.prompt_ids:
        cause, counts = (
            Cause.TOKENIZER if all(texts) else Cause.TEMPLATE,
            [f"{len(each.prompt_ids):,} tokens" for each in (good, bad)],
        )
        found = Difference(
            stage="tokens", cause=cause, what="The prompts have other ids.", good=counts[0], bad=counts[1]
        )
    if found:
        _give_both_one_prompt(pairing, found, against)
    suspects = {name: [Suspect(found)] if found and found.stage == name else [] for name in ("prompt text", "tokens")}
    text = examined("prompt text", suspects["prompt text"]) if all(texts) else not_observed("prompt text", _NOT_SHOWN)
    if good.prompt_ids and bad.prompt_ids and not suspects["prompt text"]:
        return [text, examined("tokens", suspects["tokens"])]
    counts = [f"{each.prompt_length:,}" if each.prompt_length else "no count" for each in (bad, good)]
    return [text, not_observed("tokens", f"the lane has {counts[0]} and the reference {counts[1]}")]


def _give_both_one_prompt(pairing: Pairing, difference: Difference, against: Against) -> None:
    """On one server, so that its rounding is the same for both prompts. Ollama takes neither ids nor raw text."""
    for side, other in ((pairing.bad, pairing.good), (pairing.good, pairing.bad)):
        if side.software == "Ollama":
            continue
        text = other.lane.server.prompt_text if other.lane.server else None
        raw = {"template": "raw", "system": None, "messages": None, "prompt": text}
        ids = other.lane.prompt_ids or None
        again = pairing.rerun(side.given if ids else side.given.model_copy(update=raw), ids)
        if again.finish == "error":
            continue
        difference.effect = gap_between(side.lane, again).mean
        changes = again.text != side.lane.text if difference.effect is None else difference.effect > MATTERS_NATS
        difference.matters, against.remaining = changes, gap_between(other.lane, again).mean
        difference.proof = (
            f"Given the other's prompt, {side.lane.name} {'answers otherwise' if changes else 'answers the same'}."
        )
        return


def whole_reply(lane: LaneTrace) -> str:
    """Servers differ in the blanks that they leave around a call or the reasoning."""
    calls = (
        f"{call.name}({json.dumps(call.arguments, ensure_ascii=False, sort_keys=True)})" for call in lane.tool_calls
    )
    return "\n".join(filter(None, [lane.text.strip(), *calls]))


def _streaming(pairing: Pairing) -> Examined | None:
    """One greedy request to one server, streamed and not, must give one reply."""
    good, bad = pairing.good, pairing.bad
    requests = [{name: getattr(each.given, name) for name in _OF_A_REQUEST} for each in (good, bad)]
    is_switched = requests[0] == requests[1] and (good.given.stream is False) != (bad.given.stream is False)
    replies = [whole_reply(each.lane) for each in (good, bad)]
    # A reply that was cut off, or left, ends at another place in a stream.
    are_whole = good.lane.finish == bad.lane.finish == "stop"
    if not (is_switched and are_whole) or bad.lane.settings.get("temperature") != 0 or replies[0] == replies[1]:
        return None
    # A server's cache can tip a near-tie, so each reply must come again.
    if [whole_reply(pairing.rerun(each.given, None)) for each in (good, bad)] != replies:
        return None
    found = Difference(
        stage="engine",
        cause=Cause.PARSER if bad.given.tools or good.lane.reasoning else Cause.STREAMER,
        what="The same greedy request gives another reply when it is streamed.",
        matters=True,
        proof="Each reply came again when it was asked again.",
        fix={"stream": good.given.stream is not False},
        advice="Update the server, or report it with this trace.",
    )
    return examined("engine", [Suspect(found.model_copy(update=differing_parts(*replies)))])


def _engine(pairing: Pairing, against: Against) -> Examined:
    if against.remaining is None:
        same = whole_reply(pairing.good.lane) == whole_reply(pairing.bad.lane)
        return not_observed(
            "engine", f"that takes logprobs from both. The replies {'are the same' if same else 'differ'}"
        )
    note = f"a gap of {against.remaining:.3f} nats while the replies agree, and rounding explains {against.allowed:.3f}"
    return Examined(Stage(name="engine", state="different" if against.is_unexplained else "same", note=note))

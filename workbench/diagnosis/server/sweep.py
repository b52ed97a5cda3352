"""Prompts of many lengths, in the lane's own wording and in others: which of the two does the fault follow?"""

from dataclasses import dataclass
from itertools import pairwise

from workbench.diagnosis.search import Search, Steps
from workbench.diagnosis.server.prompts import WORDINGS, Place, Point, Prober, Unit
from workbench.diagnosis.trials import Overrides
from workbench.schema.case import Settings
from workbench.schema.conversation import conversation
from workbench.schema.diagnosis import Experiment, Outcome, Probe, Sweep

_STEPS = (1, 4, 16, 64, 256)
_TRIES_AT_A_LENGTH, _BISECTIONS = 3, 8
# A fault shows within this many tokens of its start.
_MARGIN, _NAN_MARGIN = 48, 4
_UNITS: tuple[Unit, ...] = ("tokens", "words", "characters")


@dataclass(frozen=True)
class Lengths:
    """`witness` is the sound prompt that is nearest to the lane's own in length."""

    trigger: str | None
    sentence: str
    sweep: Sweep
    witness: Overrides | None


def sweep_lengths(search: Search, sound: Settings | None) -> Steps[Lengths | None]:
    """`sound` is a lane that differs only in its prompt, and does not have the fault."""
    turns, result = conversation(search.lab.settings), None
    places: list[Place] = ["prompt", "system"] if turns[0]["role"] == "system" else ["prompt"]
    if sound and conversation(sound)[1:] == turns[1:]:
        places.reverse()
    for place in places:
        prober = Prober(search, place, _short_reply(search))
        if not ((own := (yield from prober.own(0))) and own.fails):
            prober = Prober(search, place, {})
        if not ((own := (yield from prober.own(0))) and own.fails):
            search.log.append(Experiment(name="prompt lengths", outcome="inconclusive", detail="it did not repeat"))
            return None
        yield from _sweep(prober, own, sound)
        result = _conclude(own, prober)
        failing, tried = sum(point.fails for point in prober.points), len(prober.points)
        outcome: Outcome = "fault stays" if failing == tried else "fault gone"
        name = f"other {'system ' * (place == 'system')}prompts, by length"
        search.log.append(Experiment(name=name, outcome=outcome, detail=f"{failing} of {tried} fail"))
        if result.trigger:
            break
    return result


def _short_reply(search: Search) -> Overrides:
    """A reply that ends by itself is quick, and brings the server's count of the prompt's tokens."""
    subject = search.subject
    margin = _NAN_MARGIN if subject.code == "nonfinite-logits" else _MARGIN
    cap = max(subject.bytes_before, subject.finding.span.start) + margin
    return {"max_new_tokens": cap} if cap < (search.lab.settings.max_new_tokens or 4 * cap) else {}


def _sweep(prober: Prober, own: Point, sound: Settings | None) -> Steps[None]:
    for added in _STEPS:
        yield from prober.own(added)
    size = yield from _as_long_as(own, prober, own.lengths["words"])
    prompt = {"system": None, "messages": conversation(sound)} if sound else None
    if prompt and (neighbour := (yield from prober.probe(prompt, own_wording=False, size=None))):
        yield from _as_long_as(neighbour, prober, size)
    for wording, other in enumerate(sorted({1, size // 2, size - 1, *(size + step for step in _STEPS)} - {0})):
        yield from prober.other(wording, other)
    # Halve the gaps in which other wordings turn from failing to sound.
    for _ in range(_BISECTIONS):
        others = sorted((point.size, point.fails) for point in prober.points if point.size and not point.own_wording)
        gaps = [(low, high) for (low, one), (high, two) in pairwise(others) if one != two and high - low > 1]
        if not gaps or not (yield from prober.other(0, sum(gaps[0]) // 2)):
            return


def _as_long_as(target: Point, prober: Prober, size: int) -> Steps[int]:
    """Try each other wording at the target's length, and return how many words that takes."""
    for wording in range(len(WORDINGS)):
        for _ in range(_TRIES_AT_A_LENGTH):
            if not (point := (yield from prober.other(wording, size))):
                break
            unit: Unit = "tokens" if prober.counts_tokens else "words"
            size = max(size + target.lengths[unit] - point.lengths[unit], 1)
    return size


def _conclude(own: Point, prober: Prober) -> Lengths:
    points, units = prober.points, _UNITS[not prober.counts_tokens :]
    others, sound = [each for each in points if not each.own_wording], [each for each in points if not each.fails]

    def found(trigger: str | None, sentence: str, unit: Unit = units[0]) -> Lengths:
        probes = [Probe(length=each.lengths[unit], fails=each.fails, own_wording=each.own_wording) for each in points]
        sweep = Sweep(unit=unit, own_length=own.lengths[unit], probes=sorted(probes, key=lambda each: each.length))
        nearest = min(sound, key=lambda each: abs(each.lengths[unit] - own.lengths[unit]), default=None)
        return Lengths(trigger, sentence, sweep, nearest.overrides if nearest else None)

    if not sound:
        return found(None, f"The fault is there on all {len(points)} prompts whose replies went as far.")
    as_long = [each.fails for each in others if each.lengths[units[0]] == own.lengths[units[0]]]
    for unit in units if len({each.fails for each in others}) == 2 else ():
        turns = _turns(points, unit)
        # One edge speaks for itself. Several could be chance, unless the lane's length fails in every wording.
        if turns == 1 or (turns and unit == units[0] and len(as_long) >= len(WORDINGS)):
            return found("prompt-length", f"The length triggers it, in any wording: {_edge(points, unit)}.", unit)
    opening = "The wording triggers it, not the length"
    if prober.counts_tokens and False in as_long:
        why = f"{as_long.count(False)} of {len(as_long)} other prompts of the same {own.lengths['tokens']} tokens"
        return found("prompt-wording", f"{opening}: {why} are sound.")
    if prober.counts_tokens and _turns(others, "tokens") is None:
        return found("prompt-wording", f"{opening}: of two other prompts with as many tokens, only one fails.")
    if others and not any(each.fails for each in others) and len(points) - len(sound) > len(_STEPS) // 2 + 1:
        return found("prompt-wording", f"{opening}: this prompt fails at several lengths, and no other fails at any.")
    if [each.size for each in sound] == [None]:
        return found("prompt-wording", f"{opening}: only the other lane's prompt is sound, at any length.")
    return found(None, "Some other prompts are sound, but wording and length could not be told apart.")


def _turns(points: list[Point], unit: Unit) -> int | None:
    """How often the outcome changes as prompts grow, or `None` if two of one length disagree."""
    outcomes = sorted({(point.lengths[unit], point.fails) for point in points})
    if len({length for length, _ in outcomes}) < len(outcomes):
        return None
    return sum(one != other for (_, one), (_, other) in pairwise(outcomes))


def _edge(points: list[Point], unit: Unit) -> str:
    failing, sound = ([each.lengths[unit] for each in points if each.fails == side] for side in (True, False))
    if max(failing) < min(sound):
        return f"every prompt of up to {max(failing):,} {unit} fails, and every one from {min(sound):,} is sound"
    if max(sound) < min(failing):
        return f"every prompt of up to {max(sound):,} {unit} is sound, and every one from {min(failing):,} fails"
    return f"the prompts that fail have {', '.join(map(str, sorted(set(failing))))} {unit}"

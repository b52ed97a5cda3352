"""The third stage: values in the config that the computation reads."""

import json
import math
from collections.abc import Iterable
from typing import Any

from workbench.chat.openai import mapping
from workbench.engines.interface import Planted
from workbench.reference.layout import LAYER_COUNTS, layer_counts, other_model_type
from workbench.reference.scorer import MATTERS_NATS, Scorer
from workbench.reference.suspect import Examined, Suspect, examined
from workbench.schema.causes import Cause
from workbench.schema.reference import Difference
from workbench.schema.settings import PROCESSOR_OPTIONS
from workbench.schema.trace import LaneTrace
from workbench.text.display import shortened

_FOR_EACH_LAYER = ("layer_types", "max_window_layers", "no_rope_layers")
_LONGEST_VALUE = 120
_SPELLED_OTHERWISE = {
    "rope_theta": "`rope_parameters` or `rotary_emb_base`",
    "partial_rotary_factor": "`rope_parameters` or `rotary_pct`",
    "rope_scaling": "`rope_parameters`",
}


def config_stage(good: Scorer, bad: Scorer, reply: LaneTrace) -> Examined:
    ours, theirs = _without_shared_parts(good.about.config, bad.about.config)
    changed = changed_values(ours, theirs)
    if layer_counts(good, bad):
        changed = {name: value for name, value in changed.items() if name not in (*LAYER_COUNTS, *_FOR_EACH_LAYER)}
    suspects = [_suspect(ours, values, bad) for values in _groups(changed, good, reply)]
    window, length = theirs.get("sliding_window"), len(reply.prompt_ids) + len(reply.tokens)
    if window and "sliding_window" not in ours:
        # The reference's class has no such key to plant it in.
        difference = _suspect({"sliding_window": None}, {"sliding_window": window}, bad).difference
        suspects.append(Suspect(difference, None if length > window else Planted()))
    weights = reply.weights_audit
    if weights and weights.head == "absent":
        tying = _suspect({"tie_word_embeddings": True}, {"tie_word_embeddings": False}, bad)
        suspects.append(Suspect(tying.difference))
    # A gap that is left over can stand for only one thing, and a key that differs says more.
    if all(each.planted for each in suspects) and (other_type := other_model_type(good, bad)):
        suspects.append(other_type)
    return examined("config", [*suspects, *_of_the_processor(good, bad)])


def _without_shared_parts(ours: dict[str, Any], theirs: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Of a vision tower's config, only the keys that differ."""
    ours, theirs = dict(ours), dict(theirs)
    for name in (each for each in ours.keys() & theirs.keys() if each.endswith("_config")):
        one, other = mapping(ours[name]), mapping(theirs[name])
        ours[name], theirs[name] = changed_values(other, one), changed_values(one, other)
    return ours, theirs


def _of_the_processor(good: Scorer, bad: Scorer) -> list[Suspect]:
    given = [each.settings.processor_options for each in (good, bad)]
    ours, theirs = (side.about.processor | own for side, own in zip((good, bad), given, strict=True))
    if not (changed := changed_values(ours, theirs)):
        return []
    right = {name: ours[name] for name in changed}
    difference = Difference(
        stage="config",
        cause=Cause.CONFIG,
        what=f"In the image processor, {differing_values(changed, right)}",
        where=", ".join(changed),
        good=as_pairs(right),
        bad=as_pairs(changed),
        fix={"extra_body": (bad.settings.extra_body or {}) | {PROCESSOR_OPTIONS: given[1] | right}},
        advice="To make it last, copy the reference's preprocessor_config.json and processor_config.json.",
    )
    return [Suspect(difference, Planted({"extra_body": {PROCESSOR_OPTIONS: given[0] | changed}}))]


def changed_values(ours: dict[str, Any], theirs: dict[str, Any]) -> dict[str, Any]:
    """Theirs, of the keys that both have."""
    return {name: theirs[name] for name in ours if name in theirs and not _is_same(ours[name], theirs[name])}


def differing_values(values: dict[str, Any], right: dict[str, Any]) -> str:
    return f"{spelled(values)} in this lane, and {' and '.join(map(_value, right.values()))} in the reference."


def _is_same(one: Any, other: Any) -> bool:
    # A GGUF file holds float32.
    numbers = all(isinstance(each, int | float) for each in (one, other))
    return math.isclose(one, other, rel_tol=1e-6) if numbers else bool(one == other)


def _groups(changed: dict[str, Any], good: Scorer, reply: LaneTrace) -> list[dict[str, Any]]:
    """Each key by itself, unless some act only together, as a window and the switch for it do."""

    def effect(values: dict[str, Any]) -> float:
        return good.effect(reply, Planted(config=values)) or 0

    singles = [{name: value} for name, value in changed.items()]
    if len(changed) < 2 or (joint := effect(changed)) <= max(MATTERS_NATS, 2 * sum(map(effect, singles))):
        return singles
    needed = {
        name: value
        for name, value in changed.items()
        if effect({other: each for other, each in changed.items() if other != name}) < joint / 2
    }
    return [needed, *(each for each in singles if not each.keys() & needed)] if needed else [changed]


def _suspect(ours: dict[str, Any], values: dict[str, Any], bad: Scorer) -> Suspect:
    right = {name: ours[name] for name in values}
    place = "the GGUF file's metadata, by converting again" if bad.about.is_gguf else "config.json"
    hint = "" if bad.about.is_gguf else other_spellings(right)
    is_shortened = any(
        name.endswith("_config") or len(json.dumps(each)) > _LONGEST_VALUE for name, each in right.items()
    )
    setting = f"`{'` and `'.join(right)}` as the reference has it" if is_shortened else f"`{as_pairs(right)}`"
    difference = Difference(
        stage="config",
        cause=Cause.CONFIG,
        what=differing_values(values, right),
        where=", ".join(values),
        good=as_pairs(right),
        bad=as_pairs(values),
        fix={"config": (bad.settings.config or {}) | right},
        advice=f"To make it last, set {setting} in {place}.{hint}",
    )
    return Suspect(difference, Planted(config=values))


def other_spellings(names: Iterable[str]) -> str:
    """A key at the top of config.json has no effect where the file holds that value in another place."""
    said = (each for name in names if (each := _SPELLED_OTHERWISE.get(name)))
    return "".join(f" If the file has {each}, change it there." for each in said)


def spelled(values: dict[str, Any]) -> str:
    return " and ".join(f"`{name}` is {_value(value)}" for name, value in values.items())


def as_pairs(values: dict[str, Any]) -> str:
    return ", ".join(f"{name}: {_value(value)}" for name, value in values.items())


def _value(value: Any) -> str:
    return shortened(
        json.dumps(int(value) if isinstance(value, float) and value.is_integer() else value), _LONGEST_VALUE
    )

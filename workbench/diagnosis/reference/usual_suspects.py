"""What servers usually get wrong, as things to plant in a local model."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

from workbench.analysis.catalogue import PROMPT_TRUNCATED
from workbench.chat.named_templates import NAMES
from workbench.engines.interface import Planted
from workbench.reference.config import spelled
from workbench.reference.prompts import template_advice
from workbench.reference.scorer import Scorer
from workbench.schema.causes import Cause
from workbench.schema.reference import StageName
from workbench.schema.trace import LaneTrace

_ROPE_BASES = (1e4, 1e5, 5e5, 1e6, 1e7)
# Only some families can rotate a part of each head.
_ROTATED = (0.25, 0.5, 1.0)
_EPSILONS = (1e-6, 1e-5, 1e-3)
_SCALINGS = (("linear", 2.0), ("linear", 4.0), ("yarn", 4.0))
_WINDOW = "original_max_position_embeddings"
_STRENGTHS: tuple[float, ...] = (0, 2, 0.5, 0.25, 0.125, 0.0625, 4)
_ONCE = "Check that the adapter is merged or loaded, and only one of the two."
_ITS_SCALE = (
    "Check `lora_alpha` and `use_rslora` in the served adapter or the merge, and the scale that the server gives it."
)
_TEMPLATES = ("raw", *NAMES)
_SERVER_FLAGS = {
    "rope_theta": "`--rope-freq-base` in llama-server, `--hf-overrides` in vLLM",
    "rope_scaling": "`--rope-scaling` and `--rope-scale` in llama-server, `--hf-overrides` in vLLM",
}


@dataclass(frozen=True)
class UsualSuspect:
    """`plant` gets the ids that the local model would read, and the server's count of its own."""

    title: str
    stage: StageName
    cause: Cause
    plant: Callable[[list[int], int | None], Planted]
    config: dict[str, Any] | None = None
    advice: str = ""


def of_the_config(values: dict[str, Any]) -> UsualSuspect:
    flags = _SERVER_FLAGS.get(next(iter(values)), "`--override-kv` in llama-server, `--hf-overrides` in vLLM")
    advice = f"Check that value in the served file, and the flags that override it: {flags}."
    return UsualSuspect(spelled(values), "config", Cause.CONFIG, lambda *_: Planted(config=values), values, advice)


def usual_suspects(scorer: Scorer, lane: LaneTrace) -> list[UsualSuspect]:
    return [
        *map(of_the_config, usual_configs(scorer.about.config)),
        *_of_the_adapter(scorer),
        *_of_the_prompt(scorer, lane),
    ]


def neighbours(suspect: UsualSuspect) -> list[UsualSuspect]:
    """Values near a number that came close."""
    ((name, value),) = (suspect.config or {"": None}).items()
    if isinstance(value, dict) and "factor" in value:
        others = [{"factor": value["factor"] * each} for each in (0.625, 0.75, 2, 4)]
        others += [{_WINDOW: value[_WINDOW] // each} for each in (2, 4, 16) if value.get(_WINDOW)]
        return [of_the_config({name: value | each}) for each in others]
    return (
        [of_the_config({name: float(f"{value * each:.2g}")}) for each in (0.1, 0.3, 0.5, 2, 3, 5, 10)]
        if isinstance(value, float)
        else []
    )


def usual_configs(config: dict[str, Any]) -> Iterator[dict[str, Any]]:
    if base := config.get("rope_theta"):
        yield from ({"rope_theta": each} for each in dict.fromkeys((*_ROPE_BASES, base / 2, base * 2)) if each != base)
        yield from [{"rope_scaling": None}] if config["rope_scaling"] else ()
        shares = _ROTATED if config.get("partial_rotary_factor", 1) != 1 or "use_parallel_residual" in config else ()
        yield from ({"partial_rotary_factor": each} for each in shares if each != config["partial_rotary_factor"])
        window = {_WINDOW: config.get("max_position_embeddings")}
        yield from (
            {"rope_scaling": {"rope_type": kind, "factor": factor} | (window if kind == "yarn" else {})}
            for kind, factor in _SCALINGS
        )
    if used := config.get("num_experts_per_tok"):
        most = config.get("num_experts") or config.get("num_local_experts") or used
        yield from (
            {"num_experts_per_tok": each} for each in sorted({1, used // 2, 2 * used} - {0, used}) if each <= most
        )
    for name in (name for name in config if name.endswith(("norm_eps", "norm_epsilon"))):
        yield from ({name: each} for each in _EPSILONS if each != config[name])


def _of_the_adapter(scorer: Scorer) -> Iterator[UsualSuspect]:
    def at(strength: float) -> Callable[..., Planted]:
        return lambda *_: Planted(strengths={"*": strength})

    for strength in _STRENGTHS if scorer.settings.adapters else ():
        words = {0.0: "not at all", 2.0: "twice"}.get(strength)
        title = f"the adapter is applied {words or f'at {strength:g} times its strength'}"
        cause, advice = (Cause.MERGE, _ONCE) if words else (Cause.ADAPTER, _ITS_SCALE)
        yield UsualSuspect(title, "weights", cause, at(strength), advice=advice)


def _of_the_prompt(scorer: Scorer, lane: LaneTrace) -> Iterator[UsualSuspect]:
    if lane.prompt_ids:
        return
    hf, advice = scorer.about.tokenizer.hf, template_advice(lane.server.software if lane.server else None)

    def of_ids(title: str, cause: Cause, change: Callable[[list[int], int], list[int]]) -> UsualSuspect:
        words = {Cause.TEMPLATE: advice, Cause.CONTEXT_LENGTH: PROMPT_TRUNCATED.next_step}.get(cause, "")
        stage: StageName = "prompt text" if cause is Cause.TEMPLATE else "tokens"
        return UsualSuspect(
            title, stage, cause, lambda ids, count: Planted(prompt_ids=change(ids, count or len(ids))), advice=words
        )

    def with_settings(title: str, settings: dict[str, Any]) -> UsualSuspect:
        return UsualSuspect(title, "prompt text", Cause.TEMPLATE, lambda *_: Planted(settings), advice=advice)

    if (bos := hf.bos_token_id) is not None:
        yield of_ids("the prompt has one more BOS token", Cause.TOKENIZER, lambda ids, _: [bos, *ids])
        yield of_ids("the prompt lacks its BOS token", Cause.TOKENIZER, lambda ids, _: ids[ids[0] == bos :])
    yield of_ids("the start of the prompt is cut off", Cause.CONTEXT_LENGTH, lambda ids, count: ids[-count:])
    yield of_ids("the end of the prompt is cut off", Cause.CONTEXT_LENGTH, lambda ids, count: ids[:count])
    if lane.prompt_text:
        return
    yield of_ids(
        "the template lacks the default system prompt", Cause.TEMPLATE, partial(_without_default_system, scorer)
    )
    yield with_settings("the template drops the system prompt", {"system": None})
    yield with_settings(
        "the template does not open the reply", {"chat_template_kwargs": {"add_generation_prompt": False}}
    )
    yield from (with_settings(f"the chat template is {name}", {"template": name}) for name in _TEMPLATES)


def _without_default_system(scorer: Scorer, ids: list[int], _count: int) -> list[int]:
    """The system turn is as long as what stands before the first end of a turn, and opens as the next one does."""
    facts, vocabulary = scorer.about.lane.prompt_audit, scorer.about.tokenizer.vocabulary
    if not facts or not facts.injected_system or facts.turn_end_id not in ids:
        return ids
    end = ids.index(facts.turn_end_id) + 1
    opening = next(
        (at for at in range(end, len(ids)) if ids[at] in vocabulary.special_ids and ids[at] in ids[:end]), None
    )
    is_there = facts.injected_system.encode() in vocabulary.join(ids[:end])
    return ids[: ids.index(ids[opening])] + ids[opening:] if opening and is_there else ids

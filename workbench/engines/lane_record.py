"""A lane's entry in the trace before it has tokens: its settings, and where each came from."""

from typing import Any

from workbench.schema.audit import Source
from workbench.schema.settings import SAMPLER, Settings
from workbench.schema.trace import LaneTrace, Tokens

_FROM_THE_CHECKPOINT = ("revision", "tokenizer", "dtype", "template", "stop")


def blank_lane(name: str, settings: Settings) -> LaneTrace:
    given = settings.model_dump(mode="json")
    lane = LaneTrace(
        name=name,
        settings=dict.fromkeys(Settings.model_fields) | given,
        sources={setting: "case" for setting, value in given.items() if value not in (None, "auto")},
        assumed=[] if settings.streamer else ["streamer"],
        tokens=Tokens(),
    )
    tokenizer = settings.tokenizer or settings.model
    record_settings(lane, tokenizer=tokenizer, streamer=lane.streamer, mode=settings.mode or "exact")
    if settings.mode == "fast" and (settings.endpoint or not settings.model):
        fall_back(lane, "The lane runs no model on this machine, so there is nothing to batch.")
    return lane


def fall_back(lane: LaneTrace, why: str) -> None:
    """The lane asked for fast mode, and takes the exact path."""
    lane.settings["mode"], lane.sources["mode"], lane.fallback = "exact", "workbench", why


def record_settings(lane: LaneTrace, generation_config: Any = None, **values: Any) -> None:
    """Record values in effect, with the source of those that the case left open."""
    lane.settings |= values
    for name, value in values.items():
        if value is not None and name not in lane.sources:
            lane.sources[name] = _source(name, value, generation_config)


def _source(name: str, value: Any, config: Any) -> Source:
    if name in _FROM_THE_CHECKPOINT:
        return "workbench" if value == "raw" else "checkpoint"
    if name == "max_new_tokens" and config is not None:
        return "checkpoint" if value == config.max_new_tokens or config.max_length else "workbench"
    if name == "temperature" and value == 0:
        return "library" if config.do_sample is None else "checkpoint"
    if name in SAMPLER:
        return "library" if getattr(config, name, None) is None else "checkpoint"
    return "library" if name == "attention" else "workbench"

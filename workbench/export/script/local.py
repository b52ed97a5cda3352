"""A local lane as a Python script that needs only transformers and peft."""

import re
import zlib

from workbench.analysis import adapters, distribution, repetition, timing, weights
from workbench.export.rendering import load_template
from workbench.export.script.checks import checks_for, load_faults
from workbench.export.script.literals import Name, keywords, literal
from workbench.export.script.prompts import prompts
from workbench.schema.audit import FLOAT16_MAX
from workbench.schema.case import Settings
from workbench.schema.trace import Finding, LaneTrace, Trace

_HUB_ID = re.compile(r"\w[\w.-]*(/[\w.-]+)?")
# What a checkpoint can ask for that a lane does not follow, and the value that turns it off.
_TURNED_OFF = {"num_beams": 1, "num_return_sequences": 1, "token_healing": False} | dict.fromkeys(
    ("max_time", "penalty_alpha", "dola_layers", "prompt_lookup_num_tokens")
)
_VERSIONS = ("torch", "transformers", "peft", "gpu")
_BARS = {module.__name__.rpartition(".")[2]: module for module in (adapters, distribution, repetition, timing, weights)}


def local_script(trace: Trace, lane: LaneTrace, settings: Settings, faults: list[Finding], *, is_sound: bool) -> str:
    made = [token for token in lane.tokens.id if token is not None]
    stops = settings.stop or []
    stop_ids, forced = [stop for stop in stops if isinstance(stop, int)], _forced(lane, settings)
    names = [name for name in (settings.model, settings.tokenizer, *settings.adapters) if name]
    checks = checks_for(lane, settings, faults, is_sound=is_sound)
    text = load_template("reproduce.py", literal=literal, keywords=keywords, uses=_uses).render(
        lane=lane,
        settings=settings,
        environment=[f"{name} {value}" for name, value in trace.environment.items() if name in _VERSIONS],
        checks=checks,
        is_sound=is_sound,
        bars=_BARS,
        float16_max=FLOAT16_MAX,
        prompts=prompts(lane, settings),
        forced=forced,
        stop_ids=stop_ids,
        stop_strings=[stop for stop in stops if isinstance(stop, str)],
        generation=_generation(lane, settings, stop_ids, forced),
        quantization=_quantization(settings),
        planted=any(name.startswith("planted:") for name in names),
        on_disk=not all(map(_HUB_ID.fullmatch, names)),
        load_faults=load_faults(lane, checks.codes),
        checksum=None if lane.withheld or not made else zlib.crc32(str(made).encode()),
        made=len(made),
    )
    # No quoted value holds a line break, so this cannot reach into one.
    return re.sub(r"\n{4,}", "\n\n\n", text)


def _forced(lane: LaneTrace, settings: Settings) -> str | list[int]:
    """The ids as they were spelt, where the trace holds all that a run would reach."""
    given = settings.force or settings.prefix or []
    ids = [token for token in lane.tokens.id[: lane.forced] if token is not None]
    whole = len(ids) == min(lane.forced, settings.max_new_tokens or lane.forced)
    return ids if ids and whole else given


def _generation(lane: LaneTrace, settings: Settings, stop_ids: list[int], forced: str | list[int]) -> dict[str, object]:
    sampler = ("temperature", "top_p", "top_k") if settings.temperature else ()
    values = {name: getattr(settings, name) for name in (*sampler, "repetition_penalty", "use_cache")}
    arguments: dict[str, object] = {"do_sample": bool(settings.temperature)}
    arguments |= {name: value for name, value in values.items() if value is not None}
    if settings.stop is not None:
        # `generate` would stop at a forced end token, where a lane goes on.
        ends_early = isinstance(forced, str) or set(forced) & set(stop_ids)
        arguments |= {"eos_token_id": None if ends_early or not stop_ids else Name("STOP_IDS"), "stop_strings": None}
    asked = " ".join(lane.unobserved)
    return arguments | {name: off for name, off in _TURNED_OFF.items() if f"checkpoint's {name}" in asked}


def _quantization(settings: Settings) -> dict[str, object] | None:
    if settings.quantization in (None, "8bit"):
        return {"load_in_8bit": True} if settings.quantization else None
    return {
        "load_in_4bit": True,
        "bnb_4bit_quant_type": "nf4" if settings.quantization == "nf4" else "fp4",
        "bnb_4bit_compute_dtype": Name("getattr(torch, DTYPE, torch.float32)"),
    }


def _uses(source: str, module: str) -> bool:
    return bool(re.search(rf"(?<![\w.]){module}\.\w", source))

"""The experiments: one function for each thing that can be changed, likeliest and cheapest first.

Each returns the changes to try, in order, or the reason why it does not apply.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass

from workbench.diagnosis.trials import Overrides
from workbench.schema.case import Settings
from workbench.schema.limits import MAX_NEW_TOKENS
from workbench.schema.reported import lacks_bfloat16
from workbench.schema.trace import Finding, LaneTrace

NUMERIC = {"nonfinite-logits", "nonfinite-weights", "low-headroom"}
# Which tokens were picked. Any small change can tip these one way or the other.
PICKED = {
    "collapsed-distribution",
    "repetition-loop",
    "improbable-tokens",
    "invisible-tokens",
    "invalid-utf8",
    "unknown-token-id",
    "empty-reply",
}
_OF_THE_MODEL = PICKED | {"nonfinite-logits", "lane-failed", "slow-step"}
_OF_THE_TEMPLATE = {"double-bos", "system-dropped", "template-error", "template-mismatch"}
_MILD_SAMPLER: dict[str, float] = {"temperature": 0.7, "top_p": 0.9, "top_k": 50}


@dataclass(frozen=True)
class Fault:
    """The fault under study: `given` is what the case set, and `lane.settings` what took effect."""

    finding: Finding
    lane: LaneTrace
    given: Settings
    gpu: str = ""

    @property
    def code(self) -> str:
        return self.finding.code

    @property
    def failed_on_nan(self) -> bool:
        return self.code == "lane-failed" and "has NaN logits" in (self.lane.error or "")

    @property
    def bytes_before(self) -> int:
        """How much the lane had made when the fault began."""
        return len("".join(self.lane.tokens.bytes[: self.finding.span.start])) // 2

    def is_reached_by(self, other: LaneTrace) -> bool:
        """A reply that ends sooner is not shown to be free of the fault."""
        return len("".join(other.tokens.bytes)) // 2 >= self.bytes_before or len(other.tokens) > self.finding.span.start

    @property
    def was_forced(self) -> bool:
        return bool(self.finding.span) and self.finding.span.stop <= self.lane.forced


@dataclass(frozen=True)
class Change:
    """A change that takes away what the user wants is evidence only. One that `masks` treats the symptom."""

    title: str
    cause: str
    overrides: Overrides
    is_fix: bool = True
    masks: bool = False
    only_rounding: bool = False


Changes = list[Change] | str
CANNOT_CAUSE = "it cannot cause this fault"


def dtype(subject: Fault) -> Changes:
    if subject.code not in NUMERIC | _OF_THE_MODEL:
        return CANNOT_CAUSE
    if subject.lane.settings.get("dtype") == "bfloat16" and subject.code == "nonfinite-logits":
        # The two have the same range, so this can give a fix but no cause.
        return [Change("dtype → float32", "undetermined", {"dtype": "float32"}, masks=True)]
    if subject.lane.settings.get("dtype") != "float16":
        return "the lane does not run in float16"
    wider = ["float32"] if lacks_bfloat16(subject.gpu) else ["bfloat16", "float32"]
    return [Change(f"dtype → {name}", "fp16-overflow", {"dtype": name}, only_rounding=True) for name in wider]


def adapter(subject: Fault) -> Changes:
    if not subject.given.adapters:
        return "the lane has none"
    if subject.code not in NUMERIC | _OF_THE_MODEL:
        return "the audit judges the adapter itself" if subject.code.startswith("adapter") else CANNOT_CAUSE
    return [Change("adapter off", "adapter", {"adapter": None}, is_fix=False)]


def quantization(subject: Fault) -> Changes:
    if not subject.given.quantization:
        return "the lane does not set it"
    off = Change("quantization off", "quantization", {"quantization": None}, only_rounding=True)
    return [off] if subject.code in _OF_THE_MODEL else CANNOT_CAUSE


def attention(subject: Fault) -> Changes:
    if subject.code not in _OF_THE_MODEL or not subject.given.model:
        return CANNOT_CAUSE
    other = "sdpa" if subject.lane.settings.get("attention") == "eager" else "eager"
    return [Change(f"attention → {other}", "attention-kernel", {"attention": other}, only_rounding=True)]


def batch(subject: Fault) -> Changes:
    if not subject.given.batch_with:
        return "the lane runs alone"
    if subject.code not in _OF_THE_MODEL | {"right-padding"}:
        return CANNOT_CAUSE
    left = [Change("padding_side → left", "padding", {"padding_side": "left"})] * (
        subject.given.padding_side == "right"
    )
    return [
        *left,
        Change("run alone", "padding", {"batch_with": None}, masks=True, only_rounding=subject.code != "right-padding"),
    ]


def template(subject: Fault) -> Changes:
    given, facts = subject.given, subject.lane.prompt_audit
    if subject.code not in _OF_THE_TEMPLATE | PICKED | {"missed-stop"} or not facts:
        return CANNOT_CAUSE
    changes = []
    if facts.leading_bos > 1 and facts.bos and (given.prompt or "").startswith(facts.bos):
        prompt = re.sub(f"^(?:{re.escape(facts.bos)})+", "", given.prompt or "")
        changes.append(Change("BOS out of the prompt", "template", {"prompt": prompt}))
    speaks_its_language = given.template != "raw" and facts.turn_end_id in subject.lane.prompt_ids
    odd = facts.unknown_markers or facts.drops_the_question or facts.missing_opening or facts.system == "dropped"
    if given.template and speaks_its_language and subject.code in PICKED and not (odd or facts.leading_bos > 1):
        return (
            "it writes the model's own markers and the audit finds no fault in it, so another only rewords the prompt"
        )
    if given.template:
        changes.append(Change("the tokenizer's own template", "template", {"template": None}))
    if facts.system in ("dropped", "refused") and given.system and given.prompt:
        moved = {"system": None, "prompt": f"{given.system}\n\n{given.prompt}"}
        changes.append(Change("system prompt moved into the prompt", "template", moved))
    return changes or "the lane uses the tokenizer's own, and no setting would mend it"


def tokenizer(subject: Fault) -> Changes:
    if subject.given.tokenizer is None or not subject.given.model:
        return "the lane uses the model's own"
    relevant = subject.code in _OF_THE_MODEL | {"vocab-mismatch"}
    return [Change("the model's own tokenizer", "bad-weights", {"tokenizer": None})] if relevant else CANNOT_CAUSE


def stop_tokens(subject: Fault) -> Changes:
    facts, own = subject.lane.prompt_audit, subject.given.stop or []
    if subject.code == "missed-stop" and facts:
        special = facts.turn_end_id in subject.lane.special_ids or (facts.turn_end or "").startswith("<")
        stop = facts.turn_end if special else facts.turn_end_id
        return [Change(f"stop at {facts.turn_end}", "stop-tokens", {"stop": [*own, stop]})]
    if subject.code in ("empty-reply", "truncated-character") and own:
        return [Change("the case's stops off", "stop-tokens", {"stop": None})]
    return CANNOT_CAUSE


def sampler(subject: Fault) -> Changes:
    values = subject.lane.settings
    if subject.code not in PICKED | {"lane-failed"}:
        return CANNOT_CAUSE
    if subject.was_forced:
        return "the tokens were forced"
    temperature, penalty = (float(str(values.get(name) or 0)) for name in ("temperature", "repetition_penalty"))
    penalised = penalty not in (0, 1)
    undo: list[dict[str, float]] = [{"repetition_penalty": 1}] * penalised
    undo += [_MILD_SAMPLER] * (temperature > 1) + [{"temperature": 0}] * (temperature > 0)
    undo += [_MILD_SAMPLER | {"repetition_penalty": 1}] * (penalised and temperature > 1)
    extreme = temperature > 1 or (penalised and not 1 < penalty <= 1.3)
    changes = [Change(_title(each), "sampler", dict(each), masks=not extreme) for each in undo]
    if subject.code in ("repetition-loop", "invisible-tokens") or (penalised and penalty < 1):
        escapes = [{"repetition_penalty": 1.15}, _MILD_SAMPLER | {"repetition_penalty": 1.15, "seed": 1}]
        changes += [Change(_title(each), "sampler", dict(each), masks=not extreme) for each in escapes]
    return changes or "the lane is greedy, with no penalty"


def context_length(subject: Fault) -> Changes:
    facts, limit = subject.lane.prompt_audit, subject.lane.settings.get("max_new_tokens")
    if not facts or not facts.window or not isinstance(limit, int) or facts.length + limit - 1 <= facts.window:
        return "the prompt and the reply fit the window"
    if subject.code != "context-overflow" and (subject.code not in PICKED or subject.was_forced):
        return CANNOT_CAUSE
    room = facts.window - facts.length
    if room < 1:
        return "the prompt alone fills the window, and only its writer can shorten it"
    if subject.code != "context-overflow" and subject.finding.span.start < room:
        return "the fault begins inside the window"
    return [
        Change(
            f"max_new_tokens → {room}",
            "context-length",
            {"max_new_tokens": room},
            masks=subject.code != "context-overflow",
        )
    ]


def token_limit(subject: Fault) -> Changes:
    if subject.code != "truncated-character" or subject.lane.finish != "length":
        return CANNOT_CAUSE
    made = subject.lane.token_count or len(subject.lane.tokens)
    return higher_limits([2 * made + 16, made + 1, made + 2, made + 3])


def higher_limits(wanted: list[int]) -> Changes:
    limits = dict.fromkeys(min(limit, MAX_NEW_TOKENS) for limit in wanted)
    return [Change(f"max_new_tokens → {limit}", "token-limit", {"max_new_tokens": limit}) for limit in limits]


def streamer(subject: Fault) -> Changes:
    if subject.code not in ("text-held-back", "split-character") or subject.lane.streamer == "incremental":
        return CANNOT_CAUSE
    return [Change("streamer → incremental", "streamer", {"streamer": "incremental"})]


def cache(subject: Fault) -> Changes:
    if subject.code not in _OF_THE_MODEL - {"slow-step"} or not subject.given.model or subject.given.use_cache is False:
        return CANNOT_CAUSE
    if (subject.finding.start if subject.finding.span else len(subject.lane.tokens)) == 0:
        return "the fault is there at the first token, before any cache is read"
    return [Change("cache off", "attention-kernel", {"use_cache": False}, only_rounding=True)]


def _title(overrides: Overrides) -> str:
    return ", ".join(f"{name} → {value}" for name, value in overrides.items() if name != "seed")


EXPERIMENTS: dict[str, Callable[[Fault], Changes]] = {
    "dtype": dtype,
    "adapter off": adapter,
    "quantization off": quantization,
    "attention": attention,
    "batch and padding": batch,
    "template": template,
    "tokenizer": tokenizer,
    "stop tokens": stop_tokens,
    "sampler": sampler,
    "context length": context_length,
    "token limit": token_limit,
    "streamer": streamer,
    "cache off": cache,
}
# Recomputing the whole prompt at every step is slow, so it waits until nothing else has worked.
LAST_RESORT = "cache off"

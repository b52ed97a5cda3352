"""The experiments on a server lane that are one change of settings."""

import re
from collections.abc import Callable

from workbench.diagnosis import experiments as changes
from workbench.diagnosis.experiments import CANNOT_CAUSE, PICKED, Change, Changes, Fault
from workbench.schema.limits import MAX_SERVER_IDLE_S, SERVER_IDLE_S
from workbench.schema.server import Failure

_OF_TIMING = {"stream-buffered", "slow-step", "text-held-back"}
_TOO_LONG = re.compile(r"context (length|size|window)|max_model_len|too (long|many tokens)|must be <=", re.IGNORECASE)
_SHORT_REPLY = 16
_LEAST_PATIENCE_S = 10


def failure_of(subject: Fault) -> Failure | None:
    exchange = subject.lane.server
    return exchange.failure if exchange and subject.code in ("server-error", "stream-broken") else None


def is_too_long(subject: Fault) -> bool:
    return bool((failure := failure_of(subject)) and _TOO_LONG.search(failure.message))


def timed_out(subject: Fault) -> bool:
    return bool((failure := failure_of(subject)) and failure.kind in ("timeout", "no-answer"))


def patience(subject: Fault) -> Changes:
    if not timed_out(subject):
        return CANNOT_CAUSE
    seconds = min(max(2 * (subject.given.timeout or SERVER_IDLE_S), _LEAST_PATIENCE_S), MAX_SERVER_IDLE_S)
    return [Change(f"timeout → {seconds:g}", "undetermined", {"timeout": seconds})]


def served_name(subject: Fault) -> Changes:
    failure, models = failure_of(subject), subject.lane.server.models if subject.lane.server else []
    if not failure or failure.kind != "model":
        return CANNOT_CAUSE
    if len(models) != 1:
        return "only you can tell which of the server's models was meant"
    return [Change(f"model → {models[0]}", "undetermined", {"model": models[0]})]


def streaming(subject: Fault) -> Changes:
    if subject.code in _OF_TIMING:
        return "a reply that is not streamed has no timing to compare"
    streamed = subject.given.stream is not False
    # With no logprobs in the other form, the fault would only be out of sight.
    masks = subject.code in ("logprobs-unreliable", "nonfinite-logits")
    cause = "undetermined" if masks or not streamed else "streamer"
    return [Change("not streamed" if streamed else "streamed", cause, {"stream": not streamed}, masks=masks)]


def other_api(subject: Fault) -> Changes:
    exchange = subject.lane.server
    if not exchange or exchange.software == "Ollama":
        return "Ollama applies its template to plain completions too"
    base = exchange.url.removesuffix("/completions").removesuffix("/chat")
    if "prompt" in exchange.request:
        return [Change("as chat", "template", {"endpoint": f"{base}/chat/completions", "template": None})]
    raw = {"template": "raw"}
    if exchange.prompt_text:
        same = raw | {"system": None, "prompt": exchange.prompt_text}
        return [Change("the same prompt as a plain completion", "undetermined", same, masks=True)]
    return [Change("as a plain completion, with no template", "undetermined", raw, is_fix=False)]


def sampler(subject: Fault) -> Changes:
    if subject.code in PICKED and subject.given.temperature is None:
        return [Change("temperature → 0", "sampler", {"temperature": 0}, masks=True)]
    return changes.sampler(subject)


def token_limit(subject: Fault) -> Changes:
    made = subject.lane.token_count or len(subject.lane.tokens)
    if is_too_long(subject):
        return [Change(f"max_new_tokens → {_SHORT_REPLY}", "context-length", {"max_new_tokens": _SHORT_REPLY})]
    if subject.code == "empty-reply" and subject.lane.finish == "length":
        return changes.higher_limits([8 * made + 256])
    return changes.token_limit(subject)


EXPERIMENTS: dict[str, Callable[[Fault], Changes]] = {
    "the served name": served_name,
    "a longer time-out": patience,
    "streamed against not streamed": streaming,
    "chat against plain completion": other_api,
    "stop tokens": changes.stop_tokens,
    "sampler": sampler,
    "token limit": token_limit,
}

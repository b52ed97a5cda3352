"""No model predicts text far better under another config than it was trained with."""

import math
import re
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from workbench.diagnosis.fault import Change
from workbench.diagnosis.reference.usual_suspects import usual_configs
from workbench.diagnosis.search import Search
from workbench.reference.config import as_pairs
from workbench.reference.quantized import other_zero_points
from workbench.schema.causes import Cause
from workbench.schema.conversation import images_of
from workbench.schema.errors import WorkbenchError
from workbench.schema.settings import Settings

# In bits a byte. Healthy models of 135M weights need about 0.55, so a model under this has little to gain.
HEALTHY = 0.6
# They must fall to this share, and near a healthy model's. Another RoPE base gains such a model 1% at most.
_GAIN, MENDED = 0.8, 1.0
_ACTIVATIONS = ("silu", "gelu_pytorch_tanh")
_HEAD_SIZES = (64, 80, 96, 128, 256)
# Switches that change the computation and no tensor's shape.
_SWITCH = re.compile("parallel_(?:residual|attn)|scale_attn|norm_topk|interleave|layer_norm_before")
# A long prompt's last tokens are scored twice: where they stand, and as the end of a short text.
_SCORED, _SHORT = 128, 256
# In bits a token. More context only helps a healthy model.
_LOST = 1.0
_MOST_TRIED = 4
_SCALING_HARMS = "its RoPE scaling makes it worse on this prompt"
_FOR_LONG_PROMPTS = "If the scaling is meant for long prompts, keep it for those, or train for longer with it."
_TITLE, _FAR_TITLE = "another config", "another RoPE setting"


def better_config(search: Search) -> Change | None:
    return _for_any_text(search) or _for_the_length(search)


def tied_head(search: Search) -> Change | None:
    """A head that was trained apart and then lost is not mended so, which only the text can tell."""
    if not ((audit := search.fault.lane.audit) and audit.weights and audit.weights.head == "absent"):
        return None
    if (bits := text_bits(search, tied := {"tie_word_embeddings": True})) > MENDED:
        search.skip("a tied head", "it was not seen to predict ordinary text with the embedding as its head")
        return None
    return _change(search, tied, f"ordinary text takes {bits:.2f} bits a byte")


def text_bits(search: Search, values: dict[str, Any], ids: list[int] | None = None, at_most: float = math.inf) -> float:
    """A token at the end of `ids`, or a byte of ordinary text."""
    from workbench.engines.local.engine import LocalEngine
    from workbench.engines.local.text_scores import bits_at_the_end, bits_on_a_longer_text

    settings = of_the_base(search, values)
    of_a_text = partial(bits_on_a_longer_text, settings, at_most=at_most)
    score = partial(bits_at_the_end, settings, ids, _SCORED) if ids else of_a_text
    try:
        return LocalEngine(search.runner.context).using(score)
    except WorkbenchError:
        return math.inf


def of_the_base(search: Search, values: dict[str, Any]) -> Settings:
    """The config is the base's, and a fine-tune predicts ordinary text a little worse."""
    given = search.runner.settings
    return given.model_copy(update={"config": (given.config or {}) | values, "adapter": None})


def _config(search: Search) -> dict[str, Any]:
    from workbench.engines.local.description import describe
    from workbench.engines.local.engine import LocalEngine

    return LocalEngine(search.runner.context).using(partial(describe, search.runner.settings)).config


def _change(search: Search, values: dict[str, Any], gain: str) -> Change:
    config = (search.runner.settings.config or {}) | values
    change = Change(
        f"{as_pairs(values)}, with which {gain}", Cause.CONFIG, {"config": config}, new_reply=True, was_measured=True
    )
    # It may have been trained so, and still be worse for it.
    return (
        replace(change, headline=_SCALING_HARMS, advice=(_FOR_LONG_PROMPTS,))
        if values == {"rope_scaling": None}
        else change
    )


def _for_any_text(search: Search) -> Change | None:
    if not HEALTHY < (own := text_bits(search, {})) < math.inf:
        search.skip(_TITLE, "it predicts ordinary text well" if own <= HEALTHY else "it cannot be scored on text")
        return None
    config = _config(search)
    names = config.keys() & {"hidden_act", "hidden_activation"}
    others = [
        *usual_configs(config),
        *({name: each} for name in names for each in _ACTIVATIONS if each != config[name]),
        *({name: not value} for name, value in config.items() if isinstance(value, bool) and _SWITCH.search(name)),
        *_other_heads(config),
        *filter(None, [other_zero_points(search.fault.lane)]),
        *[{"sliding_window": None}] * bool(config.get("sliding_window")),
    ]
    scored = ((text_bits(search, each, at_most=if_mended(own)), each) for each in others)
    bits, best = min(scored, key=lambda pair: pair[0], default=(own, {}))
    if bits > if_mended(own):
        search.skip(_TITLE, f"none of {len(others)} usual values lets it predict ordinary text far better")
        return None
    return _change(search, best, f"ordinary text takes {bits:.2f} bits a byte instead of {own:.2f}")


def _other_heads(config: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """No tensor's shape tells how its rows are divided into heads."""
    name = next((each for each in ("num_attention_heads", "n_head", "num_heads") if config.get(each)), None)
    if not (
        name and (size := config.get("head_dim") or config.get("hidden_size", config.get("n_embd", 0)) // config[name])
    ):
        return
    counts = {each: config[each] for each in (name, "num_key_value_heads") if config.get(each)}
    for other in (each for each in _HEAD_SIZES if each != size):
        if not any(count * size % other for count in counts.values()):
            sized = {"head_dim": other} if config.get("head_dim") else {}
            yield {each: count * size // other for each, count in counts.items()} | sized


def _for_the_length(search: Search) -> Change | None:
    """A RoPE base that is too low leaves a model sound on short texts, and lost from some position on."""
    whole, facts = search.fault.lane.prompt_ids, search.fault.lane.prompt_audit
    # Past its window a model is lost with the right config too.
    if not (facts and 2 * _SHORT <= len(whole) <= (facts.window or math.inf)) or images_of(search.fault.given):
        return None
    # The first token stays, since attention rests on it.
    near = text_bits(search, {}, whole[:1] + whole[1 - _SHORT :])
    if near == math.inf or not near + _LOST < (far := text_bits(search, {}, whole)) < math.inf:
        search.skip(_FAR_TITLE, "the prompt's length was not seen to harm its predictions")
        return None
    config = _config(search)
    base = config.get("rope_theta", 0)
    others = [each for each in usual_configs(config) if "rope_scaling" in each or each.get("rope_theta", 0) > base]
    # Several values reach far enough. The one that it was trained with also predicts a short text best.
    for values in sorted(others, key=partial(text_bits, search))[:_MOST_TRIED]:
        if (bits := text_bits(search, values, whole)) < near + _LOST / 4:
            return _change(search, values, f"the prompt's end takes {bits:.1f} bits a token instead of {far:.1f}")
    lost = f"the prompt's end takes {far:.1f} bits a token, and only {near:.1f} after a short text"
    search.skip(_FAR_TITLE, f"{lost}, but no usual value mends that")
    return None


def if_mended(own: float) -> float:
    """The most bits a byte that a model needs once its fault is undone."""
    return min(_GAIN * own, MENDED)

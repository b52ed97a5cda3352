"""Get one lane ready: load what it needs, and describe what will run."""

from dataclasses import dataclass
from typing import Any

from workbench.case import Settings
from workbench.engines.local.bounds import find_bounds
from workbench.engines.local.decode import Tokens, decode, replay
from workbench.engines.local.loader import Loader
from workbench.engines.local.models import dtype_name, twin
from workbench.engines.local.plan import forced_ids, make_plan, new_token_limit
from workbench.engines.local.prompts import build_batch, template_in_effect
from workbench.engines.local.stepper import Stepper
from workbench.engines.local.tokenizer import Tokenizer
from workbench.errors import WorkbenchError
from workbench.trace import LaneTrace
from workbench.trace import Tokens as TokenColumns

_NEEDS_A_MODEL = ["logprob", "entropy", "rank", "nonfinite", "made_ms", "shown_ms"]


@dataclass(frozen=True)
class ReadyLane:
    header: LaneTrace
    tokens: Tokens


def prepare(name: str, settings: Settings, loader: Loader, run_seed: int) -> ReadyLane:
    if not settings.model:
        return _replay_lane(name, settings, loader.tokenizer(settings))
    recipe = loader.recipe(settings)
    tokenizer = loader.tokenizer(settings)
    batch = build_batch(settings, tokenizer.stock)
    loaded = loader.model(settings, recipe)
    model = twin(loaded.model) or loaded.model
    plan = make_plan(settings, model.generation_config, tokenizer, len(batch.rows[0]), run_seed)
    bounds = find_bounds(model, batch)
    _check_ids(settings, plan.forced, bounds.embedding_rows)

    header = describe(name, plan.settings, tokenizer)
    header.settings |= _loaded_as(model, settings, recipe.device) | {
        "revision": loader.checkpoint(settings).commit,
        "template": template_in_effect(settings, tokenizer.stock),
    }
    header.prompt_ids = batch.prompt_ids
    header.prompt_bytes = [tokenizer.vocabulary.bytes_of(token).hex() for token in batch.prompt_ids]
    header.forced, header.vocab_size, header.notes = (
        len(plan.forced),
        bounds.embedding_rows,
        list(loaded.notes),
    )
    header.unobserved += [f"the effect of the checkpoint's {setting}" for setting in plan.ignored]
    stepper = Stepper(model, tokenizer.stock, batch, plan)
    return ReadyLane(header, decode(name, stepper, plan, bounds, tokenizer.vocabulary))


def describe(name: str, settings: Settings, tokenizer: Tokenizer | None = None) -> LaneTrace:
    """A lane with no tokens yet."""
    values = dict.fromkeys(Settings.model_fields) | settings.model_dump(mode="json")
    values |= {
        "tokenizer": settings.tokenizer or settings.model,
        "streamer": settings.streamer or "transformers",
        "mode": "exact",
    }
    inexact = tokenizer is not None and not tokenizer.vocabulary.exact
    return LaneTrace(
        name=name,
        settings=values,
        assumed=[] if settings.streamer else ["streamer"],
        unobserved=["spaces between tokens, which this vocabulary does not spell"] if inexact else [],
        tokens=TokenColumns(),
    )


def _replay_lane(name: str, settings: Settings, tokenizer: Tokenizer) -> ReadyLane:
    forced = forced_ids(settings, tokenizer)
    _check_ids(settings, forced, max(tokenizer.vocabulary.pieces) + 1)
    limit = new_token_limit(settings, len(forced))
    header = describe(name, settings.model_copy(update={"max_new_tokens": limit}), tokenizer)
    header.forced = len(forced)
    header.unobserved += _NEEDS_A_MODEL
    return ReadyLane(header, replay(name, forced, limit, tokenizer.vocabulary))


def _loaded_as(model: Any, settings: Settings, device: str) -> dict[str, Any]:
    return {
        "dtype": dtype_name(model.dtype),
        "attention": model.config._attn_implementation,
        "device": device,
        "merge_adapter": bool(settings.merge_adapter),
        "padding_side": settings.padding_side or "left",
    }


def _check_ids(settings: Settings, forced: list[int], size: int) -> None:
    stops = [stop for stop in settings.stop or [] if isinstance(stop, int)]
    for setting, ids in (("force" if settings.force else "prefix", forced), ("stop", stops)):
        if ids and max(ids) >= size:
            raise WorkbenchError(
                f"`{setting}` holds token id {max(ids)}, but the vocabulary ends at {size - 1}. "
                "Check that the ids come from this model's tokenizer."
            )

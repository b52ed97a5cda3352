"""One lane's life outside its decode loop: the audit and the load."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from workbench.checkpoints.adapters import base_of, virtual_tokens
from workbench.checkpoints.audit.auditor import audit_files, audit_unsupported_gguf, outline
from workbench.checkpoints.failures import loading
from workbench.checkpoints.loader import Loader
from workbench.checkpoints.model_class import is_multimodal
from workbench.checkpoints.models import LoadOptions, dtype_name, read_generation_config
from workbench.checkpoints.placement import SPREAD, bytes_by_place, is_in_one_place
from workbench.checkpoints.tokenizer import Tokenizer
from workbench.engines.lane_record import record_settings
from workbench.engines.local.decode import Lane, Replay
from workbench.engines.local.model_limits import ModelLimits, find_limits
from workbench.engines.local.peaks import PeakWatch
from workbench.engines.local.plan import GenerationPlan, forced_ids, make_plan, new_token_limit
from workbench.engines.local.prompt_audit import audit_prompt, audit_template_failure
from workbench.engines.local.prompt_ids import Batch, PromptError, batch_with_images, build_batch, template_in_effect
from workbench.engines.local.stepper import Stepper
from workbench.engines.local.training.brought import brought_format
from workbench.schema.audit import Audit
from workbench.schema.conversation import images_of
from workbench.schema.errors import WorkbenchError
from workbench.schema.settings import PROCESSOR_OPTIONS, Settings
from workbench.schema.trace import LaneTrace
from workbench.schema.training import BroughtFormat, Training

_NEEDS_A_MODEL = ["logprob", "entropy", "rank", "nonfinite", "made_ms", "shown_ms"]


@dataclass(frozen=True)
class Audited:
    """A lane that has been looked over, with no weights in memory yet."""

    name: str
    settings: Settings
    options: LoadOptions
    tokenizer: Tokenizer
    batch: Batch
    plan: GenerationPlan
    limits: ModelLimits
    # Each file as it was before anything read it.
    files: dict[Path, object]
    # The tokens that end a turn, the template's first.
    ends: tuple[int, ...]
    brought: BroughtFormat | None
    peak_watch: PeakWatch


def audit_lane(
    header: LaneTrace, settings: Settings, loader: Loader, run_seed: int, prompt_ids: list[int] | None = None
) -> Audited:
    """All but the weights. Fills `header` as it goes, so that what was learnt stays if a later step raises."""
    options, tokenizer = loader.options(settings), _tokenizer(header, settings, loader)
    checkpoint = loader.checkpoint(settings)
    batch: Batch | PromptError
    try:
        batch = lane_batch(settings, tokenizer, loader, prompt_ids)
    except PromptError as error:
        # A failing template is a finding, so the files are audited all the same.
        batch = error
    files = loader.file_identities(settings)
    header.audit, skeleton = Audit(), outline(checkpoint, options, loader)
    record_settings(
        header,
        revision=checkpoint.commit,
        dtype=skeleton.dtype_under(options),
        device=options.device,
        adapter_scale=settings.adapter_scale if settings.adapters else None,
        merge_adapter=bool(settings.merge_adapter) if settings.adapters else None,
        padding_side=settings.padding_side or ("left" if settings.batch_with else None),
        template=template_in_effect(settings, tokenizer.hf),
    )
    if isinstance(batch, PromptError):
        header.audit.prompt = audit_template_failure(batch, settings, tokenizer)
        raise batch
    with loading(f"the generation config of {checkpoint.name}", "Check the values in generation_config.json."):
        config = read_generation_config(checkpoint, skeleton.model)
        plan = make_plan(settings, config, tokenizer, len(batch.rows[0]), run_seed)
    limits = find_limits(skeleton.model, batch, virtual_tokens(loader.adapters(settings)))
    _check_ids(settings, plan.forced, limits.embedding_rows)

    if settings.force:
        record_settings(header, max_new_tokens=plan.in_effect["max_new_tokens"])
    record_settings(header, config, **plan.in_effect)
    header.prompt_ids, header.forced, header.vocab_size = batch.prompt_ids, len(plan.forced), limits.embedding_rows
    header.prompt_bytes = [tokenizer.vocabulary.bytes_of(token).hex() for token in batch.prompt_ids]
    header.unobserved += [f"the effect of the checkpoint's {setting}" for setting in plan.ignored]
    header.unobserved += _not_applied(settings)
    header.turned_off, header.is_multimodal = plan.ignored, is_multimodal(skeleton.model.config)
    header.checkpoint_settings = plan.from_checkpoint
    header.audit.prompt = audit_prompt(settings, tokenizer, batch, limits, plan.in_effect["stop"])
    ends = [header.audit.prompt.turn_end_id, tokenizer.hf.eos_token_id, *plan.in_effect["stop"]]
    brought = brought_format(settings, loader, plan.in_effect["stop"])
    header.training = Training(brought=brought) if brought else None
    distinct_ends = tuple(dict.fromkeys(each for each in ends if isinstance(each, int)))
    return Audited(
        header.name,
        settings,
        options,
        tokenizer,
        batch,
        plan,
        limits,
        files,
        distinct_ends,
        brought,
        PeakWatch(batch, steps_alone=settings.mode != "fast"),
    )


def audit_weights(header: LaneTrace, settings: Settings, loader: Loader) -> None:
    """The slow part of the audit, which reads every value."""
    prompt = header.prompt_audit
    header.audit = audit_files(settings, loader.options(settings), loader, header.unobserved)
    header.audit.prompt = prompt


def lane_batch(settings: Settings, tokenizer: Tokenizer, loader: Loader, prompt_ids: list[int] | None) -> Batch:
    if images_of(settings):
        batch = batch_with_images(settings, tokenizer.hf, loader.processor(settings))
    else:
        batch = build_batch(settings, tokenizer.hf, prompt_ids)
    loader.admit_prompt(batch.rows)
    return batch


def audit_without_model(header: LaneTrace, settings: Settings, loader: Loader, why: str) -> None:
    """A GGUF file that cannot be run still has tensors, a tokenizer and a template."""
    checkpoint, tokenizer = loader.checkpoint(settings), loader.tokenizer(settings)
    assert checkpoint.gguf is not None
    header.audit = audit_unsupported_gguf(checkpoint, checkpoint.gguf, loader)
    header.unobserved.append(f"whether tensors are missing ({why.rstrip('.')})")
    try:
        batch = build_batch(settings, tokenizer.hf)
    except PromptError as error:
        header.audit.prompt = audit_template_failure(error, settings, tokenizer)
        return
    limits = ModelLimits(len(tokenizer.hf), None, False, len(batch.rows[0]), max(batch.prompt_ids))
    header.audit.prompt = audit_prompt(settings, tokenizer, batch, limits, [tokenizer.hf.eos_token_id])


def _not_applied(settings: Settings) -> Iterator[str]:
    if settings.tool_choice not in (None, "auto", "none"):
        yield "the effect of tool_choice (only a server can force a call)"
    if (settings.extra_body or {}).keys() - {PROCESSOR_OPTIONS}:
        yield "the effect of extra_body (it is for servers)"


def start_lane(header: LaneTrace, lane: Audited, loader: Loader, *, watched: bool) -> Lane:
    """With `watched`, the lane records the peaks of its prompt as it reads it."""
    model = loader.model(lane.settings, lane.options)
    record_settings(header, dtype=dtype_name(model.dtype), attention=model.config._attn_implementation)
    header.placement = bytes_by_place(base_of(model))
    if not all(place.startswith(lane.options.device) for place in header.placement):
        record_settings(header, device=str(model.device) if is_in_one_place(model) else SPREAD)
    stepper = Stepper(model, lane.tokenizer.hf, lane.batch, lane.plan)
    # An adapter may have brought a larger embedding.
    limits = replace(lane.limits, embedding_rows=len(model.get_input_embeddings().weight))
    peaks = lane.peak_watch if watched else None
    loader.cache.spares.append(lane.peak_watch.give_up)
    return Lane(header.name, stepper, lane.plan, limits, lane.tokenizer.vocabulary, loader.cache.evict_idle, peaks)


def start_replay(header: LaneTrace, settings: Settings, loader: Loader) -> Replay:
    tokenizer = _tokenizer(header, settings, loader)
    forced = forced_ids(settings, tokenizer)
    limit = new_token_limit(settings, len(forced))
    record_settings(header, max_new_tokens=limit)
    header.forced = len(forced)
    header.unobserved += _NEEDS_A_MODEL
    return Replay(header.name, forced, limit, tokenizer.vocabulary)


def _tokenizer(header: LaneTrace, settings: Settings, loader: Loader) -> Tokenizer:
    tokenizer = loader.tokenizer(settings)
    if not tokenizer.vocabulary.exact:
        header.unobserved.append("spaces between tokens (this tokenizer does not store them in its tokens)")
    return tokenizer


def _check_ids(settings: Settings, forced: list[int], size: int) -> None:
    stops = [stop for stop in settings.stop or [] if isinstance(stop, int)]
    for setting, ids in (("force" if settings.force else "prefix", forced), ("stop", stops)):
        if ids and max(ids) >= size:
            raise WorkbenchError(
                f"`{setting}` holds token id {max(ids)}, but the model's vocabulary ends at {size - 1}. "
                "Check that the ids come from this model's tokenizer."
            )

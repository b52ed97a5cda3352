"""Audit a lane's files through the cache, so that unchanged ones are looked at once."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from workbench.checkpoints.audit.adapter import audit_adapter
from workbench.checkpoints.audit.leftovers import note_leftovers
from workbench.checkpoints.audit.lineage import named_base
from workbench.checkpoints.audit.skeleton import Skeleton, build_skeleton, gguf_skeleton
from workbench.checkpoints.audit.tensor_stats import Stats, nonfinite_values, scan, scan_gguf, usual_storage
from workbench.checkpoints.audit.vocabulary import audit_vocabulary
from workbench.checkpoints.audit.weights import audit_weights
from workbench.checkpoints.failures import as_a_gap, loading
from workbench.checkpoints.finding import ADAPTER_WEIGHTS, MODEL_WEIGHTS, Checkpoint
from workbench.checkpoints.gguf.architectures import is_read_alike
from workbench.checkpoints.gguf.small_files import knows_word_rule
from workbench.checkpoints.gguf.tensors import GgufModel
from workbench.checkpoints.loader import Loader
from workbench.checkpoints.models import LoadOptions
from workbench.schema.audit import Audit, WeightsAudit, names
from workbench.schema.errors import WorkbenchError
from workbench.schema.settings import Settings
from workbench.text.vocabulary import Vocabulary


def audit_files(settings: Settings, options: LoadOptions, loader: Loader, unobserved: list[str]) -> Audit:
    """Raises `WorkbenchError` for files that cannot be read at all, and adds other gaps to `unobserved`."""
    files = (loader.checkpoint(settings), loader.tokenizer_files(settings), *loader.adapters(settings))
    key = ("audit", options, *((each.name, each.fingerprint()) for each in files))
    gaps: list[str] = []
    audit, gaps = loader.cache.get(key, lambda: (_audit(settings, options, loader, gaps), gaps))
    unobserved += gaps
    return audit.model_copy(deep=True)


def _audit(settings: Settings, options: LoadOptions, loader: Loader, unobserved: list[str]) -> Audit:
    checkpoint = loader.checkpoint(settings)
    audit, (files, stats, skeleton) = Audit(named_base=named_base(checkpoint)), saved_model(checkpoint, options, loader)
    if checkpoint.gguf:
        unobserved.append("llama.cpp's own arithmetic (the weights were dequantized, and run in transformers)")
        if not knows_word_rule(checkpoint.gguf.metadata):
            unobserved.append("how llama.cpp splits words for this tokenizer (GPT-2's rule was used)")
    if (scheme := skeleton.scheme) and scheme.runs_dequantized:
        packages = " and ".join(scheme.missing_packages)
        unobserved.append(f"the {scheme.method} kernels (the weights were dequantized; the kernels need {packages})")
    if settings.adapters and scheme:
        unobserved.append("the adapter's size against the quantized weights")
    dtype = skeleton.dtype_under(options)
    if skeleton.missing is None:
        unobserved.append("whether tensors are missing")
    with as_a_gap("the weights' audit", unobserved):
        audit.weights = audit_weights(stats, skeleton, dtype)
        note_leftovers(audit.weights, checkpoint, files)
        audit.weights.needs_our_reader = bool(checkpoint.gguf) and not is_read_alike(skeleton.model.config)
    rows = len(skeleton.model.get_input_embeddings().weight)
    audit.vocabulary = audit_vocabulary(loader.tokenizer(settings), stats, rows, _own_vocabulary(settings, loader))
    for adapter in loader.adapters(settings):
        _, own = _scanned(adapter, ADAPTER_WEIGHTS, loader)
        with as_a_gap(f"the audit of {adapter.name}", unobserved):
            audit.adapters.append(audit_adapter(adapter, own, skeleton, stats, (checkpoint, files), dtype))
    # An adapter that follows another may have been trained on the base with that one merged in.
    for later in (each for each in audit.adapters[1:] if each.other_base == "by weights" and not each.is_in_the_base):
        later.other_base = None
    audit.adapters = [each.model_copy(update={"text_only": options.text_only}) for each in audit.adapters]
    return audit


def outline(checkpoint: Checkpoint, options: LoadOptions, loader: Loader) -> Skeleton:
    """The model's modules, which a lane needs before its first token. No tensor's values are read."""
    if checkpoint.gguf:
        return gguf_skeleton(options.config_of(checkpoint), {})
    checkpoint.weights(MODEL_WEIGHTS, loader.on_progress)
    return _skeleton(checkpoint, options, loader)


def saved_model(checkpoint: Checkpoint, options: LoadOptions, loader: Loader) -> tuple[list[Path], Stats, Skeleton]:
    if checkpoint.gguf:
        config = options.config_of(checkpoint)
        stats = _scanned_gguf(checkpoint, checkpoint.gguf, config, loader)
        return list(checkpoint.gguf.files), stats, gguf_skeleton(config, stats)
    return *_scanned(checkpoint, MODEL_WEIGHTS, loader), _skeleton(checkpoint, options, loader)


def audit_unsupported_gguf(checkpoint: Checkpoint, model: GgufModel, loader: Loader) -> Audit:
    """With no model to hold the tensors against, only their own values can be judged."""
    stats = _scanned_gguf(checkpoint, model, None, loader)
    zero = [name for name, each in stats.items() if each.is_zero and len(each.shape) > 1]
    weights = WeightsAudit(tensors=len(stats), dtype="float32", stored_as=usual_storage(stats))
    weights.nonfinite, weights.zero = nonfinite_values(stats), names(zero)
    return Audit(weights=weights)


def _scanned_gguf(checkpoint: Checkpoint, model: GgufModel, config: Any, loader: Loader) -> Stats:
    with loading(f"the weights of {checkpoint.name}", "Convert or download it again."):
        return scan_gguf(model, config, checkpoint.name, loader.on_progress)


def _scanned(checkpoint: Checkpoint, choices: tuple[str, ...], loader: Loader) -> tuple[list[Path], Stats]:
    files = checkpoint.weights(choices, loader.on_progress)
    with loading(f"the weights of {checkpoint.name}", "A file is damaged: copy or download it again."):
        return files, scan(files, checkpoint.name, loader.on_progress)


def _skeleton(checkpoint: Checkpoint, options: LoadOptions, loader: Loader) -> Skeleton:
    def build() -> Skeleton:
        with loading(checkpoint.name, "Check its config.json."):
            return build_skeleton(checkpoint, options, loader.on_progress)

    key = ("skeleton", checkpoint.fingerprint(), options.trust_remote_code, options.text_only, options.config)
    return loader.cache.get(key, build)


def _own_vocabulary(settings: Settings, loader: Loader) -> Vocabulary | None:
    if settings.tokenizer not in (None, settings.model):
        # A checkpoint with no tokenizer of its own is the usual reason to name another.
        with suppress(WorkbenchError):
            return loader.tokenizer(settings.model_copy(update={"tokenizer": None})).vocabulary
    return None

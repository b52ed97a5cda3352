"""Audit a lane's files through the cache, so that unchanged ones are looked at once."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from workbench.checkpoints.audit.adapter import audit_adapter
from workbench.checkpoints.audit.skeleton import Skeleton, build_skeleton
from workbench.checkpoints.audit.tensor_stats import Stats, scan
from workbench.checkpoints.audit.weights import audit_vocabulary, audit_weights
from workbench.checkpoints.failures import loading, summary
from workbench.checkpoints.finding import ADAPTER_WEIGHTS, MODEL_WEIGHTS, Checkpoint
from workbench.checkpoints.loader import Loader
from workbench.checkpoints.models import LoadOptions, read_config
from workbench.schema.audit import Audit
from workbench.schema.errors import WorkbenchError
from workbench.schema.settings import Settings
from workbench.text.vocabulary import Vocabulary


def audit_files(
    settings: Settings, options: LoadOptions, loader: Loader, unobserved: list[str]
) -> tuple[Audit, Skeleton]:
    """Raises `WorkbenchError` for files that cannot be read at all, and adds other gaps to `unobserved`."""
    checkpoint, audit = loader.checkpoint(settings), Audit()
    files, stats = _scanned(checkpoint, MODEL_WEIGHTS, loader)
    skeleton = _skeleton(checkpoint, loader)
    dtype = skeleton.dtype_under(options)
    if skeleton.missing is None:
        unobserved.append("whether tensors are missing")
    if checkpoint.has("adapter_config.json"):
        unobserved.append("the adapter in the model's own folder, which transformers applies by itself")
    with _never_stopping("the weights' audit", unobserved):
        audit.weights = audit_weights(stats, skeleton, dtype)
    rows = len(skeleton.model.get_input_embeddings().weight)
    audit.vocabulary = audit_vocabulary(loader.tokenizer(settings).vocabulary, rows, _own_vocabulary(settings, loader))
    for adapter in loader.adapters(settings):
        _, own = _scanned(adapter, ADAPTER_WEIGHTS, loader)
        with _never_stopping(f"the audit of {adapter.name}", unobserved):
            audit.adapters.append(
                loader.cache.get(
                    ("adapter audit", adapter.fingerprint(), checkpoint.fingerprint(), dtype),
                    lambda adapter=adapter, own=own: audit_adapter(  # type: ignore[misc]
                        adapter, own, skeleton, stats, (checkpoint, files), dtype
                    ),
                )
            )
    return audit, skeleton


def _scanned(checkpoint: Checkpoint, choices: tuple[str, ...], loader: Loader) -> tuple[list[Path], Stats]:
    files = checkpoint.weights(choices, loader.on_progress)
    with loading(f"the weights of {checkpoint.name}", "A file is damaged: copy or download it again."):
        return files, scan(files, checkpoint.name, loader.on_progress)


def _skeleton(checkpoint: Checkpoint, loader: Loader) -> Skeleton:
    def build() -> Skeleton:
        config = read_config(checkpoint, loader.trust_remote_code)
        with loading(checkpoint.name, "Check its config.json."):
            return build_skeleton(checkpoint, config, loader.trust_remote_code, loader.on_progress)

    return loader.cache.get(("skeleton", checkpoint.fingerprint(), loader.trust_remote_code), build)


def _own_vocabulary(settings: Settings, loader: Loader) -> Vocabulary | None:
    if settings.tokenizer not in (None, settings.model):
        # A checkpoint with no tokenizer of its own is the usual reason to name another.
        with suppress(WorkbenchError):
            return loader.tokenizer(settings.model_copy(update={"tokenizer": None})).vocabulary
    return None


@contextmanager
def _never_stopping(part: str, unobserved: list[str]) -> Iterator[None]:
    """An audit that fails on an unusual model must not keep that model from running."""
    try:
        yield
    except Exception as error:
        unobserved.append(f"{part} ({summary(error)})")

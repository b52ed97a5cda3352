"""The model in the Hub's cache that a checkpoint was made from, told by its weights alone."""

import math
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from statistics import median

from huggingface_hub import constants
from safetensors import SafetensorError

from workbench.checkpoints.audit.lineage import first_row, matrices_in
from workbench.checkpoints.diff.tensors import LaneWeights
from workbench.checkpoints.diff.weights import lane_weights
from workbench.checkpoints.finding import MODEL_WEIGHTS, Checkpoint
from workbench.checkpoints.loader import Loader
from workbench.schema.errors import WorkbenchError
from workbench.schema.settings import Settings
from workbench.text.names import cached_repository, in_layer_order, layer_of

# The median relative error of a matrix. Instruction tuning and 4 bits make about 0.1 each, and another model over 1.
_RELATED = 0.3
# A repository of the Hub is meant to differ from its base, so only a mirror, a merged LoRA or another revision counts.
_NEARLY_THE_SAME = 0.02
_SAMPLED_TENSORS = 24


def original_of(settings: Settings, loader: Loader) -> tuple[str, str] | None:
    """The nearest one's Hub id and commit."""
    checkpoint = loader.checkpoint(settings)
    width = getattr(loader.options(settings).config_of(checkpoint).get_text_config(), "hidden_size", -1)
    if not (folders := [each for each in _cached_models(width) if each.resolve() != checkpoint.folder.resolve()]):
        return None
    own = lane_weights(Settings(model=settings.model, revision=settings.revision), loader)
    distance, nearest = min((_distance(each, own), each) for each in folders)
    is_near = distance < (_NEARLY_THE_SAME if checkpoint.commit else _RELATED)
    return (cached_repository(str(nearest)) or "", nearest.name) if is_near else None


def _cached_models(width: int) -> Iterator[Path]:
    """Only whole ones, so that nothing large is downloaded."""
    for config in sorted(Path(constants.HF_HUB_CACHE).glob("models--*/snapshots/*/config.json")):
        with suppress(WorkbenchError, AttributeError):
            values = (cached := Checkpoint("", config.parent)).json(config.name)
            if width in (values.get("text_config") or values).values() and cached.weight_names(MODEL_WEIGHTS[:2]):
                yield config.parent


def _distance(folder: Path, made: LaneWeights) -> float:
    """By the first row of a few matrices. Files differ in what comes before a layer's number."""
    own = {_in_its_layer(name): name for name, each in made.tensors.items() if len(each.shape) == 2}
    errors = []
    with suppress(SafetensorError, OSError):
        files = matrices_in(sorted(folder.glob("model*.safetensors")))
        shared = (name for name in sorted(files, key=in_layer_order) if layer_of(name) is not None)
        for name in islice((each for each in shared if _in_its_layer(each) in own), _SAMPLED_TENSORS):
            one, other = first_row(files[name], name), made.read(own[_in_its_layer(name)], slice(1)).nan_to_num()
            errors += [float((one - other).norm() / one.norm())] if one.shape == other.shape and one.any() else []
    return median(errors) if errors else math.inf


def _in_its_layer(name: str) -> str:
    return re.sub(r"^\D*", "", name)

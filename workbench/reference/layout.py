"""Differences that a comparison of tensors one by one would misread."""

from workbench.analysis.catalogue import STALE_FILES
from workbench.analysis.detectors.weights import first_spare_row, leftovers, without_scales
from workbench.analysis.wording import listed
from workbench.checkpoints.diff.result import WeightsDiff
from workbench.reference.scorer import Scorer
from workbench.reference.suspect import Suspect
from workbench.schema.causes import Cause
from workbench.schema.quantization import QUANTIZATION
from workbench.schema.reference import Difference
from workbench.schema.trace import LaneTrace
from workbench.text.display import counted

LAYER_COUNTS = ("num_hidden_layers", "n_layer", "num_layers", "n_layers")
# The relative error of the embedding. Between models that were trained apart it is about 1.4.
_RELATED = 0.5


def wrong_files(good: Scorer, bad: Scorer, *, weights_differ: bool) -> list[Suspect]:
    """Weights that are not loaded matter only if those that are differ from the reference's."""
    shared = [each.message for each in leftovers(good.about.lane)]
    found = (each for each in leftovers(bad.about.lane) if not each.is_latent and each.message not in shared)
    return [
        _of_the_files(each.message, STALE_FILES.next_step)
        for each in found
        if weights_differ or not each.evidence.get("unloaded")
    ]


def lost_quantization(bad: Scorer) -> Suspect | None:
    weights = bad.about.lane.weights_audit
    if not (weights and weights.unused_scales.count):
        return None
    what, advice = without_scales(weights.unused_scales), "Restore that key from the quantizer's output."
    return Suspect(Difference(stage="weights", cause=Cause.CONFIG, what=what, where=QUANTIZATION, advice=advice))


def other_model_type(good: Scorer, bad: Scorer) -> Suspect | None:
    """It chooses the code that runs, so it cannot be planted. GGUF has one name for several families."""
    ours, theirs = good.about, bad.about
    if ours.model_type == theirs.model_type or ours.is_gguf or theirs.is_gguf:
        return None
    what = f"`model_type` is {theirs.model_type} in this lane, and {ours.model_type} in the reference."
    weights = theirs.lane.weights_audit
    if weights and weights.unused_in_layers.count:
        what += f" So it runs without {listed(weights.unused_in_layers)}."
    advice = "Copy `model_type` and `architectures` from the reference's config.json, with the keys that go with them."
    return Suspect(Difference(stage="config", cause=Cause.CONFIG, what=what, where="model_type", advice=advice))


def hides_the_export(side: Scorer) -> bool:
    """The tensors that are loaded are an earlier save's, or lie under one, and say nothing of the last."""
    weights = side.about.lane.weights_audit
    return bool(weights and (weights.shadowed_is_newer or weights.holds_an_adapter))


def spare_rows(good: Scorer, reply: LaneTrace) -> list[Suspect]:
    """The reference cannot score a token that it has no row for."""
    if (token := first_spare_row(reply)) is None or token < (rows := good.about.lane.vocab_size or 0):
        return []
    what = (
        f"This lane's embedding has {(reply.vocab_size or 0) - rows:,} more rows than the reference's, and the model "
        f"prefers one of them, id {token}, which has no text."
    )
    suspect = _of_the_files(what, "Train the added rows and save their tokenizer, or resize the embedding back.")
    suspect.difference.matters = True
    return [suspect]


def layer_counts(good: Scorer, bad: Scorer) -> tuple[int, int] | None:
    """Where they differ, and the lane's config does describe its own weights."""
    weights = bad.about.lane.weights_audit
    if not weights or weights.missing.count or weights.unused_in_layers.count:
        return None
    counts = ((good.about.config.get(name), bad.about.config.get(name)) for name in LAYER_COUNTS)
    return next(((ours, theirs) for ours, theirs in counts if ours and theirs and ours != theirs), None)


def other_layers(diff: WeightsDiff, good: Scorer, bad: Scorer) -> Suspect | None:
    largest = max(diff.tensors, key=lambda each: each.values, default=None)
    if not (largest and largest.error < _RELATED and (counts := layer_counts(good, bad))):
        return None
    moved = next((f" {each.name} {each.words}." for each in diff.tensors if each.kind == "swapped"), "")
    what = f"This lane has {counted(counts[1], 'layer')}, and the reference {counts[0]}.{moved}"
    return _of_the_files(what, "A model whose layers were pruned or stacked has to be trained again.")


def _of_the_files(what: str, advice: str) -> Suspect:
    return Suspect(Difference(stage="weights", cause=Cause.BAD_WEIGHTS, what=what, advice=advice))

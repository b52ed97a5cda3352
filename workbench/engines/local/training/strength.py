"""Does the adapter know its rows better at another strength? Then it is not loaded as it was trained."""

import math
from collections.abc import Sequence
from dataclasses import replace

from workbench.engines.local.training.answers import Rater
from workbench.engines.local.training.formats import Form, loss, shortest
from workbench.schema.training import Strength, TrainingRow

# What an edited `lora_alpha` or a lost `use_rslora` makes. Twice also suits an adapter that was only trained briefly.
_FACTORS = (0.125, 0.25, 0.5, 4, 8, 16)


def best_strength(tuned: Rater, rows: Sequence[TrainingRow], form: Form) -> Strength | None:
    """`None` for an adapter that has no strength to change."""
    # A merged adapter has none. Several may have to be merged to work together.
    unmerged = {"merge_adapter": None} if len(tuned.settings.adapters) == 1 else {}
    settings = tuned.settings.model_copy(update=unmerged)
    raters = (replace(tuned, settings=settings, strength=factor) for factor in _FACTORS)
    best = min(raters, key=lambda rater: loss(rater, [shortest(rows)], form))
    value = loss(best, rows, form)
    return Strength(factor=best.strength, loss=round(value, 3)) if math.isfinite(value) else None

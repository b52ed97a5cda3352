"""How far each tensor of one lane is from the other's."""

import math
import re

import torch

from workbench.analysis.storage import worst_error
from workbench.checkpoints.diff.experts import split_like
from workbench.checkpoints.diff.hidden_updates import with_hidden_updates, with_its_spike
from workbench.checkpoints.diff.patterns import with_its_pattern
from workbench.checkpoints.diff.result import MOST_STEPS, TensorDiff, WeightsDiff
from workbench.checkpoints.diff.smoothing import smoothed_like
from workbench.checkpoints.diff.tensors import LaneWeights, as_rows, row_slices
from workbench.checkpoints.diff.weights import lane_weights
from workbench.checkpoints.loader import Loader
from workbench.schema.progress import OnProgress, Progress
from workbench.schema.quantization import QUANTIZATION
from workbench.schema.settings import Settings
from workbench.text.names import in_layer_order


def diff_lanes(good: Settings, bad: Settings, loader: Loader) -> WeightsDiff:
    files = [(loader.fingerprints(lane), repr(lane.config_values.get(QUANTIZATION))) for lane in (good, bad)]
    if files[0] == files[1]:
        return WeightsDiff([], [])

    def diff() -> WeightsDiff:
        return diff_weights(lane_weights(good, loader), lane_weights(bad, loader), loader.on_progress)

    return loader.cache.get(("weights diff", *files), diff)


def diff_weights(good: LaneWeights, bad: LaneWeights, on_progress: OnProgress) -> WeightsDiff:
    good, bad = split_like(good, bad), split_like(bad, good)
    shared = (name for name in good.tensors if name in bad.tensors and _fits(name, good, bad))
    names, found = sorted(shared, key=in_layer_order), []
    good = smoothed_like(good, bad, names)
    for done, name in enumerate(names):
        if done % 8 == 0:
            on_progress(Progress("Comparing the weights", done / len(names)))
        found.append(with_its_spike(_measure(name, good, bad), good, bad))
    only_in = {name: "good" if name in good.tensors else "bad" for name in good.tensors.keys() ^ bad.tensors.keys()}
    unmatched = (good.tensors.keys() | bad.tensors.keys()) - set(names)
    return WeightsDiff(with_hidden_updates(found, good, bad), sorted(unmatched, key=in_layer_order), only_in)


def _fits(name: str, good: LaneWeights, bad: LaneWeights) -> bool:
    """A vocabulary may have been padded or extended."""
    one, other = good.tensors[name].shape, bad.tensors[name].shape
    return one == other or (one[1:] == other[1:] and not re.search(r"\.\d+\.", name))


def _measure(name: str, good: LaneWeights, bad: LaneWeights) -> TensorDiff:
    adapted, sign = (good, 1) if good.loras else (bad, -1)
    lengths, along, update, count = [], 0.0, 0.0, 0
    rounded_along = dict.fromkeys((torch.bfloat16, torch.float16) if good.loras else (), 0.0)
    for rows in row_slices(name, good, bad):
        one, other = as_rows(good.read(name, rows)), as_rows(bad.read(name, rows))
        moved, count = other - one, count + one.numel()
        lengths.append(torch.stack([each.norm(dim=1) for each in (one, other, moved)]).double())
        if (added := adapted.update(name, rows)) is not None:
            along += float((moved * added).sum(1).double().sum())
            update += float(added.norm(dim=1).double().square().sum())
            for dtype in rounded_along:
                rounded_along[dtype] += float(((one.to(dtype).float() - one) * added).sum(1).double().sum())
    by_row = torch.cat(lengths, 1)
    own, _, apart = (max(each, 1e-30) for each in by_row.square().sum(1).tolist())
    sides = good.tensors[name], bad.tensors[name]
    step = math.hypot(*(each.step() for each in sides)) * math.sqrt(count / own)
    allowed = max(worst_error(*(each.stored_as for each in sides)), MOST_STEPS * step)
    leftover = math.sqrt(max(apart - (along**2 / update if update else 0), 0) / own) if apart > 1e-30 else 0
    found = TensorDiff(
        name,
        count,
        math.sqrt(apart / own) if apart > 1e-30 else 0,
        allowed,
        math.sqrt(update / own),
        1 + sign * along / update if update else None,
        leftover,
        good.tensors[name].from_adapter,
        bad.has_adapters and _only_adapters_differ(name, good, bad),
        tuple(1 + each / update for each in rounded_along.values() if update),
        is_smoothed=name in good.column_scales or name in good.row_scales,
        steps=leftover / step if step else None,
    )
    return with_its_pattern(found, good, bad, by_row)


def _only_adapters_differ(name: str, good: LaneWeights, bad: LaneWeights) -> bool:
    one, other = good.tensors[name], bad.tensors[name]
    if one.from_adapter or other.from_adapter:
        return True
    are_equal = (torch.equal(one.rows(rows).float(), other.rows(rows).float()) for rows in row_slices(name, good, bad))
    return (name in good.loras or name in bad.loras) and all(are_equal)

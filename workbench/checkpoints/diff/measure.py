"""How far each tensor of one lane is from the other's, and in what way."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import torch

from workbench.analysis.storage import worst_error
from workbench.checkpoints.diff.experts import split_like
from workbench.checkpoints.diff.smoothing import smoothed_like
from workbench.checkpoints.diff.tensors import LaneWeights
from workbench.checkpoints.diff.weights import lane_weights
from workbench.checkpoints.loader import Loader
from workbench.checkpoints.tensors import row_starts
from workbench.schema.progress import OnProgress, Progress
from workbench.schema.quantization import QUANTIZATION
from workbench.schema.settings import Settings
from workbench.text.names import in_layer_order

# Enough rows to recognise a tensor by, and to show a rank of up to a quarter of them.
_SAMPLE_ROWS = 512
# A quantizer shrinks a tensor by about the square of its error.
_LEAST_RESCALING = 0.02
_NAMED_ROWS = 4
# Rounding to the nearest value errs by 0.29 of a step. GPTQ passes errors on to other weights, which makes about 0.45,
# and 0.9 in a few matrices.
USUAL_STEPS, _MOST_STEPS = 0.7, 1.2
# The usual relative error of 2 bits.
_TOO_COARSE = 0.36


@dataclass(frozen=True)
class TensorDiff:
    """Sizes are relative to the good tensor. `strength` is how many times the other side holds an adapter's update."""

    name: str
    values: int
    error: float
    allowed: float
    update: float = 0
    strength: float | None = None
    # The error once that strength is accounted for.
    leftover: float = 0
    # The good side's adapter holds the whole tensor.
    from_adapter: bool = False
    # The other side has an adapter, and only adapters can have made the difference.
    by_adapters: bool = False
    # The strength that a right merge would show, once rounded to each of the 16-bit types.
    strengths_if_rounded: tuple[float, ...] = ()
    # How it differs, if it stands out: a kind, and the same in words.
    kind: str | None = None
    words: str = ""
    # Where only some rows differ, the first few.
    rows: tuple[int, ...] = ()
    # The multiple of the good tensor that is nearest to the other.
    scale: float = 1
    # It is compared with the other side's smoothing applied.
    is_smoothed: bool = False
    # The error that is left, in steps of a quantized matrix's grid.
    steps: float | None = None


@dataclass(frozen=True)
class WeightsDiff:
    tensors: list[TensorDiff]
    unmatched: list[str]
    # Of those, each that only one side has. The others differ in their shape.
    only_in: dict[str, str] = field(default_factory=dict)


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
        found.append(_measure(name, good, bad))
    only_in = {name: "good" if name in good.tensors else "bad" for name in good.tensors.keys() ^ bad.tensors.keys()}
    unmatched = (good.tensors.keys() | bad.tensors.keys()) - set(names)
    return WeightsDiff(found, sorted(unmatched, key=in_layer_order), only_in)


def _fits(name: str, good: LaneWeights, bad: LaneWeights) -> bool:
    """A vocabulary may have been padded or extended."""
    one, other = good.tensors[name].shape, bad.tensors[name].shape
    return one == other or (one[1:] == other[1:] and not re.search(r"\.\d+\.", name))


def _slices(name: str, good: LaneWeights, bad: LaneWeights) -> Iterator[slice]:
    shape = min(good.tensors[name].shape, bad.tensors[name].shape)
    starts = row_starts(shape)
    return (slice(start, min(start + starts.step, shape[0])) for start in starts)


def _rows(values: torch.Tensor) -> torch.Tensor:
    return values.reshape(len(values), -1).nan_to_num(0, 0, 0)


def _measure(name: str, good: LaneWeights, bad: LaneWeights) -> TensorDiff:
    adapted, sign = (good, 1) if good.loras else (bad, -1)
    lengths, along, update, count = [], 0.0, 0.0, 0
    rounded_along = dict.fromkeys((torch.bfloat16, torch.float16) if good.loras else (), 0.0)
    for rows in _slices(name, good, bad):
        one, other = _rows(good.read(name, rows)), _rows(bad.read(name, rows))
        moved, count = other - one, count + one.numel()
        lengths.append(torch.stack([each.norm(dim=1) for each in (one, other, moved)]).double())
        if (added := adapted.update(name, rows)) is not None:
            along += float((moved * added).sum(1).double().sum())
            update += float(added.norm(dim=1).double().square().sum())
            for dtype in rounded_along:
                rounded_along[dtype] += float(((one.to(dtype).float() - one) * added).sum(1).double().sum())
    by_row = torch.cat(lengths, 1)
    own, theirs, apart = (max(each, 1e-30) for each in by_row.square().sum(1).tolist())
    sides = good.tensors[name], bad.tensors[name]
    step = math.hypot(*(each.step() for each in sides)) * math.sqrt(count / own)
    usual = worst_error(*(each.stored_as for each in sides))
    allowed = max(usual, _MOST_STEPS * step)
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
    if (found.steps or 0) > USUAL_STEPS and _is_shifted_by_group(name, good, bad):
        return replace(found, kind="zero points", words="is read with wrong zero points, which shift whole groups")
    if leftover > max(usual, _TOO_COARSE) and found.steps and found.steps <= USUAL_STEPS:
        return replace(found, kind="coarse", words=f"lies on so coarse a grid that rounding moves it by {leftover:.0%}")
    if _lacks_magnitudes(found, good, bad):
        return replace(found, kind="plain LoRA", words="holds DoRA's update without its magnitudes")
    scale = (own + theirs - apart) / (2 * own)
    found = replace(found, scale=scale)
    after_scaling = math.sqrt(max(theirs / own - scale**2, 0))
    is_rescaled = abs(scale - 1) > _LEAST_RESCALING + 2 * after_scaling**2 and leftover > _LEAST_RESCALING
    if is_rescaled and after_scaling <= allowed * max(abs(scale), 1e-3):
        return replace(found, kind="scaled", words=f"is scaled by {scale:.3g}" if abs(scale) > 1e-3 else "is all zero")
    changed = (by_row[2] > 4 * allowed * by_row[0].clamp(min=float(by_row[0].median()))).nonzero().flatten()
    changed_rows = len(changed)
    # GPTQ can pile a matrix's errors up in the row that makes its largest output.
    is_piled_up = step and changed_rows * 200 < by_row.shape[1] and by_row[1, changed].all()
    if leftover <= allowed and not (
        changed_rows and not is_piled_up and not update and len(good.tensors[name].shape) > 1
    ):
        return found
    if twin := _wrongly_tied_to(found, good, bad, int(by_row[2].argmax())):
        words = f"holds the values of {twin}, to which it is tied. In the reference the two differ"
        return replace(found, kind="tied", words=words)
    if len(emptied := changed[by_row[1, changed] == 0]) * 2 > changed_rows and len(good.tensors[name].shape) > 1:
        words = f"is all zero in {len(emptied):,} of its {by_row.shape[1]:,} rows"
        return replace(found, kind="emptied", words=words, rows=tuple(emptied[:_NAMED_ROWS].tolist()))
    if changed_rows and changed_rows * 4 < by_row.shape[1] and by_row[2].median() <= allowed * by_row[0].median():
        words = f"differs in {changed_rows:,} of its {by_row.shape[1]:,} rows"
        return replace(found, kind="rows", words=words, rows=tuple(changed[:_NAMED_ROWS].tolist()))
    kind, words = _way(found, good, bad, scale * math.sqrt(own / theirs))
    return replace(found, kind=kind, words=words)


def _wrongly_tied_to(found: TensorDiff, good: LaneWeights, bad: LaneWeights, worst_row: int) -> str | None:
    name, row = found.name, slice(worst_row, worst_row + 1)
    tied = (each for each in bad.tensors if each in good.tensors and bad.are_tied(each, name))
    for twin in (each for each in tied if not good.are_tied(each, name)):
        theirs, own, twins = bad.read(name, row), good.read(name, row), good.read(twin, row)
        if twins.shape == theirs.shape and 3 * (theirs - twins).norm() < (theirs - own).norm():
            return twin
    return None


def _is_shifted_by_group(name: str, good: LaneWeights, bad: LaneWeights) -> bool:
    """Neighbours in a row then have the same error, where rounding gives each its own."""
    one, other = (each.read(name, slice(_SAMPLE_ROWS)) for each in (good, bad))
    moved = other[: len(one)] - one[: len(other)]
    return bool(torch.cosine_similarity(moved[:, 1:], moved[:, :-1]).median() > 0.7)


def _lacks_magnitudes(found: TensorDiff, good: LaneWeights, bad: LaneWeights) -> bool:
    loras, rows = good.loras.get(found.name, []), slice(_SAMPLE_ROWS)
    if len(loras) != 1 or loras[0].magnitude is None:
        return False
    base, other = good.tensors[found.name].rows(rows).float(), bad.read(found.name, rows)
    if base.shape != other.shape:
        return False
    plain, *rivals = base + loras[0].left[rows] @ loras[0].right, base, good.read(found.name, rows)
    return all(2 * (other - plain).norm() < (other - each).norm() for each in rivals)


def _only_adapters_differ(name: str, good: LaneWeights, bad: LaneWeights) -> bool:
    one, other = good.tensors[name], bad.tensors[name]
    if one.from_adapter or other.from_adapter:
        return True
    are_equal = (torch.equal(one.rows(rows).float(), other.rows(rows).float()) for rows in _slices(name, good, bad))
    return (name in good.loras or name in bad.loras) and all(are_equal)


def _way(found: TensorDiff, good: LaneWeights, bad: LaneWeights, cosine: float) -> tuple[str, str]:
    name, shape, first = found.name, good.tensors[found.name].shape, slice(_SAMPLE_ROWS)
    one, other = _rows(good.read(name, first)), _rows(bad.read(name, first))
    one, other = one[: len(other)], other[: len(one)]

    def is_near(values: torch.Tensor, to: torch.Tensor) -> bool:
        return values.shape == to.shape and bool(
            (values - to).norm() <= min(found.allowed, found.error / 3) * to.norm()
        )

    if len(shape) == 1 and is_near(one + (offset := (other - one).mean()), other):
        return "offset", f"is shifted by {float(offset):.3g}"
    if len(shape) == 2 and shape[0] == shape[1] and is_near(other[:, : len(one)].T, one[:, : len(one)]):
        return "transposed", "is transposed"
    factors = (one * other).sum(0) / one.square().sum(0).clamp(min=1e-30)
    if len(shape) == 2 and len(one) > 1 and (factors > 0).all() and is_near(one * factors, other):
        return "smoothed", "has each of its columns scaled by a factor that no other tensor makes up for"
    # Of the first rows, some will have changed places with later ones.
    parts = (_rows(good.read(name, rows)) for rows in _slices(name, good, bad)) if cosine < 0.9 else [one]
    nearest = torch.stack([torch.cdist(other[:32], each).min(1).values for each in parts]).min(0).values
    if len(shape) == 2 and nearest.median() <= min(found.allowed, found.error / 3) * one.norm(dim=1).median():
        return "permuted", "has its rows in another order"
    if len(shape) == 2 and cosine < 0.9 and _same_columns(one, other, found):
        return "columns", "has its columns in another order"
    few = slice(2 if len(shape) == 2 else _SAMPLE_ROWS)
    for twin in (each for each, tensor in good.tensors.items() if tensor.shape == shape and each != name):
        if (cosine < 0.9 or len(shape) == 1) and is_near(other[few], _rows(good.read(twin, few))):
            return "swapped", f"holds the values of {twin}"
    if len(shape) == 1 and is_near(*(each.read(name).sort().values for each in (bad, good))):
        return "permuted", "has its values in another order"
    if len(shape) == 2 and (rank := _low_rank(other - one)):
        return "low rank", f"differs by an update of rank {rank}"
    if abs(cosine) < 0.3:
        return "foreign", "has nothing in common with the reference's"
    return "changed", f"differs by {found.error:.1%}"


def _same_columns(one: torch.Tensor, other: torch.Tensor, found: TensorDiff) -> bool:
    nearest = torch.cdist(other.T[:32], one.T).min(1).values
    return bool(nearest.median() <= min(found.allowed, found.error / 3) * one.norm(dim=0).median())


def _low_rank(moved: torch.Tensor) -> int | None:
    sample = moved[:256, :1024]
    energy = torch.linalg.svdvals(sample).square().cumsum(0)
    rank = int((energy < 0.97 * energy[-1]).sum()) + 1
    return rank if rank * 4 <= min(sample.shape) else None

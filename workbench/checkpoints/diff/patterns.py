"""The way in which a tensor differs, where its storage does not explain that."""

import math
from dataclasses import replace

import torch

from workbench.analysis.storage import bits_of, worst_error
from workbench.checkpoints.diff.result import USUAL_STEPS, TensorDiff
from workbench.checkpoints.diff.tensors import LaneWeights, as_rows, row_slices
from workbench.text.names import layer_of

# Enough rows to recognise a tensor by, and to show a rank of up to a quarter of them.
_SAMPLE_ROWS = 512
# A quantizer shrinks a tensor by about the square of its error.
_LEAST_RESCALING = 0.02
_NAMED_ROWS = 4
# Of the logarithms of the columns' factors. Four bits spread them by less.
_UNEVEN = 0.05
# The usual relative error of 2 bits, and more than llama.cpp's types of 2 bits make of an ordinary matrix.
_TOO_COARSE, _RUINED = 0.36, 0.6


def with_its_pattern(found: TensorDiff, good: LaneWeights, bad: LaneWeights, by_row: torch.Tensor) -> TensorDiff:
    """`by_row` holds the length of each row: in the good tensor, in the other, and in their difference."""
    name, leftover, allowed, update = found.name, found.leftover, found.allowed, found.update
    own, theirs, apart = (max(each, 1e-30) for each in by_row.square().sum(1).tolist())
    usual = worst_error(good.tensors[name].stored_as, bad.tensors[name].stored_as)
    if found.steps and found.steps > USUAL_STEPS and _is_shifted_by_group(name, good, bad):
        words = "is read with wrong zero points, which shift whole groups"
        return replace(found, kind="zero points", words=words, allowed=USUAL_STEPS * leftover / found.steps)
    is_on_its_grid = found.steps and found.steps <= USUAL_STEPS and leftover > max(usual, _TOO_COARSE)
    if is_on_its_grid or (bits_of(bad.tensors[name].stored_as) in (1, 2) and _RUINED < leftover < 1):
        words = f"lies on so coarse a grid that rounding moves it by {leftover:.0%}"
        return replace(found, kind="coarse", words=words, allowed=min(usual, _RUINED))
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
    is_piled_up = found.steps and changed_rows * 200 < by_row.shape[1] and by_row[1, changed].all()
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
    tied = (
        each
        for each in (bad.tensors if layer_of(name) is None else ())
        if each in good.tensors and bad.are_tied(each, name)
    )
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


def _way(found: TensorDiff, good: LaneWeights, bad: LaneWeights, cosine: float) -> tuple[str, str]:
    name, shape, first = found.name, good.tensors[found.name].shape, slice(_SAMPLE_ROWS)
    one, other = as_rows(good.read(name, first)), as_rows(bad.read(name, first))
    one, other = one[: len(other)], other[: len(one)]

    def is_near(values: torch.Tensor, to: torch.Tensor) -> bool:
        return values.shape == to.shape and bool(
            (values - to).norm() <= min(found.allowed, found.error / 3) * to.norm()
        )

    if len(shape) == 1 and is_near(one + (offset := (other - one).mean()), other):
        return "offset", f"is shifted by {float(offset):.3g}"
    if len(shape) == 2 and shape[0] == shape[1] and is_near(other[:, : len(one)].T, one[:, : len(one)]):
        return "transposed", "is transposed"
    if len(shape) == 2 and len(one) > 1 and (scaled := _by_column(one, other)) is not None and is_near(scaled, other):
        return "smoothed", "has each of its columns scaled by a factor that no other tensor makes up for"
    # Of the first rows, some will have changed places with later ones.
    parts = (as_rows(good.read(name, rows)) for rows in row_slices(name, good, bad)) if cosine < 0.9 else [one]
    nearest = torch.stack([torch.cdist(other[:32], each).min(1).values for each in parts]).min(0).values
    if len(shape) == 2 and nearest.median() <= min(found.allowed, found.error / 3) * one.norm(dim=1).median():
        return "permuted", "has its rows in another order"
    if len(shape) == 2 and cosine < 0.9 and _same_columns(one, other, found):
        return "columns", "has its columns in another order"
    few = slice(2 if len(shape) == 2 else _SAMPLE_ROWS)
    for twin in (each for each, tensor in good.tensors.items() if tensor.shape == shape and each != name):
        if (cosine < 0.9 or len(shape) == 1) and is_near(other[few], as_rows(good.read(twin, few))):
            return "swapped", f"holds the values of {twin}"
    if len(shape) == 1 and is_near(*(each.read(name).sort().values for each in (bad, good))):
        return "permuted", "has its values in another order"
    if len(shape) == 2 and (rank := _low_rank(other - one)):
        return "low rank", f"differs by an update of rank {rank}"
    if abs(cosine) < 0.3:
        return "foreign", "has nothing in common with the reference's"
    return "changed", f"differs by {found.error:.1%}"


def _by_column(one: torch.Tensor, other: torch.Tensor) -> torch.Tensor | None:
    """`one`, with the factors that bring it nearest to `other`, if its columns need any. Its rows may have them too."""
    columns = torch.ones(one.shape[1])
    for axis in (0, 1, 0, 1, 0):
        factors = (one * other).sum(axis, keepdim=True) / one.square().sum(axis, keepdim=True).clamp(min=1e-30)
        one, columns = one * factors, columns * (factors[0] if axis == 0 else 1)
    return one if columns.log().std() > _UNEVEN else None


def _same_columns(one: torch.Tensor, other: torch.Tensor, found: TensorDiff) -> bool:
    nearest = torch.cdist(other.T[:32], one.T).min(1).values
    return bool(nearest.median() <= min(found.allowed, found.error / 3) * one.norm(dim=0).median())


def _low_rank(moved: torch.Tensor) -> int | None:
    sample = moved[:256, :1024]
    energy = torch.linalg.svdvals(sample).square().cumsum(0)
    rank = int((energy < 0.97 * energy[-1]).sum()) + 1
    return rank if rank * 4 <= min(sample.shape) else None

"""What a comparison of two lanes' weights gives."""

from dataclasses import dataclass, field

# Rounding to the nearest value errs by 0.29 of a step. GPTQ passes errors on to other weights, which makes about 0.45,
# and 0.9 in a few matrices.
USUAL_STEPS, MOST_STEPS = 0.7, 1.2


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
    # Where rounding seems to be all: how far the error's strongest direction stands out from noise.
    spike: float | None = None


@dataclass(frozen=True)
class WeightsDiff:
    tensors: list[TensorDiff]
    unmatched: list[str]
    # Of those, each that only one side has. The others differ in their shape.
    only_in: dict[str, str] = field(default_factory=dict)

"""What is measured of a lane after the run, so that it costs the decode loop nothing."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from workbench.chat.openai import read_turn
from workbench.chat.parts import Turn
from workbench.checkpoints.cache_folder import file_identity
from workbench.checkpoints.cloning import clone_sharing_weights
from workbench.checkpoints.failures import as_a_gap
from workbench.checkpoints.loader import Loader
from workbench.engines.events import Measured, TokenMade
from workbench.engines.interface import RunOptions
from workbench.engines.local.linear import for_measuring
from workbench.engines.local.peaks import peaks_in_float32, record_peaks
from workbench.engines.local.predicting import predicting
from workbench.engines.local.setup import Audited
from workbench.engines.local.shift import logit_shift
from workbench.engines.local.training.check import check_training
from workbench.schema.audit import LogitShift, Peaks
from workbench.schema.progress import Progress

_PEAKS, _SHIFT = "the peaks inside the model", "how far the adapter moves the logits"
_PREDICTING = "whether the model can predict ordinary text"
_TRAINING = "how it fits its training"
# A check loads the model only if it is this small, to stay within 2 GiB whatever the checkpoint.
_CHECK_LOADS_BYTES = 600 * 2**20

T = TypeVar("T")


@dataclass
class MadeTokens:
    """As much of a lane's tokens as the measurements need."""

    ids: list[int] = field(default_factory=list)
    first_broken: int | None = None

    def add(self, token: TokenMade) -> None:
        if self.first_broken is None and token.stats.entropy is None:
            self.first_broken = len(self.ids)
        self.ids.append(token.id or 0)


def measure_run(
    lane: Audited, reply: MadeTokens, others: list[Audited], loader: Loader, options: RunOptions
) -> Measured:
    def report(fraction: float) -> None:
        loader.on_progress(Progress(f"Looking inside the model for {lane.name}", fraction))

    def peaks() -> Peaks | None:
        report(0)
        if options.widen:
            return peaks_in_float32(loader.model(lane.settings, lane.options), lane.batch, reply.ids[:-1], report)
        # One rounding can decide an overflow, so a NaN that is still to be found needs the lane's own kernels.
        is_sought = reply.first_broken is not None and (reply.first_broken > 0 or not lane.peak_watch.cache)
        own = clone_sharing_weights if is_sought else for_measuring

        def model() -> Any:
            return own(loader.model(lane.settings, lane.options))

        return record_peaks(model, lane.batch, reply.ids[:-1], reply.first_broken, lane.peak_watch, report)

    gaps: list[str] = []
    changed = [file.name for file, identity in lane.files.items() if not _is_unchanged(file, identity)]
    if changed or not options.measure:
        # Loading again would measure other weights than the reply came from.
        return Measured(lane.name, None, None, [_PEAKS if changed else f"{_PEAKS} (a run measures them)"], changed)
    inside = _attempt(_PEAKS, lambda: loader.cache.with_room(peaks), gaps)
    shift = _attempt(_SHIFT, lambda: _shift(lane, loader), gaps) if lane.settings.adapters else None
    if reply.first_broken is not None:
        return Measured(lane.name, inside, shift, gaps)
    predicts = training = None
    # A reference tells more than this check does.
    if not lane.settings.reference:
        with as_a_gap(_PREDICTING, gaps):
            predicts = predicting(lane, loader)
    with as_a_gap(_TRAINING, gaps):
        training = check_training(lane, reply.ids, others, options.rows.get(lane.name), loader)
    return Measured(lane.name, inside, shift, gaps, predicting=predicts, training=training)


def measure_check(lane: Audited, loader: Loader) -> Measured:
    gaps = [
        f"the effect of {name} (a run measures it)"
        for name in ("trained_on", "reference")
        if getattr(lane.settings, name)
    ]
    if not lane.settings.adapters:
        return Measured(lane.name, None, None, gaps)
    if loader.bytes_needed(lane.settings, lane.options) > _CHECK_LOADS_BYTES:
        return Measured(lane.name, None, None, [*gaps, f"{_SHIFT} (a run measures it)"])
    return Measured(lane.name, None, _attempt(_SHIFT, lambda: _shift(lane, loader), gaps), gaps)


def _is_unchanged(file: Path, identity: object) -> bool:
    return file.is_file() and file_identity(file) == identity


def _shift(lane: Audited, loader: Loader) -> LogitShift:
    loader.on_progress(Progress(f"Comparing {lane.name} with its base model"))
    lane.limits.check_prompt()
    adapted, base = (
        for_measuring(loader.model(settings, lane.options))
        for settings in (lane.settings, lane.settings.model_copy(update={"adapter": None}))
    )
    return logit_shift(adapted, base, lane.batch.prompt_ids[: lane.limits.window], lane.batch.inputs_for(base))


def _attempt(what: str, measure: Callable[[], T | None], gaps: list[str]) -> T | None:
    with as_a_gap(what, gaps):
        if (value := measure()) is not None:
            return value
        gaps.append(what)
    return None


def parse_response(lane: Audited, reply: list[int]) -> Turn | None:
    """By the tokenizer's own response template, where it has one and the reply fits it."""
    hf = lane.tokenizer.hf
    if getattr(hf, "response_template", None):
        with suppress(Exception):
            return read_turn(hf.parse_response(hf.decode(reply), prefix=hf.decode(lane.batch.prompt_ids)))
    return None

"""A local model that scores other lanes' tokens, with or without something planted in it."""

from functools import cached_property, partial
from typing import TYPE_CHECKING

from workbench.analysis.comparison import gap_between
from workbench.analysis.storage import usual_error
from workbench.checkpoints.diff.result import WeightsDiff
from workbench.engines.interface import Planted, Rounding, RunContext
from workbench.schema.errors import WorkbenchError
from workbench.schema.settings import Settings
from workbench.schema.trace import LaneTrace

if TYPE_CHECKING:
    from workbench.engines.local.scoring import Scored

# The smallest gap that counts as a change in the result.
MATTERS_NATS = 0.01
NOTHING = Planted()


class Scorer:
    """It computes in float32 where there is room, so that its own rounding hides nothing."""

    def __init__(self, given: Settings, context: RunContext) -> None:
        # Importing torch takes seconds, which two servers should not pay.
        from workbench.engines.local.description import describe
        from workbench.engines.local.engine import LocalEngine

        self._engine = LocalEngine(context)
        alone = given.model_copy(update=dict.fromkeys(("batch_with", "force", "prefix", "mode", "reference")))
        self.about = self._engine.using(partial(describe, alone))
        plain = {"dtype": self.about.precise_dtype, "attention": None, "use_cache": None}
        # A merged adapter cannot be given another strength. Several may have to be merged to work together.
        plain |= {"merge_adapter": None} if len(given.adapters) == 1 else {}
        self.settings = alone.model_copy(update=plain)
        self._scored: dict[tuple[int, str], tuple[LaneTrace, Scored]] = {}

    def score(self, reply: LaneTrace, planted: Planted = NOTHING, *, keep: bool = False) -> "Scored":
        from workbench.engines.local.scoring import score_reply

        key = id(reply), repr(planted)
        if key not in self._scored or (keep and not self._scored[key][1].rows):
            self._scored[key] = (
                reply,
                self._engine.using(partial(score_reply, self.settings, reply, planted, keep=keep)),
            )
        return self._scored[key][1]

    def effect(self, reply: LaneTrace, planted: Planted, beside: Planted = NOTHING) -> float | None:
        """The gap that planting it makes. `None` where it cannot be planted."""
        try:
            return gap_between(self.score(reply, beside | planted).lane, self.score(reply, beside).lane).mean
        except WorkbenchError:
            return None

    def weights_against(self, bad: "Scorer", *, with_adapters: bool = True) -> WeightsDiff:
        from workbench.checkpoints.diff.measure import diff_lanes

        change = {} if with_adapters else {"adapter": None}
        ours, theirs = (each.settings.model_copy(update=change) for each in (self, bad))
        return self._engine.using(partial(diff_lanes, ours, theirs))

    @cached_property
    def rounding(self) -> Rounding:
        return Rounding(activations=usual_error(self.about.precise_dtype))

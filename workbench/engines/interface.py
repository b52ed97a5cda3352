"""What every engine does: stream lanes, and score a given reply."""

from collections.abc import Callable, Generator
from dataclasses import dataclass, field
from typing import Any, Protocol

from workbench.engines.events import Event
from workbench.policy.access import Access
from workbench.schema.progress import OnProgress
from workbench.schema.settings import Settings
from workbench.schema.trace import LaneTrace
from workbench.schema.training import TrainingRows

Events = Generator[Event, None, None]


@dataclass(frozen=True)
class RunContext:
    """Who a run is for: what they may use, how they hear of progress, and how they stop it."""

    access: Access = field(default_factory=Access)
    on_progress: OnProgress = lambda _: None
    should_stop: Callable[[], bool] = lambda: False


@dataclass(frozen=True)
class RunOptions:
    audit_only: bool = False
    # Sent in place of each lane's own prompt.
    prompt_ids: list[int] | None = None
    # Whether the lanes are looked into: the peaks, and an adapter's effect on the logits.
    measure: bool = True
    # Whether the peaks are computed in float32, on the lane's own weights.
    widen: bool = False
    # Whether a model that fits no device may lie in the host's memory or on disk, where it runs far slower.
    may_offload: bool = True
    # The tokenizer of each model that runs locally, which gives the bytes of a server's ids for the same model.
    tokenizers: dict[str | None, str | None] = field(default_factory=dict)
    # What each lane's `trained_on` holds, by lane name.
    rows: dict[str, TrainingRows] = field(default_factory=dict)
    # Runs that share these look a checkpoint up, and ask a server about itself, only once.
    found: dict[Any, Any] = field(default_factory=dict)
    described: dict[str, Any] = field(default_factory=dict)
    # The lanes are one lane's prompts, so in fast mode the first few are checked for all.
    of_one_lane: bool = False


class StoppedError(Exception):
    """The user pressed Stop, or the time budget ran out."""


@dataclass(frozen=True)
class Rounding:
    """Noise of these relative sizes, which stands in for a storage type and for a dtype."""

    weights: float = 0
    activations: float = 0


@dataclass(frozen=True)
class Planted:
    """What is laid over a model while it scores. Nothing of it stays."""

    settings: dict[str, Any] = field(default_factory=dict)
    config: dict[str, Any] = field(default_factory=dict)
    prompt_ids: list[int] | None = None
    # These tensors take the values that they have in that lane.
    tensors: tuple[str, ...] = ()
    donor: Settings | None = None
    # A factor on the adapter's update to each of these tensors, or under "*" to all.
    strengths: dict[str, float] = field(default_factory=dict)
    rounding: Rounding | None = None
    # Tokens from this id on are given no probability.
    vocabulary_rows: int | None = None

    def __or__(self, other: "Planted") -> "Planted":
        return Planted(
            self.settings | other.settings,
            self.config | other.config,
            other.prompt_ids or self.prompt_ids,
            self.tensors + other.tensors,
            other.donor or self.donor,
            self.strengths | other.strengths,
            other.rounding or self.rounding,
            other.vocabulary_rows or self.vocabulary_rows,
        )

    def applied_to(self, settings: Settings) -> Settings:
        config = (settings.config or {}) | self.config
        return settings.model_copy(update=self.settings | {"config": config or None})


class Engine(Protocol):
    def stream(self, lanes: dict[str, Settings], options: RunOptions) -> Events:
        """`Started` comes first. Raises `NothingLoadedError` before it if every lane was refused."""

    def score(self, settings: Settings, reply: LaneTrace) -> LaneTrace | None:
        """The lane that these settings would give if they had written `reply`. `None` if the engine cannot tell."""

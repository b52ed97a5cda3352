"""What every engine does: stream lanes, and score a given reply."""

from collections.abc import Callable, Generator
from dataclasses import dataclass, field
from typing import Protocol

from workbench.engines.events import Event
from workbench.policy.access import Access
from workbench.schema.progress import OnProgress
from workbench.schema.settings import Settings
from workbench.schema.trace import LaneTrace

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
    # Whether the pass that follows the run is made: the peaks, and an adapter's effect on the logits.
    measure: bool = True
    # The tokenizer of each model that runs locally, which gives the bytes of a server's ids for the same model.
    tokenizers: dict[str | None, str | None] = field(default_factory=dict)


class Engine(Protocol):
    def stream(self, lanes: dict[str, Settings], options: RunOptions) -> Events:
        """`Started` comes first. Raises `NothingLoadedError` before it if every lane was refused."""

    def score(self, settings: Settings, reply: LaneTrace, prompt_ids: list[int] | None = None) -> LaneTrace | None:
        """The lane that these settings would give if they had written `reply`. `None` if the engine cannot tell."""

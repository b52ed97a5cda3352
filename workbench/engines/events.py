"""What an engine emits. Events are plain data, so that an engine can run in another process."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from workbench.chat.parts import Turn
from workbench.schema.audit import LogitShift, Peaks, Predicting
from workbench.schema.errors import WorkbenchError
from workbench.schema.trace import Finish, LaneTrace, TokenPart
from workbench.schema.training import Training

# A lane that can go on after NaN does so for this long: enough to show the "!!!!" that the reporter saw.
NAN_TOKENS = 32


@dataclass(frozen=True)
class Started:
    """Opens every stream. The lanes have their settings and prompts, and no tokens yet."""

    environment: dict[str, str]
    lanes: list[LaneTrace]
    releases_words: bool


@dataclass(frozen=True)
class TokenStats:
    """What one step's raw logits say. All `None` where there is no model."""

    logprob: float | None = None
    entropy: float | None = None
    rank: int | None = None
    nonfinite: int | None = None
    nan: int | None = None
    top_ids: list[int] | None = None
    top_logprobs: list[float] | None = None
    top_bytes: list[str] | None = None


@dataclass(frozen=True)
class TokenMade:
    """One step. `id` is `None` where a sampler had no distribution to draw from."""

    lane: str
    id: int | None
    data: bytes
    special: bool = False
    made_ms: float | None = None
    stats: TokenStats = TokenStats()
    alternative_bytes: dict[int, bytes] = field(default_factory=dict)
    # A server's chunk says when its text came. For a local token, the runner simulates the streamer.
    shown_ms: float | None = None
    part: TokenPart | None = None


@dataclass(frozen=True)
class LaneUpdated:
    """Fields of a lane that were not known when it started: what its server told, or its weights' audit."""

    lane: str
    fields: Mapping[str, object]


@dataclass(frozen=True)
class LaneEnded:
    lane: str
    finish: Finish
    error: str | None = None
    error_kind: str | None = None
    # The reply as the tokenizer's own response template reads it.
    parsed: Turn | None = None


@dataclass(frozen=True)
class Measured:
    """What was measured of a lane after all had ended, and what could not be."""

    lane: str
    peaks: Peaks | None
    logit_shift: LogitShift | None
    unobserved: list[str]
    changed_on_disk: list[str] = field(default_factory=list)
    predicting: Predicting | None = None
    training: Training | None = None


@dataclass(frozen=True)
class Heartbeat:
    """Nothing is arriving, so whatever came last should be shown now."""


Event = Started | TokenMade | Heartbeat | LaneUpdated | LaneEnded | Measured


class NanInBatchError(WorkbenchError):
    """Another prompt of the lane's batch has NaN logits. Its name is the lane's `error_kind`."""


class NothingLoadedError(WorkbenchError):
    """Every lane was refused. `lanes` hold what their audits found until then."""

    def __init__(self, message: str, lanes: list[LaneTrace]) -> None:
        super().__init__(message, lanes)
        self.lanes = lanes

    def __str__(self) -> str:
        return str(self.args[0])

"""What diagnosing and comparing record in a trace."""

from typing import Literal

from pydantic import Field, JsonValue

from workbench.schema.audit import Record

Outcome = Literal["fault stays", "fault gone", "new fault", "inconclusive", "skipped"]


class Experiment(Record):
    name: str
    outcome: Outcome
    change: dict[str, JsonValue] = Field(default_factory=dict)
    detail: str = ""
    tokens: int | None = None


class Probe(Record):
    """One prompt of a sweep. `own_wording` means that it was made from the lane's prompt."""

    length: int
    fails: bool
    own_wording: bool


class Sweep(Record):
    unit: Literal["tokens", "words", "characters"]
    own_length: int
    probes: list[Probe]


class Diagnosis(Record):
    """`fix` holds settings to override. `verified` means that the symptom was gone from a full run with them."""

    lane: str
    finding: str
    cause: str = "undetermined"
    trigger: str | None = None
    where: str | None = None
    fix: dict[str, JsonValue] | None = None
    verified: bool = False
    experiments: list[Experiment] = Field(default_factory=list)
    state: Literal["running", "done", "stopped", "out of time"] = "done"
    headline: str = ""
    explanation: list[str] = Field(default_factory=list)
    other_causes: list[str] = Field(default_factory=list)
    explains: list[str] = Field(default_factory=list)
    repeats: tuple[int, int] | None = None
    smallest_prompt: dict[str, str] | None = None
    advice: list[str] = Field(default_factory=list)
    decoder: str | None = None
    sweep: Sweep | None = None
    # What keeps a local lane from standing in for a server lane.
    differences: list[str] = Field(default_factory=list)


class Comparison(Record):
    """One lane's tokens scored under other settings. `difference` is their logprob there, less the lane's own."""

    lane: str
    under: str
    difference: list[float | None]
    parts_at: int | None
    near_tie: bool | None
    message: str

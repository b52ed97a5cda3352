"""A trace is everything that was observed. It opens without the model, and keeps fields it does not know."""

import builtins
from typing import Annotated, Literal, Self

from pydantic import Field, JsonValue, model_validator
from pydantic_core import from_json

from workbench.chat.parts import ToolCall
from workbench.schema.audit import Audit, Peaks, PromptAudit, Record, Source, WeightsAudit
from workbench.schema.diagnosis import Comparison, Diagnosis
from workbench.schema.errors import WorkbenchError
from workbench.schema.reference import Against
from workbench.schema.results import CellResult, Grid
from workbench.schema.server import ServerExchange
from workbench.schema.training import Training

FORMAT = 1

Finish = Literal["stop", "length", "collapsed", "cancelled", "error"]
Severity = Literal["error", "warning", "note"]
# What a token belongs to, if not the answer. A hidden one is markup, or has text that the server never sent.
TokenPart = Literal["reasoning", "tool_call", "hidden"]
Hex = Annotated[str, Field(pattern=r"^([0-9a-fA-F]{2})*$")]
Count = Annotated[int, Field(ge=0, lt=2**53)]

# Columns that another writer of the format may leave out. They then read as not observed.
_OPTIONAL_COLUMNS = ("rank", "nan", "top_ids", "top_logprobs", "shown_at", "top_bytes", "part")


class Tokens(Record):
    """A lane's tokens as columns of equal length. `None` is not observed, and never 0."""

    id: list[Count | None] = Field(default_factory=list)
    bytes: list[Hex] = Field(default_factory=list)
    logprob: list[float | None] = Field(default_factory=list)
    entropy: list[float | None] = Field(default_factory=list)
    nonfinite: list[Count | None] = Field(default_factory=list)
    made_ms: list[float | None] = Field(default_factory=list)
    shown_ms: list[float | None] = Field(default_factory=list)
    rank: list[Count | None] = Field(default_factory=list)
    nan: list[Count | None] = Field(default_factory=list)
    top_ids: list[list[Count] | None] = Field(default_factory=list)
    top_logprobs: list[list[float] | None] = Field(default_factory=list)
    shown_at: list[Count | None] = Field(default_factory=list)
    top_bytes: list[list[Hex] | None] = Field(default_factory=list)
    part: list[TokenPart | None] = Field(default_factory=list)

    def __len__(self) -> int:
        return len(self.id)

    def piece(self, index: int) -> builtins.bytes:
        return bytes.fromhex(self.bytes[index])

    def is_broken(self, index: int) -> bool:
        """Whether NaN or infinite logits left this step with no distribution."""
        return bool(self.nonfinite[index]) and self.logprob[index] is None

    def step_ms(self, index: int) -> float | None:
        """How long the token took. The first has no step: its time holds the whole prompt."""
        before, now = self.made_ms[index - 1] if index else None, self.made_ms[index]
        return None if before is None or now is None else now - before

    def held_ms(self, index: int) -> float | None:
        """How long the token's text waited in the streamer."""
        made, shown = self.made_ms[index], self.shown_ms[index]
        return None if made is None or shown is None else shown - made

    @model_validator(mode="after")
    def _equal_lengths(self) -> Self:
        for name in type(self).model_fields:
            if name in _OPTIONAL_COLUMNS and not getattr(self, name):
                setattr(self, name, [None] * len(self))
            if (length := len(getattr(self, name))) != len(self):
                raise ValueError(f"column `{name}` has {length} values and `id` has {len(self)}")
        return self


class CallMade(Record):
    """`arguments` are parsed. Those that are not valid JSON stay text."""

    name: str
    arguments: JsonValue = None

    @classmethod
    def of(cls, call: ToolCall) -> Self:
        name, text = (each.encode(errors="replace").decode() for each in (call.name, call.arguments))
        try:
            return cls(name=name, arguments=from_json(text or "{}", allow_inf_nan=False))
        except ValueError:
            return cls(name=name, arguments=text)


class LaneTrace(Record):
    """What one lane was given and what it made. `finish` is `None` while it runs, and in a check."""

    name: str
    settings: dict[str, JsonValue] = Field(default_factory=dict)
    sources: dict[str, Source] = Field(default_factory=dict)
    checkpoint_settings: dict[str, JsonValue] = Field(default_factory=dict)
    # What the checkpoint asks of `generate` and the lane does not follow, such as beam search.
    turned_off: list[str] = Field(default_factory=list)
    # It was loaded as a vision-language model.
    is_multimodal: bool = False
    prompt_ids: list[Count] = Field(default_factory=list)
    prompt_bytes: list[Hex] = Field(default_factory=list)
    text: str = ""
    finish: Finish | None = None
    error: str | None = None
    error_kind: str | None = None
    unobserved: list[str] = Field(default_factory=list)
    assumed: list[str] = Field(default_factory=list)
    first_token_ms: float | None = None
    forced: Count = 0
    vocab_size: Count | None = None
    special_ids: list[Count] = Field(default_factory=list)
    alternative_bytes: dict[int, Hex] = Field(default_factory=dict)
    tokens: Tokens
    audit: Audit | None = None
    peaks: Peaks | None = None
    # What an export took out of the prompt and the reply: all text, or only keys and home folders.
    withheld: Literal["text", "private words"] | None = None
    server: ServerExchange | None = None
    reasoning: str = ""
    tool_calls: list[CallMade] = Field(default_factory=list)
    # Files of the model or its adapters that were written while the lane ran.
    changed_on_disk: list[str] = Field(default_factory=list)
    # The bytes of weights on each device, and on "disk".
    placement: dict[str, Count] = Field(default_factory=dict)
    # Why fast mode was asked for and not used.
    fallback: str | None = None
    shared_steps_with: list[str] = Field(default_factory=list)
    against: Against | None = None
    training: Training | None = None

    @property
    def streamer(self) -> str:
        return "server" if self.server else str(self.settings.get("streamer") or "transformers")

    @property
    def is_tokenized(self) -> bool:
        """Whether each entry of `tokens` is known to be one token. A server's chunk may hold several."""
        return self.server is None

    @property
    def has_vocabulary_bytes(self) -> bool:
        return self.server is None or self.server.bytes_from_ids

    @property
    def clock(self) -> Literal["make", "arrive"]:
        """What `made_ms` measures."""
        return "arrive" if self.server else "make"

    @property
    def token_count(self) -> int | None:
        return self.server.completion_tokens if self.server else len(self.tokens)

    @property
    def prompt_length(self) -> int | None:
        return (self.server.prompt_tokens if self.server else None) or len(self.prompt_ids) or None

    @property
    def prompt_text(self) -> str | None:
        """The rendered prompt, where it was observed."""
        text = bytes.fromhex("".join(self.prompt_bytes)).decode(errors="replace")
        return text or (self.server.prompt_text if self.server else None)

    @property
    def sees_nan(self) -> bool:
        return any(count is not None for count in self.tokens.nonfinite) or any(
            value is not None for value in self.tokens.logprob
        )

    @property
    def reference(self) -> str | None:
        """The lane that this one is held against."""
        name = self.settings.get("reference")
        return str(name) if name and name != self.name else None

    @property
    def weights_audit(self) -> WeightsAudit | None:
        return self.audit.weights if self.audit else None

    @property
    def prompt_audit(self) -> PromptAudit | None:
        return self.audit.prompt if self.audit else None

    def reply_bytes(self) -> list[bytes]:
        """What each token adds to the text, reasoning included. Special tokens add nothing, as chat apps skip them."""
        special = set(self.special_ids)
        rows = zip(self.tokens.id, self.tokens.bytes, self.tokens.part, strict=True)
        return [b"" if token in special or part == "hidden" else bytes.fromhex(data) for token, data, part in rows]

    def alternatives(self, index: int) -> list[tuple[int | None, bytes, float]]:
        """The likeliest tokens at one step: id, bytes and logprob. Some servers give no ids."""
        if nameless := self.tokens.top_bytes[index]:
            pairs = zip(nameless, self.tokens.top_logprobs[index] or [], strict=False)
            return [(None, bytes.fromhex(data), value) for data, value in pairs]
        top = zip(self.tokens.top_ids[index] or [], self.tokens.top_logprobs[index] or [], strict=False)
        return [(token, bytes.fromhex(self.alternative_bytes.get(token, "")), value) for token, value in top]


class Finding(Record):
    """A coded observation over the half-open token span from `start` to `end`."""

    code: str
    severity: Severity
    lane: str | None = None
    start: Count | None = None
    end: Count | None = None
    message: str
    label: str = ""
    evidence: dict[str, JsonValue] = Field(default_factory=dict)
    folded: list[str] = Field(default_factory=list)

    @property
    def is_latent(self) -> bool:
        """A risk that this reply did not meet."""
        return bool(self.evidence.get("latent"))

    @property
    def is_in_doubt(self) -> bool:
        """What was measured has other readings, so a fix must do more than remove the finding."""
        return bool(self.evidence.get("in_doubt"))

    @property
    def span(self) -> range:
        return range(0) if self.start is None or self.end is None else range(self.start, self.end)


class Trace(Record):
    """One run: the case, where it ran, each lane's tokens, and the findings."""

    format: int = FORMAT
    audit_only: bool = False
    about: str | None = None
    case: dict[str, JsonValue] = Field(default_factory=dict)
    environment: dict[str, JsonValue] = Field(default_factory=dict)
    lanes: list[LaneTrace]
    findings: list[Finding] = Field(default_factory=list)
    diagnoses: list[Diagnosis] = Field(default_factory=list)
    comparisons: list[Comparison] = Field(default_factory=list)
    # The run's verdict as it was first given, with its details, such as how the set-up differs from a report's.
    verdict: list[str] = Field(default_factory=list)
    # What Diagnose proposes where it had nothing to hold a lane against.
    suggestions: list[str] = Field(default_factory=list)
    # A test has these in place of lanes. Each cell's tokens are a trace of their own.
    grid: Grid | None = None
    results: list[CellResult] = Field(default_factory=list)

    def lane(self, name: str | None) -> LaneTrace:
        for lane in (each for each in self.lanes if each.name == name):
            return lane
        raise WorkbenchError(f'The trace has no lane named "{name}".')

    def seeks_a_cause(self, diagnosis: Diagnosis) -> bool:
        """A comparison that finds no fault has a diagnosis too, and nothing in it is undetermined."""
        notes = [(each.lane, each.code) for each in self.findings if each.severity == "note"]
        return diagnosis.cause != "undetermined" or (diagnosis.lane, diagnosis.finding) not in notes

    @model_validator(mode="after")
    def _findings_point_at_tokens(self) -> Self:
        lengths = {lane.name: len(lane.tokens) for lane in self.lanes}
        if len(lengths) != len(self.lanes):
            raise ValueError("two lanes have the same name")
        rows, names = (len(self.grid.prompts), self.grid.lanes) if self.grid else (0, [])
        if any(cell.row >= rows or cell.lane not in names for cell in self.results):
            raise ValueError("a result is of a row or a lane that the test does not have")
        for finding in self.findings:
            if finding.lane is not None and finding.lane not in lengths:
                raise ValueError(f'`{finding.code}` is about lane "{finding.lane}", which is missing')
            if finding.span and finding.span.stop > lengths.get(finding.lane or "", 0):
                raise ValueError(f"`{finding.code}` points past the last token of its lane")
        return self

"""What a server lane records beside its tokens: the exchange, and what the server says of itself."""

from typing import Literal

from pydantic import Field, FiniteFloat, JsonValue

from workbench.schema.audit import Record

# The server said no, or could not be reached.
REFUSALS = ("connection", "key", "model", "redirect", "status", "error-frame", "no-answer", "hung-up")
BUSY = (429, 503)
READS_GGUF = ("llama.cpp", "Ollama")
# Samplers that llama-server can be started with and that no setting of a case names, each with its value for off.
SAMPLERS_OFF = {"dry_multiplier": 0, "xtc_probability": 0, "mirostat": 0, "typical_p": 1, "dynatemp_range": 0}
FailureKind = Literal[
    "connection",
    "key",
    "model",
    "redirect",
    "status",
    "error-frame",
    "no-answer",
    "hung-up",
    "timeout",
    "cut",
    "malformed",
    "too-large",
]


class Failure(Record):
    kind: FailureKind
    message: str
    status: int | None = None
    # From the `Retry-After` header.
    retry_after_s: float | None = None


class LogprobAnomalies(Record):
    """How many rows had logprobs that cannot be taken as they came."""

    floor: int = 0
    impossible: int = 0
    repeated_alternatives: int = 0
    merged: int = 0


class ServedLora(Record):
    id: int
    file: str
    scale: FiniteFloat


class ServerExchange(Record):
    """`request` is the JSON body as it was last sent. It never holds a key."""

    url: str
    request: dict[str, JsonValue] = Field(default_factory=dict)
    sent_key: bool = False
    # Each field that was asked for and then left out, with the server's words.
    refused: dict[str, str] = Field(default_factory=dict)
    software: str | None = None
    models: list[str] = Field(default_factory=list)
    checkpoint: str | None = None
    # The GGUF file that a server on this machine runs with no adapter, as that server names it.
    file: str | None = None
    adapter: str | None = None
    quantization: str | None = None
    dtype: str | None = None
    context_length: int | None = None
    # What Ollama's Modelfile sets for a request that does not.
    own_stops: list[str] = Field(default_factory=list)
    own_system: str | None = None
    own_turns: int = 0
    # What llama-server takes for the end of a reply, and the samplers and LoRAs that it was started with.
    end_token: str | None = None
    own_samplers: dict[str, FiniteFloat] = Field(default_factory=dict)
    ignores_the_end: bool = False
    loras: list[ServedLora] = Field(default_factory=list)
    bits_a_weight: float | None = None
    prompt_text: str | None = None
    prompt_tokens: int | None = None
    cached_tokens: int | None = None
    # The fewest tokens that the prompt can hold, and how that is known.
    prompt_at_least: tuple[int, str] | None = None
    completion_tokens: int | None = None
    finish_reason: str | None = None
    # The stop string or token that the server says it met.
    matched_stop: str | None = None
    # The workbench closed the connection at its own limit on a reply's size.
    reached_our_limit: bool = False
    streamed: bool | None = None
    frames: int = 0
    logprobs: int = 0
    doubts: LogprobAnomalies = Field(default_factory=LogprobAnomalies)
    bytes_from_ids: bool = False
    # The first rows of frames that were not UTF-8 as they came.
    invalid_frames: list[int] = Field(default_factory=list)
    # The longest that the workbench itself was kept from reading, which bounds the error of arrival times.
    lag_ms: float = 0
    # Tool calls with no id of their own, and those whose arguments came as an object.
    calls_without_id: int = 0
    calls_as_objects: int = 0
    failure: Failure | None = None

    def may_drop_turns(self, prompt_tokens: int) -> bool:
        """Ollama drops the oldest turns of a prompt that does not fit, whatever the template."""
        return self.software == "Ollama" and 2 * prompt_tokens >= (self.context_length or 0)

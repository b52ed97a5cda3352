"""A case is what to run: settings, and lanes that each override some of them."""

import difflib
import re
from collections import Counter
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    SerializerFunctionWrapHandler,
    ValidationInfo,
    field_validator,
    model_serializer,
    model_validator,
)

from workbench.chat.named_templates import check_template
from workbench.schema.endpoints import parse_endpoint
from workbench.schema.limits import MAX_LANES, MAX_NEW_TOKENS, MAX_SERVER_IDLE_S
from workbench.schema.reported import Reported

Dtype = Literal["auto", "float32", "bfloat16", "float16"]
Quantization = Literal["4bit", "nf4", "8bit"]
# A closed list: transformers reads any other name as a repository of kernel code to download and run.
Attention = Literal["eager", "sdpa", "flash_attention_2", "flash_attention_3", "flash_attention_4", "flex_attention"]
StreamerName = Literal["transformers", "incremental", "strict", "per-token"]

SAMPLER = ("temperature", "top_p", "top_k", "repetition_penalty")

_OTHER_SPELLINGS: dict[str, dict[str, str | None]] = {
    "dtype": {"fp32": "float32", "bf16": "bfloat16", "fp16": "float16", "half": "float16"},
    "quantization": {"4": "4bit", "fp4": "4bit", "8": "8bit", "int8": "8bit", "none": None},
    "attention": {"auto": None},
    "streamer": {"per_token": "per-token"},
}
_OTHER_TOOLS_NAMES = {
    "max_tokens": "max_new_tokens",
    "system_prompt": "system",
    "torch_dtype": "dtype",
    "attn_implementation": "attention",
    "chat_template": "template",
    "device_map": "device",
    "lora": "adapter",
    "base_url": "endpoint",
    "do_sample": "temperature",
}
_REFUSED = {
    "trust_remote_code": "a case cannot turn remote code on. Start the workbench with --trust-remote-code",
    "api_key": "traces keep the case, so it must hold no key. Name a variable in `api_key_env`",
}
# Two ways to say one thing: a lane that gives one drops the other, which it would have inherited.
_MUTUALLY_EXCLUSIVE = {"prompt": "messages", "messages": "prompt", "force": "prefix", "prefix": "force"}


def _not_a_flag(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("should be a number")
    return value


_Number = BeforeValidator(_not_a_flag)
TokenId = Annotated[int, Field(strict=True, ge=0)]


class Message(BaseModel):
    """One turn of a conversation. Further keys, such as `tool_calls`, go to the template as they are."""

    model_config = ConfigDict(extra="allow", frozen=True, coerce_numbers_to_str=True)

    role: str
    content: str | None = None

    @model_validator(mode="after")
    def _says_something(self) -> Self:
        if self.content is None and not (self.model_extra or {}).get("tool_calls"):
            raise ValueError("should have `content`")
        return self


class Settings(BaseModel):
    """Everything that can differ between lanes. `None` is the setting's default."""

    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True, allow_inf_nan=False)

    model: str | None = None
    revision: str | None = None
    adapter: str | list[str] | None = None
    merge_adapter: bool | None = None
    tokenizer: str | None = None
    dtype: Dtype | None = None
    quantization: Quantization | None = None
    attention: Attention | None = None
    device: str | None = None
    use_cache: bool | None = None
    system: str | None = None
    prompt: str | None = None
    messages: list[Message] | None = None
    template: str | None = None
    max_new_tokens: Annotated[int, Field(ge=1, le=MAX_NEW_TOKENS), _Number] | None = None
    temperature: Annotated[float, Field(ge=0), _Number] | None = None
    top_p: Annotated[float, Field(ge=0, le=1), _Number] | None = None
    top_k: Annotated[int, Field(ge=0), _Number] | None = None
    repetition_penalty: Annotated[float, Field(gt=0), _Number] | None = None
    seed: Annotated[int, Field(ge=0, lt=2**64), _Number] | None = None
    stop: list[TokenId | Annotated[str, Field(strict=True, min_length=1)]] | None = None
    batch_with: list[str] | None = None
    padding_side: Literal["left", "right"] | None = None
    force: str | list[TokenId] | None = None
    prefix: str | list[TokenId] | None = None
    streamer: StreamerName | None = None
    mode: Literal["exact", "fast"] | None = None
    endpoint: str | None = None
    api_key_env: str | None = None
    stream: bool | None = None
    timeout: Annotated[float, Field(gt=0, le=MAX_SERVER_IDLE_S), _Number] | None = None
    reported: Reported | None = None

    @property
    def adapters(self) -> list[str]:
        return [self.adapter] if isinstance(self.adapter, str) else self.adapter or []

    @model_validator(mode="before")
    @classmethod
    def _known_names(cls, given: Any) -> Any:
        for name in given if isinstance(given, dict) else ():
            if name in _REFUSED and name not in cls.model_fields:
                raise ValueError(f"`{name}` is not accepted: {_REFUSED[name]}")
            if name not in cls.model_fields:
                raise ValueError(_unknown_setting(str(name), list(cls.model_fields)))
        return given

    @field_validator("model", "revision", "adapter", "tokenizer", "device", "endpoint", "api_key_env", mode="before")
    @classmethod
    def _trimmed(cls, value: Any) -> Any:
        return value.strip() or None if isinstance(value, str) else value

    @field_validator("dtype", "quantization", "attention", "streamer", "padding_side", "mode", mode="before")
    @classmethod
    def _usual_spelling(cls, value: Any, info: ValidationInfo) -> Any:
        if not isinstance(value, str | int):
            return value
        word = re.sub(r"^(torch\.|(bitsandbytes|bnb|load_in)[-_])", "", str(value).strip().lower())
        return _OTHER_SPELLINGS.get(info.field_name or "", {}).get(word, word)

    @field_validator("stop", "batch_with", mode="before")
    @classmethod
    def _one_is_a_list(cls, value: Any) -> Any:
        return [value] if isinstance(value, str | int) else value

    @field_validator("system", "prompt", "force", "prefix", "template")
    @classmethod
    def _whole_characters(cls, value: Any) -> Any:
        if isinstance(value, str) and re.search("[\ud800-\udfff]", value):
            raise ValueError("holds half of a surrogate pair. Write the character itself, or its \\U escape")
        return value

    @field_validator("device")
    @classmethod
    def _a_device(cls, value: str | None) -> str | None:
        if value and not re.fullmatch(r"auto|cpu|(cuda|mps|xpu)(:\d+)?", value.lower()):
            raise ValueError("should be auto, cpu, mps, xpu, cuda or cuda:N")
        return value and value.lower()

    @field_validator("template")
    @classmethod
    def _a_template(cls, value: str | None) -> str | None:
        return value if value is None else check_template(value)

    @field_validator("endpoint")
    @classmethod
    def _a_url(cls, value: str | None) -> str | None:
        if value:
            parse_endpoint(value)
        return value

    @field_validator("api_key_env")
    @classmethod
    def _a_variable(cls, value: str | None) -> str | None:
        # Keys such as `hf_…` would pass for names, and traces keep this setting.
        if value and (not re.fullmatch(r"[A-Za-z_]\w*", value, re.ASCII) or re.search(r"(?=.*[a-z])[^\W_]{24}", value)):
            raise ValueError("should be the name of an environment variable, such as OPENAI_API_KEY, and not the key")
        return value

    @model_validator(mode="after")
    def _no_rivals(self) -> Self:
        for name, rival in _MUTUALLY_EXCLUSIVE.items():
            if getattr(self, name) is not None and getattr(self, rival) is not None:
                raise ValueError(f"give `{name}` or `{rival}`, not both")
        return self

    @model_serializer(mode="wrap")
    def _only_what_was_given(self, serialize: SerializerFunctionWrapHandler) -> dict[str, Any]:
        # In a lane, null and absent differ: null restores the default, absent inherits.
        return {name: value for name, value in serialize(self).items() if name in self.model_fields_set}


class Lane(Settings):
    """A name, and the settings in which one column differs from the case."""

    name: str | None = None


class Case(Settings):
    """Shared settings, and lanes that override them. No lanes means one."""

    lanes: list[Lane] | None = None

    def resolved(self) -> dict[str, Settings]:
        """Each lane's whole settings, by lane name."""
        shared = self.model_dump(exclude={"lanes"})
        lanes = {}
        for name, lane in self._named_lanes():
            lanes[name] = Settings(**overridden(shared, lane.model_dump(exclude={"name"})))
        return lanes

    def _named_lanes(self) -> list[tuple[str, Lane]]:
        lanes = enumerate(self.lanes or [Lane()], start=1)
        return [((lane.name or "").strip() or f"lane {number}", lane) for number, lane in lanes]

    @model_validator(mode="after")
    def _runnable(self) -> Self:
        names = Counter(name for name, _ in self._named_lanes())
        if names.total() > MAX_LANES:
            raise ValueError(f"there are {names.total()} lanes and the limit is {MAX_LANES}. Split the case")
        if repeated := [name for name, count in names.items() if count > 1]:
            raise ValueError(f'two lanes are named "{repeated[0]}". Give each its own name')
        gaps = {name: gap for name, settings in self.resolved().items() if (gap := _gap(settings))}
        for name, gap in gaps.items():
            raise ValueError(gap if len(gaps) == len(names) else f'lane "{name}": {gap}')
        return self


def overridden(settings: dict[str, Any], overrides: dict[str, Any]) -> dict[str, Any]:
    """`settings` with `overrides` laid over them, and their rivals turned off."""
    dropped = {rival: None for name, rival in _MUTUALLY_EXCLUSIVE.items() if overrides.get(name) is not None}
    return settings | dropped | overrides


def _gap(settings: Settings) -> str | None:
    """What a lane still needs before it can run."""
    if settings.force is not None and not settings.force:
        return "`force` is empty. Give the text or ids to emit, or remove it"
    if settings.endpoint:
        for name in ("force", "prefix", "batch_with"):
            if getattr(settings, name):
                return f"a server does not take `{name}`. Give it to a local lane only"
        if not settings.model:
            return "no `model` is given. Name the model as the server does"
    if not settings.model:
        if not (settings.tokenizer and settings.force):
            return "no `model` is given. Name a Hub id or a folder, or replay with `tokenizer` and `force`"
        return "an `adapter` needs a `model` to apply it to" if settings.adapters else None
    if not (settings.prompt or "").strip() and not settings.messages:
        return "the prompt is empty. Write a `prompt`, or give `messages`"
    return None


def _unknown_setting(name: str, known: list[str]) -> str:
    alike = difflib.get_close_matches(name.lower(), known, n=1)
    meant = _OTHER_TOOLS_NAMES.get(name) or next(iter(alike), None)
    if meant:
        return f"`{name}` is not a setting. Did you mean `{meant}`?"
    return f"`{name}` is not a setting. The settings are: {', '.join(known)}"

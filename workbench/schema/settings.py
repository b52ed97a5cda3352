"""Every setting, each defined once with its traits."""

import difflib
import re
from collections.abc import Iterable
from typing import Annotated, Any, Literal, Self, get_args, get_origin

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    JsonValue,
    SerializerFunctionWrapHandler,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_serializer,
    model_validator,
)

from workbench.chat.named_templates import check_template
from workbench.chat.openai import read_turn
from workbench.chat.tool_calls import functions_in
from workbench.schema.adapter_config import AdapterConfig, ModuleName
from workbench.schema.endpoints import parse_endpoint
from workbench.schema.expectation import Expectation
from workbench.schema.generation_rules import RULES_OFF
from workbench.schema.limits import MAX_NEW_TOKENS, MAX_RENAMES, MAX_SERVER_IDLE_S, SERVER_IDLE_S, SERVER_START_S
from workbench.schema.quantization import is_another_reading
from workbench.schema.reported import Reported
from workbench.schema.traits import Box, OnServer, Traits

Dtype = Literal["auto", "float32", "bfloat16", "float16"]
Quantization = Literal["4bit", "nf4", "8bit"]
# A closed list: transformers reads any other name as a repository of kernel code to download and run.
Attention = Literal["eager", "sdpa", "flash_attention_2", "flash_attention_3", "flash_attention_4", "flex_attention"]
StreamerName = Literal["transformers", "incremental", "strict", "per-token"]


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
    **dict.fromkeys(RULES_OFF, "put it in the generation_config.json of a copy of the checkpoint, which is followed"),
}
_NAMES_OF_THE_LIMIT = ("max_tokens", "max_completion_tokens", "n_predict", "num_predict", "min_tokens")
_NOT_FOR_TEMPLATES = {"chat_template", "conversation", "conversations", "messages", "tokenize", "tools", "return_dict"}
_ITS_OWN = "the checkpoint's"
# The one key of `extra_body` that a local lane follows. The name is vLLM's.
PROCESSOR_OPTIONS = "mm_processor_kwargs"


def _sampler(sent_as: str, meaning: str, default: float) -> Traits:
    return Traits(meaning, f"{_ITS_OWN}, else {default}", is_sampler=True, sent_as=sent_as, box=Box.NUMBER)


def _penalty(sent_as: str, when: str) -> Traits:
    return Traits(f"subtracted from a logit {when}", "0", is_sampler=True, sent_as=sent_as, box=Box.NUMBER)


def _data(meaning: str, sent_as: str | None, box: Box, default: str = "") -> Traits:
    return Traits(meaning, default, is_text=True, is_data=True, sent_as=sent_as, box=box)


def _forced(meaning: str, excludes: str) -> Traits:
    return Traits(meaning, is_text=True, on_server=OnServer.REFUSED, box=Box.TEXT, excludes=excludes)


def _not_a_flag(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("should be a number")
    return value


_Number = BeforeValidator(_not_a_flag)
Data = dict[str, JsonValue]
_Penalty = Annotated[float, Field(ge=-2, le=2), _Number]
TokenId = Annotated[int, Field(strict=True, ge=0)]


class Message(BaseModel):
    """One turn of a conversation. Further keys, such as `tool_calls`, go to the template as they are."""

    model_config = ConfigDict(extra="allow", frozen=True, coerce_numbers_to_str=True)

    role: str
    content: str | list[dict[str, JsonValue]] | None = None

    @model_validator(mode="after")
    def _says_something(self) -> Self:
        if self.content is None and not (self.model_extra or {}).get("tool_calls"):
            raise ValueError("should have `content`")
        for part in self.content if isinstance(self.content, list) else ():
            if not read_turn({"content": [part]}).parts and part.get("type") != "text":
                raise ValueError("has a part that is neither `text` nor `image_url`")
        return self


class PromptRow(BaseModel):
    """One prompt of a test, with what is expected of its replies."""

    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)

    prompt: str | None = None
    messages: list[Message] | None = None
    expect: Expectation | None = None

    @model_validator(mode="after")
    def _asks_something(self) -> Self:
        if bool((self.prompt or "").strip()) == bool(self.messages):
            raise ValueError("should have either `prompt` or `messages`")
        return self

    @model_serializer(mode="wrap")
    def _only_what_it_has(self, serialize: SerializerFunctionWrapHandler) -> dict[str, Any]:
        return {name: value for name, value in serialize(self).items() if value is not None}


class Settings(BaseModel):
    """Everything that can differ between lanes. `None` is the setting's default."""

    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True, allow_inf_nan=False)

    model: Annotated[str | None, Traits("a Hub id, a folder or a `.gguf` file; on a server, the served name")] = None
    revision: Annotated[str | None, Traits("the model's branch, tag or commit", "main", on_server=OnServer.FIXED)] = (
        None
    )
    config: Annotated[
        Data | None,
        Traits(
            "values that override the checkpoint's config, such as `{rope_theta: 100000}`. It can also set "
            "`eos_token_id`, or turn off a rule of the generation config: `{no_repeat_ngram_size: 0}`",
            is_data=True,
            on_server=OnServer.FIXED,
            box=Box.PAIRS,
        ),
    ] = None
    adapter: Annotated[
        str | list[str] | None,
        Traits("a PEFT adapter's Hub id or folder, or a list of them", "none", on_server=OnServer.FIXED, box=Box.LIST),
    ] = None
    adapter_scale: Annotated[
        Annotated[float, Field(gt=0), _Number] | None,
        Traits("multiplies each LoRA's `lora_alpha`", "1", on_server=OnServer.FIXED, box=Box.NUMBER),
    ] = None
    adapter_keys: Annotated[
        Annotated[dict[ModuleName, ModuleName | Literal[""]], Field(max_length=MAX_RENAMES)] | None,
        Traits(
            'renames parts of the adapter\'s keys, between dots: `{module: ""}` drops a wrapper',
            is_data=True,
            on_server=OnServer.FIXED,
            box=Box.PAIRS,
        ),
    ] = None
    adapter_config: Annotated[
        AdapterConfig | None,
        Traits(
            f"overrides {', '.join(f'`{name}`' for name in AdapterConfig.__annotations__)} in each LoRA's config",
            is_data=True,
            on_server=OnServer.FIXED,
            box=Box.PAIRS,
        ),
    ] = None
    merge_adapter: Annotated[
        bool | None,
        Traits(
            "merge the adapters in order; unmerged ones are all active", "false", on_server=OnServer.FIXED, box=Box.FLAG
        ),
    ] = None
    tokenizer: Annotated[
        str | None, Traits("with `force` and no `model`, replays a reply without weights", "the model's")
    ] = None
    dtype: Annotated[
        Dtype | None,
        Traits("the type to compute in; `auto` is the checkpoint's", "auto", on_server=OnServer.FIXED, box=Box.CHOICE),
    ] = None
    quantization: Annotated[
        Quantization | None,
        Traits(
            "by bitsandbytes; `4bit` is fp4, and computes in the lane's dtype",
            "none",
            on_server=OnServer.FIXED,
            box=Box.CHOICE,
        ),
    ] = None
    attention: Annotated[
        Attention | None, Traits("the attention implementation", "auto", on_server=OnServer.FIXED, box=Box.CHOICE)
    ] = None
    device: Annotated[
        str | None,
        Traits(
            "`cpu`, `mps`, `xpu`, `cuda` or `cuda:N`; `auto` spreads or offloads a model that fits no one GPU",
            "auto",
            on_server=OnServer.IGNORED,
        ),
    ] = None
    use_cache: Annotated[
        bool | None,
        Traits("`false` recomputes the whole sequence at every step", _ITS_OWN, on_server=OnServer.FIXED, box=Box.FLAG),
    ] = None

    system: Annotated[
        str | None, Traits("the system prompt; it replaces one in `messages`", "none", is_text=True, box=Box.TEXT)
    ] = None
    prompt: Annotated[str | None, Traits("one user turn", is_text=True, excludes="messages", box=Box.TEXT)] = None
    messages: Annotated[
        list[Message] | None,
        Traits(
            "a list of turns in OpenAI's form, with tool turns and `image_url` parts",
            is_text=True,
            excludes="prompt",
            box=Box.TURNS,
        ),
    ] = None
    template: Annotated[
        str | None,
        Traits("`raw`, a name such as `qwen`, or Jinja text", "the tokenizer's, else raw", is_text=True, box=Box.TEXT),
    ] = None

    tools: Annotated[
        list[Data] | None, _data("the tools that the model may call, as in a request", "tools", Box.TOOLS)
    ] = None
    tool_choice: Annotated[
        Literal["auto", "none", "required"] | Data | None,
        _data("may also name one function. Only a server can force a call", "tool_choice", Box.CHOICE, "auto"),
    ] = None
    chat_template_kwargs: Annotated[
        Data | None,
        _data("values for the chat template, such as `{enable_thinking: false}`", "chat_template_kwargs", Box.PAIRS),
    ] = None

    max_new_tokens: Annotated[
        Annotated[int, Field(ge=1, le=MAX_NEW_TOKENS), _Number] | None,
        Traits(
            "the token limit; with `force`, that text's length",
            f"{_ITS_OWN}, else 256",
            sent_as="max_tokens",
            box=Box.NUMBER,
        ),
    ] = None
    temperature: Annotated[Annotated[float, Field(ge=0), _Number] | None, _sampler("temperature", "0 is greedy", 0)] = (
        None
    )
    top_p: Annotated[Annotated[float, Field(ge=0, le=1), _Number] | None, _sampler("top_p", "1 is off", 1)] = None
    top_k: Annotated[Annotated[int, Field(ge=0), _Number] | None, _sampler("top_k", "0 is off", 50)] = None
    repetition_penalty: Annotated[
        Annotated[float, Field(gt=0), _Number] | None, _sampler("repetition_penalty", "1 is off", 1)
    ] = None
    min_p: Annotated[Annotated[float, Field(ge=0, le=1), _Number] | None, _sampler("min_p", "0 is off", 0)] = None
    presence_penalty: Annotated[_Penalty | None, _penalty("presence_penalty", "once its token is in the reply")] = None
    frequency_penalty: Annotated[
        _Penalty | None, _penalty("frequency_penalty", "each time that its token is in the reply")
    ] = None
    seed: Annotated[
        Annotated[int, Field(ge=0, lt=2**64), _Number] | None,
        Traits("as `torch.manual_seed`; a random one is recorded", "random", sent_as="seed", box=Box.NUMBER),
    ] = None
    stop: Annotated[
        list[TokenId | Annotated[str, Field(strict=True, min_length=1)]] | None,
        Traits("strings, special tokens or ids, added to the checkpoint's own", is_text=True, box=Box.LIST),
    ] = None

    batch_with: Annotated[
        list[str] | None,
        Traits(
            "other prompts in the lane's batch, under its system prompt",
            "none",
            is_text=True,
            on_server=OnServer.REFUSED,
            box=Box.LIST,
        ),
    ] = None
    padding_side: Annotated[
        Literal["left", "right"] | None,
        Traits("the side on which `batch_with` pads", "left", on_server=OnServer.IGNORED, box=Box.CHOICE),
    ] = None
    force: Annotated[
        str | list[TokenId] | None, _forced("text or ids that the model must emit, and then stop", "prefix")
    ] = None
    prefix: Annotated[str | list[TokenId] | None, _forced("like `force`, but the model goes on", "force")] = None
    streamer: Annotated[
        StreamerName | None,
        Traits(
            "how the reporter's app shows tokens", "transformers (assumed)", on_server=OnServer.IGNORED, box=Box.CHOICE
        ),
    ] = None
    mode: Annotated[
        Literal["exact", "fast"] | None,
        Traits("`fast` decodes lanes in one batch", "exact", on_server=OnServer.IGNORED, box=Box.CHOICE),
    ] = None

    endpoint: Annotated[str | None, Traits("a server's URL; makes it a server lane")] = None
    api_key_env: Annotated[str | None, Traits("the environment variable that holds the server's key")] = None
    stream: Annotated[bool | None, Traits("whether the server streams", "true", box=Box.FLAG)] = None
    extra_body: Annotated[
        Data | None, _data("overrides fields of a server request; `null` removes one", None, Box.PAIRS)
    ] = None
    timeout: Annotated[
        Annotated[float, Field(gt=0, le=MAX_SERVER_IDLE_S), _Number] | None,
        Traits(
            "seconds that a server may be silent", f"{SERVER_START_S} at first, then {SERVER_IDLE_S}", box=Box.NUMBER
        ),
    ] = None
    reference: Annotated[str | None, Traits("the lane that is known to be good. All others are compared with it")] = (
        None
    )
    trained_on: Annotated[
        str | list[Data | str] | None,
        Traits(
            "a few [training rows](fine-tunes.md), or a file of them",
            is_text=True,
            is_data=True,
            on_server=OnServer.FIXED,
            box=Box.ROWS,
        ),
    ] = None
    expect: Annotated[
        Expectation | None,
        Traits(
            "[checks on the reply](testing.md): `contains`, `excludes`, `matches`, `json`, `ends`, `calls`",
            is_text=True,
            box=Box.EXPECT,
        ),
    ] = None
    prompts: Annotated[
        str | list[PromptRow | str] | None,
        Traits(
            "for a [test](testing.md): a file, or a list of texts or of `{prompt or messages, expect}`",
            is_text=True,
            box=Box.PROMPTS,
        ),
    ] = None
    reported: Annotated[
        Reported | None,
        Traits(
            "what the reporter saw and had: `symptom`, `output`, `versions`, `gpu`; or just the symptom",
            is_text=True,
            box=Box.DATA,
        ),
    ] = None

    @property
    def adapters(self) -> list[str]:
        return [self.adapter] if isinstance(self.adapter, str) else self.adapter or []

    def scaled_by(self, factor: float) -> Data:
        """The override that makes its adapters so many times as strong."""
        return {"adapter_scale": float(f"{(self.adapter_scale or 1) * factor:.3g}")}

    @model_validator(mode="before")
    @classmethod
    def _known_names(cls, given: Any) -> Any:
        for name in given if isinstance(given, dict) else ():
            if name in _REFUSED and name not in cls.model_fields:
                raise ValueError(f"`{name}` is not accepted: {_REFUSED[name]}")
            if name not in cls.model_fields:
                raise ValueError(_unknown_setting(str(name), list(cls.model_fields)))
        return given

    @field_validator(
        "model", "revision", "adapter", "tokenizer", "device", "endpoint", "api_key_env", "reference", mode="before"
    )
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

    @field_validator("expect", mode="before")
    @classmethod
    def _known_checks(cls, expect: Any) -> Any:
        checks = list(Expectation.__annotations__)
        if expect is not None and not (isinstance(expect, dict) and expect.keys() <= {*checks}):
            raise ValueError(f"should hold some of: {', '.join(checks)}")
        return expect

    @field_validator("prompts", mode="before")
    @classmethod
    def _rows_that_can_run(cls, rows: Any) -> Any:
        # Left to pydantic, each bad row would get a complaint for every form that `prompts` may take.
        for number, row in enumerate(rows if isinstance(rows, list) else ()):
            try:
                PromptRow.model_validate(row if isinstance(row, dict | PromptRow) else {"prompt": row})
            except ValidationError as error:
                raise ValueError(f"row {number}: {first_problem(error)}") from None
        return rows

    @field_validator("tools")
    @classmethod
    def _named_tools(cls, tools: list[Data] | None) -> list[Data] | None:
        if any("name" not in each for each in functions_in(tools).values()):
            raise ValueError("should be a list of `{type: function, function: {name, parameters}}`")
        return tools

    @field_validator("chat_template_kwargs")
    @classmethod
    def _only_for_the_template(cls, values: Data | None) -> Data | None:
        if taken := _NOT_FOR_TEMPLATES.intersection(values or {}):
            raise ValueError(f"cannot set `{min(taken)}`")
        return values

    @field_validator("config")
    @classmethod
    def _only_values(cls, values: Data | None) -> Data | None:
        rest = {name: each for name, each in (values or {}).items() if not is_another_reading(name, each)}
        # These make transformers open other files, or download and run code.
        if taken := re.search(
            r"'(_\w*|auto_map|model_type|architectures|quantization_config|\w*_implementation)':", str(rest)
        ):
            raise ValueError(f"cannot set `{taken[1]}`")
        if rule := next((name for name, value in (values or {}).items() if name in RULES_OFF and value), None):
            raise ValueError(f"can only turn `{rule}` off: give it 0 or null")
        ends = (values or {}).get("eos_token_id")
        if not all(type(each) is int and each >= 0 for each in (ends if isinstance(ends, list) else [ends or 0])):
            raise ValueError("should give `eos_token_id` a token id, or a list of them")
        return values

    @property
    def config_values(self) -> Data:
        """The part of `config` that changes the model."""
        return {name: value for name, value in (self.config or {}).items() if name not in (*RULES_OFF, "eos_token_id")}

    @property
    def processor_options(self) -> Data:
        options = (self.extra_body or {}).get(PROCESSOR_OPTIONS)
        return options if isinstance(options, dict) else {}

    @property
    def rules_off(self) -> Data:
        """The rules that `config` turns off, as arguments of `generate`."""
        return {name: off for name, off in RULES_OFF.items() if name in (self.config or {})}

    @field_validator("extra_body")
    @classmethod
    def _within_the_limits(cls, body: Data | None) -> Data | None:
        for name, most in {"n": 1, "best_of": 1, **dict.fromkeys(_NAMES_OF_THE_LIMIT, MAX_NEW_TOKENS)}.items():
            if (value := (body or {}).get(name)) is not None and not (isinstance(value, int) and 0 < value <= most):
                raise ValueError(f"sets `{name}` to {str(value)[:20]}, and the limit is {most:,}")
        return body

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
    def _not_both(self) -> Self:
        for name, other in _MUTUALLY_EXCLUSIVE.items():
            if getattr(self, name) is not None and getattr(self, other) is not None:
                raise ValueError(f"give `{name}` or `{other}`, not both")
        return self

    @model_serializer(mode="wrap")
    def _only_what_was_given(self, serialize: SerializerFunctionWrapHandler) -> dict[str, Any]:
        # In a lane, null and absent differ: null restores the default, absent inherits.
        return {name: value for name, value in serialize(self).items() if name in self.model_fields_set}


TRAITS = {
    name: next(each for each in field.metadata if isinstance(each, Traits))
    for name, field in Settings.model_fields.items()
}
SAMPLER = tuple(name for name, traits in TRAITS.items() if traits.is_sampler)
TEXTS = tuple(name for name, traits in TRAITS.items() if traits.is_text)
_MUTUALLY_EXCLUSIVE = {name: traits.excludes for name, traits in TRAITS.items() if traits.excludes}


def overridden(settings: dict[str, Any], overrides: dict[str, Any]) -> dict[str, Any]:
    """`settings` with `overrides` laid over them, and what those exclude turned off."""
    dropped = {other: None for name, other in _MUTUALLY_EXCLUSIVE.items() if overrides.get(name) is not None}
    return settings | dropped | overrides


def _unknown_setting(name: str, known: list[str]) -> str:
    alike = difflib.get_close_matches(name.lower(), known, n=1)
    meant = _OTHER_TOOLS_NAMES.get(name) or next(iter(alike), None)
    if meant:
        return f"`{name}` is not a setting. Did you mean `{meant}`?"
    return f"`{name}` is not a setting. The settings are: {', '.join(known)}"


def first_problem(error: ValidationError) -> str:
    first = error.errors()[0]
    place, words = ".".join(map(str, first["loc"][:2])), first["msg"].removeprefix("Value error, ")
    return f"`{place}`: {words[0].lower()}{words[1:]}" if place else words


def servers_of(lanes: Iterable[Settings]) -> list[str]:
    """The scheme, host and port of each server that the lanes would contact."""
    return sorted({parse_endpoint(lane.endpoint).origin for lane in lanes if lane.endpoint})


def choices_of(name: str) -> list[str]:
    """The values that a setting is limited to, without the one that only names its default."""
    forms = (form for form in get_args(Settings.model_fields[name].annotation) if get_origin(form) is Literal)
    return [choice for form in forms for choice in get_args(form) if choice != TRAITS[name].default]


# They say how a lane's adapters are loaded.
ADAPTER_LOADING = ("adapter_scale", "adapter_keys", "adapter_config")

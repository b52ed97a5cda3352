"""Named values as a lane's settings, whether a command, a Modelfile, a call or a request gives them."""

import json
import re
from contextlib import suppress
from typing import Any

from workbench.inputs.issues.draft import NO_VALUE, LaneDraft
from workbench.inputs.issues.python_values import Symbol
from workbench.inputs.issues.turns import is_plain
from workbench.schema.settings import TRAITS

_SAMPLING = {
    "max_new_tokens": "max_tokens max_completion_tokens n_predict num_predict max_gen_toks",
    "temperature": "temp",
    "repetition_penalty": "repeat_penalty",
    **dict.fromkeys(("top_p", "top_k", "min_p", "presence_penalty", "frequency_penalty", "seed"), ""),
}
_OTHERS = {
    "model": "model_path model_name model_id_or_path pretrained hf_repo repo_id path_or_hf_repo",
    "revision": "model_revision",
    "adapter": "adapters adapter_path peft",
    "tokenizer": "tokenizer_path",
    "dtype": "torch_dtype",
    "attention": "attn_impl attn_implementation",
    "system": "system_prompt system_instruction",
    "stop": "stop_words stop_token_ids until reverse_prompt extra_eos_token",
    "chat_template_kwargs": "default_chat_template_kwargs chat_template_args chat_template_config",
    **dict.fromkeys(("prompt", "prefix", "merge_adapter", "tools", "tool_choice"), ""),
}
SAMPLING = {name: setting for setting, names in _SAMPLING.items() for name in (setting, *names.split())}
# People also state these by themselves, outside any call.
LOOSE = {*SAMPLING, "do_sample"}
SPELLINGS = SAMPLING | {name: setting for setting, names in _OTHERS.items() for name in (setting, *names.split())}
SPELLINGS |= {"hf_overrides": "config", "json_model_override_args": "config", "predict": "max_new_tokens"}

# Flags that often cause faults: their names, and what goes wrong.
RISKS = {
    "dtype": (r"(?:torch_)?dtype", "float16 can overflow in a model that was trained in bfloat16"),
    "cache": (r".*(?:kv_cache_(?:d?type)|cache_type_[kv]|kv_bits)", "a quantized KV cache loses precision"),
    "context": (
        r".*(?:max_model_len|context_length|ctx_size|n_ctx|num_ctx|max_seq_length|max_kv_size)",
        "a longer conversation is cut or refused, and some servers cut it silently",
    ),
    "rope": (
        r"rope_\w+|yarn_\w+|hf_overrides|json_model_override_args|override_kv",
        "it overrides the model's RoPE or other config",
    ),
    "template": (
        r"(?:chat_)?template(?:_file)?|chat_format|(?:no_)?jinja",
        "the prompt's format may differ from the one that the model was trained on",
    ),
    "parser": (r"(?:tool_call_|reasoning_)?parser|reasoning_format", "a parser fits one family of models"),
    "quantization": (r"quantization|quant_(?:bits|method)", "the method and its kernel must fit the checkpoint"),
    "kernel": (
        r"speculative_\w+|model_draft|draft_model|.*attention_backend|(?:ollama_)?flash_att\w+|split_mode",
        "it swaps in other kernels or another decoding path",
    ),
    "end": (r"ignore_eos", "the reply cannot end by itself"),
}
_HARMLESS = ("auto", "bfloat16", "bf16", "float32", "f16", "none", "off", "false", "0")
_DTYPES = {"float": "float32", "half": "float16", "None": None}


def plain_name(flag: str) -> str:
    return flag.lstrip("-").replace("-", "_")


def is_on(value: Any) -> bool:
    return str(value).lower() not in ("false", "no", "off", "0", "none")


def dtype_of(value: Any) -> Any:
    name = value.name if isinstance(value, Symbol) and value.name.startswith("torch.") else value
    return _DTYPES.get(name := name.removeprefix("torch."), name) if isinstance(name, str) else value


def point_out(setup: LaneDraft, flag: str, name: str, value: Any) -> None:
    kind = next((kind for kind, (names, _) in RISKS.items() if re.fullmatch(names, name[:80].lower())), None)
    shown = dtype_of(value) if kind == "dtype" else value
    if kind and str(shown).lower() not in _HARMLESS:
        setup.risks[f"{flag} {shown}" if is_plain(shown) and shown is not True else flag] = kind


def set_flags(setup: LaneDraft, given: dict[str, Any], own: dict[str, str] | None = None) -> None:
    """Each is used or listed. `own` holds a tool's own names."""
    for flag, value in given.items():
        name = (own or {}).get(plain_name(flag), plain_name(flag))
        point_out(setup, flag, name, value)
        if isinstance(value, str) and re.fullmatch(r"\$\{?\w[^\s]*|<[\w -]+>|\.{3}", value) and name != "stop":
            setup.ignore([flag], NO_VALUE)
        elif name in SPELLINGS:
            _set(setup, SPELLINGS[name], value)
        elif name == "raw":
            setup.settings["template"] = "raw" if is_on(value) else None
        elif name not in ("do_sample", "load_in_4bit", "load_in_8bit"):
            setup.ignore([flag])
        elif name != "do_sample" and is_on(value):
            setup.settings["quantization"] = name.removeprefix("load_in_")
    if not is_on(given.get("do_sample", True)):
        setup.settings["temperature"] = 0


def _set(setup: LaneDraft, setting: str, value: Any) -> None:
    if isinstance(value, str) and TRAITS[setting].is_data:
        with suppress(ValueError, RecursionError):
            value = json.loads(value)
    if setting == "stop":
        value = [*setup.settings.get("stop", []), *(value if isinstance(value, list) else [value])]
    # Tools take -1 for "off", "no limit" and "any".
    elif value in (-1, "-1") and setting in ("top_k", "max_new_tokens", "seed"):
        value = 0 if setting == "top_k" else None
    setup.settings[setting] = dtype_of(value) if setting == "dtype" else value

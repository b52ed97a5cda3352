"""OpenCompass model configs, and its command line's `--hf-path`."""

import re
from collections.abc import Iterator
from typing import Any

from workbench.inputs.issues.addresses import endpoint_of
from workbench.inputs.issues.commands import commands_in
from workbench.inputs.issues.draft import LOCAL, MOST_KEPT, LaneDraft, ParseState
from workbench.inputs.issues.flags import plain_name
from workbench.inputs.issues.loose_json import LooseJson
from workbench.inputs.issues.paste import Paste
from workbench.inputs.issues.python_script import Script
from workbench.inputs.issues.python_values import Symbol
from workbench.inputs.issues.transformers_arguments import NO_STREAMER, as_dict, set_generating, set_loading

_OF_A_MODEL = {"max_out_len", "run_cfg", "batch_size", "model_kwargs", "peft_path"}
_RAW = {"HuggingFaceBaseModel", "HuggingFaceCausalLM", "HuggingFace", "VLLM", "TurboMindModel"}
_UNBATCHED = {"HuggingFaceCausalLM", "HuggingFace"}
_STOCK = {"HuggingFacewithChatTemplate", "HuggingFaceBaseModel", *_UNBATCHED}
_SETTINGS = {"path": "model", "tokenizer_path": "tokenizer", "peft_path": "adapter", "max_out_len": "max_new_tokens"}
_LAST_IN_FLOAT16 = (0, 5, 3)


def read_opencompass(paste: Paste, draft: ParseState) -> None:
    configs = [(at, each) for script in paste.scripts for at, each in _configs(script) if _is_a_model(each)][:MOST_KEPT]
    if configs:
        paste.take_python()
    draft.setups += [_setup(at, "OpenCompass config", dict(config), draft) for at, config in configs]
    for command in commands_in(paste.rest(), r"opencompass|run\.py", paste):
        if (given := {plain_name(flag): words for flag, words in command.flags.items()}).get("hf_path"):
            draft.setups.append(_setup(command.at, "OpenCompass command", _from_options(given, paste), draft))
            paste.take(command.at, command.end)


def _configs(script: Script) -> Iterator[tuple[int, dict[str, Any]]]:
    """A model's class may also be called directly, with a config's keys."""
    yield from script.dicts
    yield from ((call.at, {"type": call.verb} | call.keywords) for call in script.calls if call.verb in _STOCK)


def _is_a_model(config: dict[str, Any]) -> bool:
    named = "HuggingFace" in _class(config)
    is_a_dataset = config.keys() & {"reader_cfg", "infer_cfg"}
    return "path" in config and not is_a_dataset and bool(named or ("type" in config and config.keys() & _OF_A_MODEL))


def _class(config: dict[str, Any]) -> str:
    kind = config.get("type")
    return (kind.name if isinstance(kind, Symbol) else kind if isinstance(kind, str) else "").rpartition(".")[2]


def _from_options(given: dict[str, list[str]], paste: Paste) -> dict[str, Any]:
    def value(word: str) -> Any:
        read = LooseJson(word, 0, paste.effort).value() if re.fullmatch(r"[\w.+-]+", word) else word
        return read if isinstance(read, int | float) else word

    base = given.pop("hf_type", None) == ["base"]
    config: dict[str, Any] = {"type": "HuggingFaceBaseModel" if base else "HuggingFacewithChatTemplate"}
    config |= {"path": given.pop("hf_path")[0], "max_out_len": 256, "batch_size": 8}
    for name, words in given.items():
        if name.endswith("_kwargs"):
            config[name] = {key: value(word) for key, _, word in (each.partition("=") for each in words)}
        else:
            config[name] = words if name == "stop_words" or not words else value(words[0])
    return config


def _setup(at: int, source: str, config: dict[str, Any], draft: ParseState) -> LaneDraft:
    kind, name = _class(config), config.pop("abbr", None)
    setup = LaneDraft(at, source, name if isinstance(name, str) else "opencompass")
    setup.settings |= {setting: config.pop(key) for key, setting in _SETTINGS.items() if key in config}
    config.pop("type", None)
    if setup.settings.get("tokenizer") == setup.settings.get("model"):
        setup.settings.pop("tokenizer", None)
    if isinstance(stops := config.pop("stop_words", None), list) and stops:
        setup.settings["stop"] = list(stops)
    if kind.startswith("OpenAI"):
        base = config.pop("openai_api_base", None)
        setup.is_request = True
        setup.settings["endpoint"] = endpoint_of(base) if isinstance(base, str) else None
        setup.settings["temperature"] = config.pop("temperature", None)
    else:
        _local(setup, kind, config, draft)
    setup.ignore(config)
    return setup


def _local(setup: LaneDraft, kind: str, config: dict[str, Any], draft: ParseState) -> None:
    stock, setup.engine = kind.startswith("HuggingFace"), LOCAL
    set_loading(setup, as_dict(config.pop("model_kwargs", None)))
    generating = as_dict(config.pop("generation_kwargs", None)) | as_dict(config.pop("gen_config", None))
    # The harness turns sampling off in the model, and lays `max_out_len` over the arguments.
    if stock and "do_sample" not in generating and generating.pop("temperature", None):
        setup.ignore(["temperature"], "without `do_sample=True` OpenCompass stays greedy")
    if "max_new_tokens" in setup.settings:
        generating.pop("max_new_tokens", None)
    set_generating(setup, generating)
    setup.assume("OpenCompass is greedy unless `generation_kwargs` says otherwise", temperature=0)
    if not stock:
        setup.engine = "vLLM" if kind.startswith("VLLM") else kind or "another engine"
    elif (draft.release("opencompass") or (0,)) > _LAST_IN_FLOAT16 and kind not in _UNBATCHED:
        setup.assume("after 0.5.3, OpenCompass takes the checkpoint's dtype", dtype="auto")
    else:
        setup.assume("through 0.5.3, OpenCompass loads in float16 whatever the checkpoint's dtype", dtype="float16")
    if kind in _RAW:
        setup.assume(f"{kind} applies no chat template", template="raw")
    if setup.settings.get("adapter"):
        setup.assume("OpenCompass leaves the adapter unmerged", merge_adapter=False)
    setup.settings["padding_side"] = as_dict(config.pop("tokenizer_kwargs", None)).get("padding_side")
    setup.assume("OpenCompass pads on the left", padding_side="left")
    setup.assume(NO_STREAMER, streamer="incremental")
    size, padded = config.pop("batch_size", 1), config.pop("batch_padding", kind not in _UNBATCHED)
    if stock and padded is True and isinstance(size, int):
        setup.batch_size = size
    elif size != 1:
        setup.ignore(["batch_size"], "this model class does not pad prompts into one batch")

"""OpenCompass model configs, and its command line's `--hf-path`, with the defaults that it does not show."""

from typing import Any

from workbench.inputs.issues.commands import commands_in
from workbench.inputs.issues.draft import LOCAL, MOST_KEPT, NO_STREAMER, LaneDraft, ParseState
from workbench.inputs.issues.flags import flat, is_on, plain_name, set_flags
from workbench.inputs.issues.paste import Paste
from workbench.inputs.issues.requests import endpoint_of

_UNBATCHED = ("HuggingFaceCausalLM", "HuggingFace")
_RAW = ("HuggingFaceBaseModel", "VLLM", "TurboMindModel", *_UNBATCHED)
_LAST_IN_FLOAT16 = (0, 5, 3)


def read_opencompass(paste: Paste, draft: ParseState) -> None:
    dicts = (each for each in paste.script.dicts if {"type", "path"} <= each[1].keys())
    configs = [(at, each) for at, each in dicts if not each.keys() & {"reader_cfg", "infer_cfg"}]
    built = (each for each in paste.script.calls if each.verb.startswith("HuggingFace") and "path" in each.keywords)
    configs += [(each.at, each.keywords | {"type": each.verb}) for each in built]
    for at, config in configs[:MOST_KEPT]:
        if "HuggingFace" in str(config["type"]) or config.keys() & {"max_out_len", "run_cfg", "batch_size"}:
            draft.setups.append(_setup(at, "OpenCompass config", config, draft))
            paste.take_python()
    for command in commands_in(paste.rest(), r"opencompass|run\.py", paste, draft):
        if "hf_path" in (given := {plain_name(flag): value for flag, value in command.given.items()}):
            kind = "HuggingFaceBaseModel" if given.pop("hf_type", None) == "base" else "HuggingFacewithChatTemplate"
            config = {"type": kind, "max_out_len": 256, "batch_size": 8} | given
            draft.setups.append(_setup(command.at, "OpenCompass command", config, draft))
            paste.take(command.at, command.end)


def _setup(at: int, source: str, config: dict[str, Any], draft: ParseState) -> LaneDraft:
    given = flat(config)
    kind, name = str(getattr(given["type"], "name", given["type"])).rpartition(".")[2], given.pop("abbr", None)
    setup = LaneDraft(at, source, name if isinstance(name, str) else "opencompass")
    setup.is_request = kind.startswith("OpenAI")
    stock, size = kind.startswith("HuggingFace"), str(given.get("batch_size"))
    # The harness turns sampling off in the model, and lays `max_out_len` over the arguments.
    if stock and "do_sample" not in given:
        given["do_sample"], setup.assumed["temperature"] = False, "OpenCompass is greedy without `do_sample=True`"
    if stock and is_on(given.pop("batch_padding", kind not in _UNBATCHED)) and size.isdecimal() and len(size) < 5:
        setup.batch_size = int(given.pop("batch_size"))
    if given.get("tokenizer_path") == given.get("path"):
        given.pop("tokenizer_path", None)
    set_flags(setup, given, {"path": "model", "hf_path": "model", "type": "", "openai_api_base": ""})
    if setup.is_request:
        base = given.get("openai_api_base")
        setup.settings["endpoint"] = endpoint_of(base) if isinstance(base, str) else None
        return setup
    setup.engine = LOCAL if stock else "vLLM" if kind.startswith("VLLM") else kind or "another engine"
    if stock and (draft.release("opencompass") or (0,)) > _LAST_IN_FLOAT16 and kind not in _UNBATCHED:
        setup.assume("after 0.5.3, OpenCompass takes the checkpoint's dtype", dtype="auto")
    elif stock:
        setup.assume("through 0.5.3, OpenCompass loads in float16 whatever the checkpoint's dtype", dtype="float16")
    setup.assume(f"{kind} applies no chat template", template="raw" if kind in _RAW else None)
    unmerged = False if setup.settings.get("adapter") else None
    setup.assume("OpenCompass's default", temperature=0, padding_side="left", merge_adapter=unmerged)
    setup.assume(NO_STREAMER, streamer="incremental")
    return setup

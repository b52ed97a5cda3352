"""LLaMA-Factory's settings, as YAML, on its command line or in a dict, with the defaults that it does not show."""

from typing import Any

from workbench.chat.named_templates import NAMES, OLDEST_READ, Release, named_template
from workbench.inputs.issues.commands import commands_in
from workbench.inputs.issues.draft import LOCAL, MOST_KEPT, LaneDraft, ParseState
from workbench.inputs.issues.flags import is_on, plain_name
from workbench.inputs.issues.flat_yaml import blocks_in
from workbench.inputs.issues.paste import Paste
from workbench.schema.reported import lacks_bfloat16

_MODEL, _ADAPTER = "model_name_or_path", "adapter_name_or_path"
_DEFAULTS = {"temperature": 0.95, "top_p": 0.7, "top_k": 50, "repetition_penalty": 1.0, "max_new_tokens": 1024}
_SETTINGS = {
    _MODEL: "model",
    "model_revision": "revision",
    "default_system": "system",
    "infer_dtype": "dtype",
    "use_cache": "use_cache",
    "use_kv_cache": "use_cache",
    **{name: name for name in _DEFAULTS},
}
_OWN = {_MODEL, _ADAPTER, "finetuning_type", "infer_backend", "infer_dtype", "default_system", "quantization_bit"}
_KNOWN = {*_OWN, *_SETTINGS, "template", "do_sample"} | {
    "stage",
    "dataset",
    "fp16",
    "bf16",
    "seed",
    "deepspeed",
    "packing",
}
_ATTENTION = {"fa2": "flash_attention_2", "fa3": "flash_attention_3", "disabled": "eager", "off": "eager"}
_COMMAND = r"(?:llamafactory-cli|lmf) \w++(?: \S{1,200}?\.ya?ml(?= ))??|(?:\w+_demo|src/api|train_bash|src/train)\.py"
_NOTHING = ("", "null", "none", "~")

Config = tuple[int, str, dict[str, Any]]


def read_llama_factory(paste: Paste, draft: ParseState) -> None:
    configs = _configs(paste, draft)
    chats = [each for each in configs if not _trains(each[2])]
    for at, source, config in configs if chats else []:
        if "export_dir" in config:
            draft.ignored.append(f"The {source} at line {paste.line_at(at)}: it exports, and another chats.")
        elif _trains(config):
            draft.against_training += _against_training(
                config, chats[-1][2], f"the training config at line {paste.line_at(at)}"
            )
    draft.setups += [_setup(*config, draft) for config in chats or configs[-1:]]


def _configs(paste: Paste, draft: ParseState) -> list[Config]:
    in_python = [(at, each) for at, each in paste.scripts[0].dicts if _MODEL in each and "template" in each]
    if in_python:
        paste.take_python()
    configs: list[Config] = [(at, "LLaMA-Factory dict", each) for at, each in in_python[:MOST_KEPT]]
    text, before = paste.rest(), dict[str, Any]()
    for block in blocks_in(text, _KNOWN):
        changes = before and block.values.keys() <= _KNOWN
        if len(configs) < MOST_KEPT and (block.values.keys() & _OWN or changes):
            if before and _MODEL not in block.values:
                line = paste.line_at(block.start)
                draft.assumed.append(
                    f"The settings at line {line} name no model, so they are added to the earlier ones."
                )
            before = block.values if _MODEL in block.values else before | block.values
            configs.append((block.start, "LLaMA-Factory YAML", before))
            if names := ", ".join(dict.fromkeys(block.commented_out)):
                draft.ignored.append(f"Lines that are commented out: {names}.")
            paste.take(block.start, block.end)
    for command in commands_in(text, _COMMAND, paste):
        given = {plain_name(flag): (values or ["true"])[0] for flag, values in command.flags.items()}
        pairs = (word.partition("=") for word in command.positional)
        given |= {name: value for name, _, value in pairs if name in _KNOWN and value}
        if _MODEL in given:
            configs.append((command.at, "LLaMA-Factory command", given))
        elif given and configs:
            configs[-1] = (*configs[-1][:2], configs[-1][2] | given)
        if given:
            paste.take(command.at, command.end)
    return configs


def _trains(config: dict[str, Any]) -> bool:
    return str(config.get("do_train")).lower() == "true" or "export_dir" in config or "learning_rate" in config


def _against_training(trained: dict[str, Any], asked: dict[str, Any], source: str) -> list[str]:
    compared = {"template": "template", "default_system": "system prompt", _MODEL: "base model"}
    # A model that was merged or fully trained is rightly not the base.
    compared = compared if _ADAPTER in asked else {name: words for name, words in compared.items() if name != _MODEL}
    values = {name: [str(each.get(name) or "not set").rstrip("/") for each in (trained, asked)] for name in compared}
    differing = [
        f'The {compared[name]} is "{one}" in {source}, and "{other}" for inference. '
        "A fine-tune needs the one that it was trained with."
        for name, (one, other) in values.items()
        if one != other
    ]
    return differing or [f"Inference has the same {', '.join(compared.values())} as {source}."]


def _setup(at: int, source: str, config: dict[str, Any], draft: ParseState) -> LaneDraft:
    given = {name: value for name, value in config.items() if str(value).lower() not in _NOTHING}
    setup = LaneDraft(at, source, "llama-factory", engine=LOCAL)
    settings = setup.settings
    settings |= {setting: given.pop(name) for name, setting in _SETTINGS.items() if name in given}
    if not is_on(given.pop("do_sample", True)):
        settings["temperature"] = 0
    setup.assume("LLaMA-Factory's default", **_DEFAULTS)
    _template(setup, str(given.pop("template", "")), draft)
    _weights(setup, given, _trains(config), draft.reported.get("gpu", ""))
    if (backend := str(given.pop("infer_backend", "huggingface"))) == "huggingface":
        setup.assume("LLaMA-Factory's chat shows text through TextIteratorStreamer", streamer="transformers")
    else:
        setup.assume(f"{backend} shows each character once it is whole", streamer="incremental")
        setup.engine = {"vllm": "vLLM", "sglang": "SGLang"}.get(backend, backend)
    if (release := draft.release("llamafactory")) and release <= (0, 9, 2):
        draft.ignored.append("This LLaMA-Factory release hides NaN logits from its sampler. A lane shows them.")
    if is_on(given.pop("trust_remote_code", False)):
        setup.ignore(["trust_remote_code"], "only whoever starts the workbench can allow that")
    setup.ignore(given)
    return setup


def _template(setup: LaneDraft, name: str, draft: ParseState) -> None:
    release: Release | None = draft.release("llamafactory")
    if not name and release and release < (0, 9, 2):
        name, setup.assumed["template"] = "empty", "before 0.9.2, LLaMA-Factory takes it where none is named"
    if name not in NAMES:
        why = f"The template {name} is not one of {', '.join(NAMES)}" if name else "No template is named"
        draft.assumed.append(f"{why}, so the tokenizer's own is used.")
        return
    pinned = f"{name}@{'.'.join(map(str, release))}" if release else name
    setup.settings["template"] = name if named_template(pinned) == named_template(name) else pinned
    if not release:
        draft.assumed.append(
            f"The report gives no LLaMA-Factory version, so {name} has its newest form. For an older one write "
            f"{name}@0.9.1, say."
        )
    elif release < OLDEST_READ:
        draft.assumed.append(f"The template {name} has its form of 0.8.0, the oldest that is known here.")


def _weights(setup: LaneDraft, given: dict[str, Any], trains: bool, gpu: str) -> None:
    settings, tuning = setup.settings, str(given.pop("finetuning_type", "lora"))
    if isinstance(names := given.pop(_ADAPTER, None), str):
        folder = given.pop("adapter_folder", None)
        adapters = [name.strip(" '\"") for name in names.strip("[]").split(",") if name.strip()]
        adapters = [f"{name.rstrip('/')}/{folder}" if folder else name for name in adapters[:MOST_KEPT]]
        settings["adapter"] = adapters[0] if len(adapters) == 1 else adapters or None
    elif trains and "output_dir" in given:
        made = "adapter" if tuning == "lora" else "model"
        settings[made], setup.assumed[made] = given.pop("output_dir"), "the config trains, and saves it there"
    if str(given.get("quantization_method", "bnb")) in ("bnb", "bitsandbytes"):
        given.pop("quantization_method", None)
        if str(given.get("quantization_bit")) in ("4", "8"):
            four = "4bit" if given.pop("quantization_type", None) == "fp4" else "nf4"
            settings["quantization"] = four if str(given.pop("quantization_bit")) == "4" else "8bit"
    if settings.get("adapter"):
        merged = "quantization" not in settings
        setup.assume("LLaMA-Factory merges adapters unless the model is quantized", merge_adapter=merged)
    if (attention := str(given.pop("flash_attn", "auto"))) != "auto":
        settings["attention"] = _ATTENTION.get(attention, attention)
    if settings.get("dtype") in (None, "auto"):
        settings.pop("dtype", None)
        if lacks_bfloat16(gpu):
            setup.assume("LLaMA-Factory falls back to it on a GPU without bfloat16, as the reporter's", dtype="float16")
        setup.assume("LLaMA-Factory keeps a checkpoint's bfloat16, and on a GPU loads others in float16", dtype="auto")

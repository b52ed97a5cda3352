"""Scripts that load a model with one of the `LOADERS` and run it, as far as their literals go."""

import re
from copy import copy
from dataclasses import replace
from typing import Any

from workbench.chat.named_templates import NAMES
from workbench.inputs.issues.clients import is_a_client, request_of
from workbench.inputs.issues.draft import LOCAL, MOST_KEPT, NO_STREAMER, LaneDraft, ParseState, Request
from workbench.inputs.issues.flags import LOOSE, dtype_of, flat, set_flags
from workbench.inputs.issues.judgements import Said, said_before
from workbench.inputs.issues.paste import Paste
from workbench.inputs.issues.python_prompts import set_asked
from workbench.inputs.issues.python_script import Script
from workbench.inputs.issues.python_values import Call, Symbol
from workbench.inputs.issues.tools import LOADERS, Tool

_IMPORT = re.compile(r"from (\w++)[\w.]*+ import \(?([\w, ]{1,400})")
_RUNS = re.compile(r"(?:stream_|fast_)?(?:generate|chat)|chat_stream|create_(?:chat_)?completion")
_CASTS = {"half": "float16", "bfloat16": "bfloat16", "float": "float32"}
_ONLY_IN_TRANSFORMERS = {"**", "input_ids", "max_new_tokens", "max_length", "do_sample", "generation_config"}
_ASKED = ("**", "input_ids", "inputs", "text_inputs", "prompts", "prompt", "messages", "query")
# The readers below use these, or they change nothing in the tokens.
_PLUMBING = dict.fromkeys((*_ASKED, "attention_mask", "pad_token_id", "streamer", "tokenizer", "lora_request"), "")
_NEVER_RUN = "the script loads it and generates nothing, so the broken model may be one that was made from it"
# Any other call that is made on a model, or is given one, may change it.
_LEAVES_THE_MODEL = re.compile(
    r"print\w*|type|len|next|isinstance|eval|to|cuda|cpu|npu|xpu|(?:named_)?(?:parameters|modules)|state_dict|device"
    r"|get_\w+(?<!peft_model)|save\w*|push\w*|\w*Trainer|\w*Streamer|for_inference|from_engine_args|decode|append"
    r"|info|debug|to_dict|requires_grad_|load_lora|apply_chat_template|encode|(?:dis|en)able_adapter|tokenizer"
)
_CHANGES_THE_RUN = re.compile(r"train|autocast|add_(?:special_)?tokens|set_default_dtype")
_OF_LOADING = ("cache_dir", "token", "trust_remote_code", "local_files_only")
_ASSIGNED = re.compile(
    r"(?:self\.)?\w+\.(?:model\.|tokenizer\.)?(?:(?P<setting>padding_side|generation_config)|generation_config\.(\w+))"
)


def read_scripts(paste: Paste, draft: ParseState) -> None:
    packages = {name: each[1] for each in _IMPORT.finditer(paste.text) for name in re.findall(r"\w+", each[2])}
    packages |= {"load": "mlx_lm"} if re.search(r"from mlx_lm\S* import \*", paste.text) else {}
    script, before = paste.script, (len(draft.setups), len(draft.requests))
    reading = _Reading(script, packages, paste, draft)
    unread = [each for each in script.calls if not (request_of(each, packages, script, draft) or reading.follow(each))]
    if reading.last and not reading.last_run:
        reading.last.assumed["model"] = _NEVER_RUN
        reading.run(reading.last, None)
    elif reading.last and reading.last_run and reading.last.at > reading.last_run.at:
        # "Loaded like this, it breaks" shows only the line that changes.
        if said_before(paste, reading.last.at) is Said.FAILS:
            reading.run(reading.last, replace(reading.last_run, at=reading.last.at))
        else:
            draft.ignored.append(f"{paste.where('model', reading.last.at)}: it is loaded, and no call runs it.")
    is_asked = len(draft.requests) > before[1]
    for call in (each for each in unread[: 16 * MOST_KEPT] if not (is_asked and is_a_client(each))):
        if (names := [each for each in flat(call.keywords) if each in LOOSE]) or _RUNS.fullmatch(call.verb):
            whose = f" with {', '.join(names)}" if names else ""
            draft.ignored.append(f"The call `{call.name}`{whose}, at line {paste.line_at(call.at)}: it is not read.")
    if (len(draft.setups), len(draft.requests)) == before:
        # A prompt of many lines holds labels and chat markers, as a reply does.
        prompts = {at for at, name, each in paste.script.assignments if "prompt" in name.lower() and "\n" in str(each)}
        for statement in (each for each in paste.script.statements if each.start in prompts):
            paste.take(statement.start, statement.end)
            if re.search(r"\{\w*\}", paste.text[statement.start : statement.end]):
                draft.ignored.append(f"{paste.where('prompt', statement.start)}: it has blanks that nothing fills.")
        return
    last = max((each.at for each in draft.requests[before[1] :]), default=len(paste.text))
    # Arguments that are shown again after the last request, without the call.
    if later := [each for each in script.assignments if each[0] > last and each[1] in {*LOOSE, "messages", "prompt"}]:
        body = {name: each for _, name, each in later}
        draft.requests.append(Request(later[0][0], "part of a call", body, whole=False))
        script.read.update(body)
    paste.take_python()
    left = {name: each for _, name, each in script.assignments if name not in script.read}
    left = {name: each for name, each in left.items() if not _ASSIGNED.fullmatch(name)}
    unused = [name for name in left if re.match(r"messages$|(?:model|tok)\w*\.", name)]
    unused += [name for name, each in left.items() if name.startswith("prompt") and isinstance(each, str | list)]
    if unused := unused + [name for name, each in left.items() if isinstance(each, dict) and each.keys() & LOOSE]:
        draft.ignored.append(f"{', '.join(unused)}: the script sets it, and no lane does.")
    if undecided := ", ".join(sorted(script.undecided - {"device"})):
        draft.assumed.append(
            f"The script sets {undecided} under a condition that is not known. Its first branch is taken."
        )


def _is_a_forward_pass(call: Call) -> bool:
    """A pipeline is called to generate. A model that came from `from_pretrained` only gives logits."""
    made = call.on
    while isinstance(made, Call) and not made.verb.endswith("pretrained"):
        made = made.on
    return isinstance(made, Call)


class _Reading:
    """Goes through the calls in order, and keeps what each model has become."""

    def __init__(self, script: Script, packages: dict[str, str], paste: Paste, draft: ParseState) -> None:
        self._script, self._packages, self._effort, self._draft = script, packages, paste.effort, draft
        self._models: dict[Call, LaneDraft] = {}
        self._shared: dict[str, Any] = {}
        # By name, and the calls so far that no lane makes.
        self._adapters: dict[str, Any] = {}
        self._unmade: list[str] = []
        self.last: LaneDraft | None = None
        self.last_run: Call | None = None

    def follow(self, call: Call) -> bool:
        """Whether the call is understood."""
        name = call.full_name(self._packages)
        own, given = self._model(call.on), self._model(call.argument(0))
        if threaded := self._model(call.keywords.get("target")):
            self.run(threaded, replace(call, args=[], keywords={"generation_kwargs": call.keywords.get("kwargs")}))
        elif tool := next((each for each in LOADERS if re.fullmatch(each.command, name)), None):
            self._load(call, tool, name)
        elif re.search(r"(?:Tokenizer|Processor)\w*\.from_pretrained$", name):
            options = {f"the tokenizer's {key}": each for key, each in call.keywords.items() if key not in _OF_LOADING}
            side = options.pop("the tokenizer's padding_side", None)
            self._shared |= options | {"tokenizer": call.argument(0), "padding_side": side}
        elif call.verb == "get_chat_template" and (template := call.argument(1, "chat_template")):
            self._shared["template" if template in NAMES else "Unsloth's chat_template"] = template
        elif call.verb in ("set_seed", "manual_seed"):
            self._shared["seed"] = call.argument(0, "seed")
        elif own and call.name.endswith("completions.create"):
            self.run(own, call)
        elif _RUNS.fullmatch(call.verb) or (own and "." not in call.name and not _is_a_forward_pass(call)):
            # A model with no known source is the last one loaded, unless the call is another library's.
            is_foreign = self.last and self.last.engine == "vLLM" and call.keywords.keys() & _ONLY_IN_TRANSFORMERS
            is_last = isinstance(call.on, Symbol) and "." in call.name and not is_foreign
            if not (model := own or given or (self.last if is_last else None)):
                return False
            self.run(model, call)
        elif own:
            self._change(own, call)
        elif given and call.verb in ("get_peft_model", "for_inference", "compile", "from_engine_args"):
            self._models[call] = given
            self._unmade += [call.name] * (call.verb == "get_peft_model")
        elif _CHANGES_THE_RUN.fullmatch(call.verb) or (
            any(map(self._model, (*call.args[:1], call.keywords.get("model"))))
            and not _LEAVES_THE_MODEL.fullmatch(call.verb)
        ):
            self._unmade.append(call.name)
        return call in self._models or bool(threaded or _RUNS.fullmatch(call.verb) or own)

    def _model(self, value: Any) -> LaneDraft | None:
        return self._models.get(value) if isinstance(value, Call) else None

    def _load(self, call: Call, tool: Tool, name: str) -> None:
        given = dict(zip(tool.positional, call.args, strict=False)) | call.keywords
        package = self._packages.get(call.name.partition(".")[0], LOCAL)
        engine = tool.engine if tool.engine != LOCAL or package in ("peft", "modelscope") else package
        setup = LaneDraft(call.at, f"{engine} script", "script" if engine == LOCAL else engine, engine=engine)
        if base := self._model(given.get("model")) or (self.last if "adapter" in tool.positional[1:] else None):
            setup, given = self._copied(base, call.at), given | {"model": None}
        if engine == "Unsloth" and not any(map(given.get, ("load_in_8bit", "load_in_16bit", "full_finetuning"))):
            setup.assumed |= {} if "load_in_4bit" in given else {"quantization": "Unsloth's default"}
            given = {"load_in_4bit": True, "bnb_4bit_quant_type": "nf4"} | given
        if re.search("Seq2Seq|(?:T5|Bart|Whisper|Marian|Pegasus|M2M100)(?:For|MT)", name):
            self._draft.ignored.append(f"{call.name} loads an encoder-decoder model, and those are not run here.")
        set_flags(setup, given, tool.flags)
        self.last = self._models[call] = setup
        if base and "adapter" in tool.positional:
            self._adapters[str(given.get("adapter_name", "default"))] = given.get("adapter", given.get("model_id"))
            # peft puts the adapter into the model that it is given.
            self._models |= {each: setup for each, model in self._models.items() if model is base}

    def _change(self, model: LaneDraft, call: Call) -> None:
        self._models[call] = model
        cast = _CASTS.get(call.verb) or (call.verb == "to" and dtype_of(call.argument(0, "dtype")))
        if cast in _CASTS.values():
            model.settings["dtype"] = cast
        elif call.verb == "load_adapter":
            self._adapters[str(call.argument(1, "adapter_name"))] = adapter = call.argument(
                0, "peft_model_id", "model_id"
            )
            set_flags(model, {"adapter": adapter})
        elif call.verb == "set_adapter" and isinstance(name := call.argument(0), str) and name in self._adapters:
            model.settings["adapter"] = self._adapters[name]
        elif call.verb in ("merge_and_unload", "merge_adapter"):
            model.settings["merge_adapter"] = True
        elif not _LEAVES_THE_MODEL.fullmatch(call.verb) and "." in call.name:
            self._unmade.append(call.name)

    def run(self, model: LaneDraft, call: Call | None) -> None:
        self.last_run = call
        if len(self._draft.setups) >= MOST_KEPT:
            return
        setup = self._copied(model, call.at if call else model.at)
        setup.is_whole, is_stock = bool(call), model.engine in (LOCAL, "Unsloth")
        earlier = self._script.assignments[: call.assigned if call else None]
        assigned = ((_ASSIGNED.fullmatch(name), each) for _, name, each in earlier)
        given = flat(self._shared | {name[1] or name[2]: each for name, each in assigned if name})
        if (tokenizer := given.pop("tokenizer", None)) != setup.settings.get("model") and is_stock:
            set_flags(setup, {"tokenizer": tokenizer})
        # MLX's functions take the model and the tokenizer first, and a checkpoint's own `chat` the tokenizer.
        skipped = 0 if not call else 2 if model.engine == "MLX" else is_stock and "chat" in call.verb
        args = [*(call.args[skipped:] if call else []), None, None]
        second = (
            "sampling_params" if model.engine in ("vLLM", "SGLang", "TensorRT-LLM") else "the argument after the prompt"
        )
        given |= flat({second: args[1]} | (call.keywords if call else {}))
        asked = next((given[name] for name in _ASKED if name in given), args[0])
        template = given.pop("template", None)
        set_asked(setup, asked, model.engine == "LMDeploy" or bool(call and re.search(r"chat\w*$|\.chat\.", call.name)))
        setup.assume("the script gives it to the tokenizer", template=template)
        if is_stock and isinstance(given.get("max_length"), int) and "max_new_tokens" not in given:
            setup.assume("from `max_length`, which counts the prompt too", max_new_tokens=given.pop("max_length"))
        set_flags(setup, given, _PLUMBING)
        if isinstance(adapter := given.get("lora_request"), Call):
            place = 0 if adapter.verb == "load_lora" else 2
            setup.settings["adapter"] = adapter.argument(place, "lora_path", "lora_local_path")
        if call and "disable_adapter" in call.within:
            setup.settings["adapter"] = None
        setup.ignore((f"`{each}`" for each in self._unmade[:MOST_KEPT]), "the script calls it first, and no lane does")
        _assume_defaults(setup, given, self._draft)
        self._draft.setups.append(setup)

    def _copied(self, setup: LaneDraft, at: int) -> LaneDraft:
        self._effort.spend(64 * len(setup.ignored))
        own: dict[str, Any] = {name: copy(getattr(setup, name)) for name in ("settings", "assumed", "ignored", "risks")}
        return replace(setup, at=at, **own)


def _assume_defaults(setup: LaneDraft, given: dict[str, Any], draft: ParseState) -> None:
    if setup.is_whole and "sampling_params" not in setup.ignored:
        defaults = next((each.defaults for each in LOADERS if each.engine == setup.engine), {})
        setup.assume(f"{setup.engine}'s default", **defaults)
    if isinstance(streamer := given.get("streamer"), Call) and re.fullmatch("Text(?:Iterator)?Streamer", streamer.verb):
        setup.settings["streamer"] = "transformers"
    elif streamer is None:
        setup.assume(NO_STREAMER, streamer="incremental")
    if setup.engine in (LOCAL, "Unsloth") and given.get("do_sample") is True:
        setup.assume("it samples, and this is transformers' value where the checkpoint has none", temperature=1.0)
    elif setup.engine in (LOCAL, "Unsloth") and setup.settings.get("temperature"):
        setup.assumed["temperature"] = "`do_sample` is not given, and it counts only if the checkpoint samples"
    if setup.engine == LOCAL:
        dtype = "float32" if (draft.release("transformers") or (5,)) < (5,) else "auto"
        setup.assume("none was found, and before version 5 transformers loads float32", dtype=dtype)

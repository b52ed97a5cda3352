"""Scripts for transformers, peft, Unsloth and the engines in `LOADERS`, as far as their literals go."""

import re
from copy import copy
from dataclasses import replace
from heapq import merge
from typing import Any

from workbench.inputs.issues.draft import LOCAL, MOST_KEPT, NO_VALUE, LaneDraft, ParseState
from workbench.inputs.issues.flags import dtype_of, set_flags
from workbench.inputs.issues.paste import Paste
from workbench.inputs.issues.python_script import Script
from workbench.inputs.issues.python_values import Call, Symbol
from workbench.inputs.issues.tools import LOADERS, Tool
from workbench.inputs.issues.transformers_arguments import NO_STREAMER, as_dict, set_generating, set_loading
from workbench.inputs.issues.turns import is_plain, set_turns

_SOURCE = "transformers script"
_NAME_COST = 64
_IMPORT = re.compile(r"from (\w++)[\w.]*+ import \(?([\w, ]{1,400})")
_STOCK = ("", "transformers", "peft", "modelscope")
_CHATS = ("chat", "create_chat_completion")
_CASTS = {"half": "float16", "bfloat16": "bfloat16", "float": "float32"}
_OF_A_PIPELINES_MODEL = ("torch_dtype", "dtype", "revision", "device", "device_map", "trust_remote_code")


def read_transformers(paste: Paste, draft: ParseState) -> None:
    packages = {name: each[1] for each in _IMPORT.finditer(paste.text) for name in re.findall(r"\w+", each[2])}
    setups = [setup for script in paste.scripts for setup in _Reading(script, packages, draft).setups()][:MOST_KEPT]
    for setup in (each for each in setups if each.engine == LOCAL):
        if (draft.release("transformers") or (5,)) < (5,):
            setup.assume("before version 5, transformers loads in float32 unless told otherwise", dtype="float32")
        setup.assume("the script names none; before version 5, transformers would load float32", dtype="auto")
    if setups:
        draft.setups += setups
        paste.take_python()


class _Reading:
    """Goes through the calls in order. Each `generate` takes its model, and the prompt that was tokenized last."""

    def __init__(self, script: Script, packages: dict[str, str], draft: ParseState) -> None:
        self._script, self._packages, self._draft = script, packages, draft
        self._tools: dict[str, Tool] = {}
        self._models: dict[Call, LaneDraft] = {}
        self._last: LaneDraft | None = None
        self._shared: dict[str, Any] = {}
        self._config: dict[str, Any] = {}
        self._talk = LaneDraft(0, "", "")
        self._answered: LaneDraft | None = None
        self._found: list[LaneDraft] = []

    def setups(self) -> list[LaneDraft]:
        calls = ((call.at, "", call) for call in self._script.calls)
        for _, name, value in merge(calls, self._script.assignments, key=lambda event: event[0]):
            if name.endswith(".padding_side"):
                self._shared["padding_side"] = value
            elif name.endswith(".generation_config"):
                self._config = as_dict(value)
                self._config.pop("trust_remote_code", None)
            elif ".generation_config." in name:
                self._config[name.rpartition(".")[2]] = value
            elif not name and len(self._found) < MOST_KEPT:
                self._follow(value)
        if self._last and not self._found:
            self._generate(self._last, self._last.at, {})
            self._found[0].is_whole = False
        return self._found

    def _follow(self, call: Call) -> None:
        own = self._models.get(call.on) if isinstance(call.on, Call) else None
        given = next(
            (self._models[each] for each in call.args[:1] if isinstance(each, Call) and each in self._models), None
        )
        # What another library's class made is not the model that transformers loaded before it.
        is_foreign = isinstance(call.on, Call) and not own and call.on.verb[:1].isupper()
        model, target = own or given or (None if is_foreign else self._last), call.keywords.get("target")
        if tool := self._loader(call):
            self._load_engine(call, tool)
        elif model and model.engine in self._tools and self._runs(call, own):
            self._run_engine(call, model, bool(own))
        elif call.verb == "from_pretrained":
            self._load(call)
        elif is_foreign and self._last and call.verb in ("generate", "chat"):
            self._draft.ignored.append(f"The call `{call.name}`: it belongs to {call.on.verb}, which is not read.")
        elif call.verb == "pipeline" and call.argument(0, "task") in (None, "text-generation"):
            self._pipeline(call)
        elif call.verb in ("set_seed", "manual_seed"):
            self._shared["seed"] = call.argument(0, "seed")
        elif call.verb == "apply_chat_template":
            self._ask(call.argument(0, "conversation", "messages"), call.keywords.get("chat_template"))
            if call.keywords.get("add_generation_prompt") is not True:
                self._talk.ignore(["the lack of add_generation_prompt"], "a lane always opens the reply")
            self._talk.settings["tools"] = call.keywords.get("tools")
            extra = {name: each for name, each in call.keywords.items() if re.search("thinking|reasoning", name)}
            self._talk.settings["chat_template_kwargs"] = extra or None
        elif self._tokenizes(call):
            self._tokenize(call.argument(0, "text"))
        elif model and call.verb == "generate":
            self._generate(model, call.at, call.keywords)
        elif model and isinstance(target, Symbol) and target.name.endswith(".generate"):
            self._generate(model, call.at, as_dict(call.keywords.get("kwargs")))
        elif own and call.verb in ("chat", "chat_stream", "stream_chat"):
            self._ask([{"role": "user", "content": call.argument(1, "query")}], None)
            self._talk.settings["system"] = call.keywords.get("system")
            self._generate(own, call.at, {k: v for k, v in call.keywords.items() if k not in ("query", "system")})
        elif own and "." not in call.name and call.on.verb == "pipeline":
            self._ask(call.argument(0, "text_inputs"), "raw")
            self._generate(own, call.at, call.keywords)
        elif own:
            self._change(own, call)
        elif given:
            self._models[call] = given

    def _loader(self, call: Call) -> Tool | None:
        name = call.name.removesuffix(".from_pretrained").rpartition(".")[2]
        package = self._packages.get(name) or call.name.rpartition(".")[0].replace("sgl", "sglang", name == "Engine")
        # A fragment may lack its imports, and these names are telling without them.
        telling = (each for each, known in LOADERS if known == name and name not in ("load", "Engine"))
        return LOADERS.get((package or next(telling, ""), name))

    def _load_engine(self, call: Call, tool: Tool) -> None:
        setup = LaneDraft(call.at, f"{tool.engine} script", tool.engine, engine=tool.engine)
        set_flags(setup, dict(zip(tool.positional, call.args, strict=False)) | call.keywords)
        self._last, self._models[call], self._tools[tool.engine] = setup, setup, tool

    @staticmethod
    def _runs(call: Call, own: LaneDraft | None) -> bool:
        return call.verb in ("generate", "stream_generate", "create_completion", *_CHATS) or bool(
            own and "." not in call.name and call.on.verb == "Llama"
        )

    def _run_engine(self, call: Call, model: LaneDraft, is_a_method: bool) -> None:
        """MLX's functions take the model and the tokenizer first."""
        first = 0 if is_a_method or "." in call.name else 2
        asked = call.argument(first, "prompts", "prompt", "messages")
        text = asked[0] if isinstance(asked, list) and asked else asked
        if isinstance(text, str) or (call.verb in _CHATS and is_plain(asked)):
            self._ask(asked, "raw")
        else:
            self._tokenize(asked)
        setup = replace(self._copied(model), at=call.at)
        setup.settings |= self._talk.settings
        setup.ignored |= self._talk.ignored
        sampling = call.argument(first + 1, "sampling_params", "sampler")
        used = (asked, sampling, call.keywords.get("lora_request"))
        given = {name: each for name, each in call.keywords.items() if not any(each is one for one in used)}
        set_flags(setup, as_dict(sampling) | given)
        if isinstance(used[2], Call):
            setup.settings["adapter"] = used[2].argument(2, "lora_path", "lora_local_path")
        if isinstance(sampling, Symbol):
            setup.ignore([sampling.name or "the sampling settings"], NO_VALUE)
        else:
            setup.assume(f"{model.engine}'s default", **self._tools[model.engine].defaults)
        setup.assume(NO_STREAMER, streamer="incremental")
        self._answered = self._talk
        self._found.append(setup)

    def _load(self, call: Call) -> None:
        kind, name = call.name.rpartition(".")[0], call.argument(0, "pretrained_model_name_or_path", "model_name")
        if "Tokenizer" in kind or "Processor" in kind:
            self._shared |= {"tokenizer": name, "padding_side": call.keywords.get("padding_side")}
        elif "PeftModel" in kind and "Auto" not in kind:
            base = (self._models.get(name) if isinstance(name, Call) else None) or self._last
            self._last = self._models[call] = self._copied(base or LaneDraft(call.at, _SOURCE, "script", engine=LOCAL))
            _add_adapter(self._last, call.argument(1, "model_id"))
        elif "Config" not in kind:
            setup = LaneDraft(
                call.at, _SOURCE, "script", {"adapter" if "Peft" in kind else "model": name}, engine=LOCAL
            )
            given = {k: v for k, v in call.keywords.items() if v is not name}
            if re.fullmatch(r"Fast\w*Model", kind):
                setup.source, setup.name, setup.engine = "Unsloth script", "Unsloth", "Unsloth"
                if not any(given.get(each) is True for each in ("load_in_8bit", "load_in_16bit", "full_finetuning")):
                    if "load_in_4bit" not in given:
                        setup.assumed["quantization"] = "Unsloth loads in 4 bits unless told otherwise"
                    given = {"load_in_4bit": True, "bnb_4bit_quant_type": "nf4"} | given
            elif (package := self._packages.get(kind, "")) not in _STOCK:
                setup.source, setup.engine = f"{package} script", package
            if re.search("Seq2Seq|(?:T5|Bart|Whisper|Marian|Pegasus|M2M100)(?:For|MT)", kind):
                self._draft.ignored.append(f"{kind} loads an encoder-decoder model, and those are not run here.")
            set_loading(setup, given)
            self._last = self._models[call] = setup

    def _pipeline(self, call: Call) -> None:
        given, name = dict(call.keywords), call.argument(1, "model")
        loaded = self._models.get(name) if isinstance(name, Call) else None
        setup = self._copied(loaded) if loaded else LaneDraft(call.at, _SOURCE, "script", {"model": name}, engine=LOCAL)
        loading = {each: given.pop(each) for each in _OF_A_PIPELINES_MODEL if each in given}
        set_loading(setup, loading | as_dict(given.pop("model_kwargs", None)))
        self._config = {each: value for each, value in given.items() if each not in ("task", "model")}
        self._last = self._models[call] = setup

    def _change(self, model: LaneDraft, call: Call) -> None:
        self._models[call] = model
        cast = _CASTS.get(call.verb) or (call.verb == "to" and dtype_of(call.argument(0, "dtype")))
        if cast in _CASTS.values():
            model.settings["dtype"] = cast
        elif call.verb == "load_adapter":
            _add_adapter(model, call.argument(0, "peft_model_id"))
        elif call.verb in ("merge_and_unload", "merge_adapter"):
            model.settings["merge_adapter"] = True

    @staticmethod
    def _tokenizes(call: Call) -> bool:
        named = "tokenizer" in f"{call.on.name if isinstance(call.on, Call) else ''} {call.name}".lower()
        return named and ("." not in call.name or call.verb in ("encode", "batch_encode_plus"))

    def _tokenize(self, given: Any) -> None:
        text = given[0] if isinstance(given, list) and given else given
        if isinstance(text, str):
            self._ask(given, "raw")
        elif self._talk is self._answered and not (isinstance(text, Call) and text.verb == "apply_chat_template"):
            # A computed text is another prompt than the one before.
            self._talk = LaneDraft(0, "", "")

    def _ask(self, given: Any, template: Any) -> None:
        talk = self._talk = LaneDraft(0, "", "")
        texts = [given] if isinstance(given, str) else given if isinstance(given, list) else []
        if texts and isinstance(texts[0], str):
            talk.settings |= {"prompt": texts[0], "batch_with": texts[1:] or None, "template": template}
        else:
            set_turns(talk, texts[0] if texts and isinstance(texts[0], list) else texts)
            talk.settings["template"] = None if template == "raw" else template

    def _generate(self, model: LaneDraft, at: int, arguments: dict[str, Any]) -> None:
        setup = replace(self._copied(model), at=at, echoes=True)
        setup.settings |= self._shared | self._talk.settings
        setup.ignored |= self._talk.ignored
        self._answered = self._talk
        if setup.settings.get("tokenizer") == setup.settings.get("model"):
            setup.settings.pop("tokenizer", None)
        set_generating(setup, self._config | arguments)
        streamer = arguments.get("streamer")
        if isinstance(streamer, Call) and streamer.verb in ("TextStreamer", "TextIteratorStreamer"):
            setup.settings["streamer"] = "transformers"
        elif streamer is None:
            setup.assume(NO_STREAMER, streamer="incremental")
        self._found.append(setup)

    def _copied(self, setup: LaneDraft) -> LaneDraft:
        self._script.effort.spend(_NAME_COST * len(setup.ignored))
        return replace(
            setup, **{name: copy(getattr(setup, name)) for name in ("settings", "assumed", "ignored", "risks")}
        )


def _add_adapter(setup: LaneDraft, name: Any) -> None:
    earlier = setup.settings.get("adapter")
    setup.settings["adapter"] = [*(earlier if isinstance(earlier, list) else [earlier]), name] if earlier else name

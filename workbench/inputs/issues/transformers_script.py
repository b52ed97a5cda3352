"""Plain transformers and peft scripts, as far as their literals go."""

from copy import copy
from dataclasses import replace
from heapq import merge
from typing import Any

from workbench.inputs.issues.draft import MOST_KEPT, LaneDraft, ParseState
from workbench.inputs.issues.paste import Paste
from workbench.inputs.issues.python_script import Script
from workbench.inputs.issues.python_values import Call, Symbol
from workbench.inputs.issues.transformers_arguments import NO_STREAMER, as_dict, dtype_of, set_generating, set_loading
from workbench.inputs.issues.turns import set_turns

_SOURCE = "transformers script"
_NAME_COST = 64
_CASTS = {"half": "float16", "bfloat16": "bfloat16", "float": "float32"}
_OF_A_PIPELINES_MODEL = ("torch_dtype", "dtype", "revision", "device", "device_map", "trust_remote_code")


def read_transformers(paste: Paste, draft: ParseState) -> None:
    setups = [setup for script in paste.scripts for setup in _Reading(script).setups()][:MOST_KEPT]
    for setup in setups:
        if (draft.release("transformers") or (5,)) < (5,):
            setup.assume("before version 5, transformers loads in float32 unless told otherwise", dtype="float32")
        setup.assume("the script names none; before version 5, transformers would load float32", dtype="auto")
    if setups:
        draft.setups += setups
        paste.take_python()


class _Reading:
    """Goes through the calls in order. Each `generate` takes its model, and the prompt that was tokenized last."""

    def __init__(self, script: Script) -> None:
        self._script = script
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
        return self._found

    def _follow(self, call: Call) -> None:
        own = self._models.get(call.on) if isinstance(call.on, Call) else None
        model, target = own or self._last, call.keywords.get("target")
        if call.verb == "from_pretrained":
            self._load(call)
        elif call.verb == "pipeline" and call.argument(0, "task") in (None, "text-generation"):
            self._pipeline(call)
        elif call.verb in ("set_seed", "manual_seed"):
            self._shared["seed"] = call.argument(0, "seed")
        elif call.verb == "apply_chat_template":
            self._ask(call.argument(0, "conversation", "messages"), call.keywords.get("chat_template"))
            if call.keywords.get("add_generation_prompt") is not True:
                self._talk.ignore(["the lack of add_generation_prompt"], "a lane always opens the reply")
            self._talk.ignore(call.keywords.keys() & {"enable_thinking", "tools"})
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

    def _load(self, call: Call) -> None:
        kind, name = call.name.rpartition(".")[0], call.argument(0, "pretrained_model_name_or_path", "model_name")
        if "Tokenizer" in kind or "Processor" in kind:
            self._shared |= {"tokenizer": name, "padding_side": call.keywords.get("padding_side")}
        elif "PeftModel" in kind and "Auto" not in kind:
            base = (self._models.get(name) if isinstance(name, Call) else None) or self._last
            self._last = self._models[call] = self._copied(base or LaneDraft(call.at, _SOURCE, "script"))
            _add_adapter(self._last, call.argument(1, "model_id"))
        elif "Config" not in kind:
            setup = LaneDraft(call.at, _SOURCE, "script", {"adapter" if "Peft" in kind else "model": name})
            set_loading(setup, {k: v for k, v in call.keywords.items() if v is not name})
            self._last = self._models[call] = setup

    def _pipeline(self, call: Call) -> None:
        given, name = dict(call.keywords), call.argument(1, "model")
        loaded = self._models.get(name) if isinstance(name, Call) else None
        setup = self._copied(loaded) if loaded else LaneDraft(call.at, _SOURCE, "script", {"model": name})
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
        named = "tokenizer" in (call.on.name if isinstance(call.on, Call) else call.name).lower()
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
        return replace(setup, settings=copy(setup.settings), assumed=copy(setup.assumed), ignored=copy(setup.ignored))


def _add_adapter(setup: LaneDraft, name: Any) -> None:
    earlier = setup.settings.get("adapter")
    setup.settings["adapter"] = [*(earlier if isinstance(earlier, list) else [earlier]), name] if earlier else name

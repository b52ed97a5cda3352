"""The arguments of transformers' `from_pretrained` and `generate`, which other tools pass through."""

from typing import Any

from workbench.inputs.issues.draft import LaneDraft
from workbench.inputs.issues.flags import dtype_of, point_out
from workbench.inputs.issues.python_values import Call

NO_STREAMER = "the reply is decoded whole, so no streamer holds text back"
_LOADING = {"torch_dtype": "dtype", "dtype": "dtype", "attn_implementation": "attention", "revision": "revision"}
_GENERATING = {name: name for name in ("max_new_tokens", "top_p", "top_k", "min_p", "repetition_penalty", "use_cache")}
# They carry the prompt, or change nothing in the tokens.
_PLUMBING = {"input_ids", "inputs", "attention_mask", "pad_token_id", "streamer", "return_full_text", "tokenizer"}


def as_dict(value: Any) -> dict[str, Any]:
    """A dict, or the keywords of a call such as `GenerationConfig(...)`."""
    return dict(value.keywords if isinstance(value, Call) else value if isinstance(value, dict) else {})


def set_loading(setup: LaneDraft, given: dict[str, Any]) -> None:
    given = dict(given)
    for name, value in given.items():
        point_out(setup, name, name, value)
    setup.settings |= {setting: given.pop(name) for name, setting in _LOADING.items() if name in given}
    if "dtype" in setup.settings:
        setup.settings["dtype"] = dtype_of(setup.settings["dtype"])
    bits = as_dict(given.get("quantization_config")) | given
    if bits.get("load_in_8bit") is True or bits.get("load_in_4bit") is True:
        four = "nf4" if bits.get("bnb_4bit_quant_type") == "nf4" else "4bit"
        setup.settings["quantization"] = "8bit" if bits.get("load_in_8bit") is True else four
        given = {name: each for name, each in given.items() if not name.startswith(("load_in", "bnb", "quantiz"))}
    if given.pop("use_flash_attention_2", None) is True:
        setup.settings["attention"] = "flash_attention_2"
    for name in ("fp16", "bf16", "fp32"):
        if given.pop(name, None) is True:
            setup.settings["dtype"] = name
    if given.pop("trust_remote_code", None) is True:
        setup.ignore(["trust_remote_code"], "only whoever starts the workbench can allow that")
    setup.ignore([name for name in ("device_map", "device") if given.pop(name, None)], "this machine's devices serve")
    setup.ignore(given)


def set_generating(setup: LaneDraft, arguments: dict[str, Any]) -> None:
    given = as_dict(arguments.get("generation_config")) | arguments
    given.pop("generation_config", None)
    setup.settings |= {setting: given.pop(name) for name, setting in _GENERATING.items() if name in given}
    sampling, temperature = given.pop("do_sample", None), given.pop("temperature", None)
    if sampling is False:
        setup.settings["temperature"] = 0
        setup.ignore(["temperature"] if temperature else [], "without sampling it has no effect")
    elif temperature is not None:
        setup.settings["temperature"] = temperature
        if sampling is None and temperature:
            setup.assumed["temperature"] = "`do_sample` is not given, and it counts only if the checkpoint samples"
    elif sampling is True:
        setup.assume("it samples, and this is transformers' value where the checkpoint has none", temperature=1.0)
    if isinstance(total := given.pop("max_length", None), int):
        setup.assume("from `max_length`, which counts the prompt too", max_new_tokens=total)
    for name in ("eos_token_id", "stop_strings"):
        stops = given.pop(name, [])
        for stop in stops if isinstance(stops, list) else [stops]:
            stop = stop.argument(0) if isinstance(stop, Call) and stop.verb == "convert_tokens_to_ids" else stop
            if isinstance(stop, int | str):
                setup.settings.setdefault("stop", []).append(stop)
    setup.ignore(name for name in given if name not in _PLUMBING)

"""The reporter's output as a case that forces it, token by token."""

import re
from typing import Any

from workbench.inputs.issues.draft import LaneDraft
from workbench.inputs.issues.needs import is_public, needs

# By a word in the model's name, a model with the tokenizer of its family that needs no licence to be accepted.
_FAMILIES = {r"qwen-?3|qwq": "Qwen/Qwen3-0.6B", r"qwen": "Qwen/Qwen2.5-0.5B-Instruct"}
STAND_IN = "HuggingFaceTB/SmolLM2-135M-Instruct"
# Few vocabularies have one token for each of these.
_SPLIT_CHARACTERS = " 鹦鹉 🦜"


def replay_case(
    setup: LaneDraft, output: str | None, mentioned: str, stand_in: str | None
) -> tuple[dict[str, Any] | None, str]:
    """The case, and what it can show. Without the weights or the prompt, a tokenizer alone serves."""
    settings, what = setup.settings | setup.checkpoint, "the quoted output"
    if output and not (stand_in or setup.is_request or any(needs(setup))):
        kept = {name: value for name, value in settings.items() if name not in ("max_new_tokens", "prefix", "expect")}
        return kept | {"force": output}, "forces the quoted output through the model, with its logprobs and timing"
    if not output and settings.get("streamer") in ("strict", "per-token"):
        # The app died before it showed the reply, and any text with a split character shows why.
        output, what = settings.get("prompt", "")[:200] + _SPLIT_CHARACTERS, "a stand-in reply"
    if not output:
        return None, ""
    names = [name for name in (settings.get("tokenizer"), settings.get("model"), mentioned) if name]
    tokenizer, whose = (stand_in, f"a stand-in tokenizer, that of {stand_in}") if stand_in else _tokenizer(names)
    case = {"tokenizer": tokenizer, "streamer": settings.get("streamer"), "force": output}
    words = f"shows the tokens, bytes and held text of {what} with no weights, on {whose}"
    return {name: value for name, value in case.items() if value}, words


def _tokenizer(names: list[str]) -> tuple[str, str]:
    if public := next((name for name in names if is_public(name) and "gguf" not in name.lower()), None):
        return public, f"the tokenizer of {public}"
    family = next((model for word, model in _FAMILIES.items() if re.search(word, " ".join(names).lower())), None)
    why = "guessed from the model's name" if family else "which may split the text differently"
    return family or STAND_IN, f"a stand-in tokenizer, that of {family or STAND_IN}, {why}"

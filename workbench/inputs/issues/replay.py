"""The reporter's output as a case that forces it, token by token."""

from typing import Any

from workbench.inputs.issues.draft import LaneDraft
from workbench.inputs.issues.needs import is_public, needs


def replay_case(setup: LaneDraft, output: str) -> tuple[dict[str, Any], str]:
    """The case, and what it can show. Without the weights or the prompt, the tokenizer alone serves."""
    settings = setup.settings
    if not setup.is_request and not any(needs(setup)):
        kept = {name: value for name, value in settings.items() if name != "max_new_tokens"}
        return kept | {"force": output}, "forces the quoted output through the model, with its logprobs and timing"
    name = settings.get("tokenizer") or settings.get("model") or ""
    case = {"tokenizer": name if is_public(name) else None, "streamer": settings.get("streamer"), "force": output}
    words = "shows the quoted output's tokens, bytes and held text on a tokenizer alone, with no weights"
    if not case["tokenizer"]:
        words += ". It still needs `tokenizer`: name the base model's"
    return {name: value for name, value in case.items() if value}, words

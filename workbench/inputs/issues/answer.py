"""The reply to post. It holds none of the report's own text, so nothing in it can mention, link or leak."""

from collections.abc import Iterator
from typing import Any

from workbench.inputs.issues.draft import LaneDraft
from workbench.inputs.issues.needs import private_files


def reply_to_post(worst: LaneDraft, reported: dict[str, Any], suspects: list[str]) -> str | None:
    parts = [f"My best guess, still unproven: {each.partition(': ')[2]}" for each in suspects[:1]]
    if missing := "".join(f"\n- {each}" for each in _missing(worst, reported)):
        parts.append(f"To reproduce it, could you add:\n{missing}")
    return "\n\n".join(["Thanks for the report.", *parts]) if parts else None


def _missing(worst: LaneDraft, reported: dict[str, Any]) -> Iterator[str]:
    settings = worst.settings
    if not settings.get("model"):
        yield "the model's exact name, with its quantization if it has one"
    elif private := private_files(worst):
        yield f"a link to the {' and '.join(private)}, or else the public model that it was made from"
    if not worst.source or worst.is_named:
        yield "the command or script that runs it, with its sampling settings"
    elif worst.is_request and not worst.checkpoint and worst.engine != "Ollama":
        yield "the command that starts the server"
    if not (settings.get("prompt") or settings.get("messages")):
        yield "one prompt that shows the problem, with the system prompt if there is one"
    if reported.get("output") is None and not reported.get("error"):
        yield "the broken output, as text in a code block"
    if not reported.get("versions"):
        yield "the version of the program that runs the model"

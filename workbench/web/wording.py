"""Advice that names a command or a flag, as the page has to put it."""

import re
from typing import Any

_IN_THE_PAGE = {
    r"(?i)start the workbench with --trust-remote-code": "ask whoever starts the workbench to allow remote code",
    r": `workbench compare GOOD BAD`": ": add that as a lane, and make it the reference",
    r", or make a new one with `workbench run CASE -o TRACE`": ", or run its case again",
    r"`workbench import`": "Paste a report",
    r"`workbench compare [^`]*`": "a lane with that model as the reference",
}
_HOLD_ADVICE = ("findings", "diagnoses", "verdict", "refusal")


def for_the_page(value: Any) -> Any:
    """Every text in plain data."""
    if isinstance(value, str) and "workbench" in value:
        for pattern, words in _IN_THE_PAGE.items():
            value = re.sub(pattern, words, value)
    elif isinstance(value, dict):
        return {name: for_the_page(each) for name, each in value.items()}
    return list(map(for_the_page, value)) if isinstance(value, list | tuple) else value


def with_page_advice(message: dict[str, Any]) -> dict[str, Any]:
    return message | {name: for_the_page(message[name]) for name in _HOLD_ADVICE if name in message}

"""JSON that reads the same, and can be printed."""

import json
import re


def printable_json(text: str) -> str:
    """Escape what could hide or drive a terminal. JSON's writers escape only what lies below the space."""
    return re.sub(r"[^\n -~]", lambda found: found[0] if found[0].isprintable() else json.dumps(found[0])[1:-1], text)

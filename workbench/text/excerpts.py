"""Where two texts differ, short enough to show."""

from os.path import commonprefix

from workbench.text.display import shortened
from workbench.text.redactor import Redactor

_CONTEXT, _SHOWN = 30, 160


def differing_parts(good: str, bad: str) -> dict[str, str]:
    """Each text from just before they differ to just after. Masking comes first, since a cut could hide a key."""
    texts = [Redactor().masked(text) for text in (good, bad)]
    head = len(commonprefix(texts))
    tail = len(commonprefix([text[head:][::-1] for text in texts]))
    start, cut = max(head - _CONTEXT, 0), max(tail - _CONTEXT, 0)
    good, bad = (
        ("…" if start else "") + shortened(text[start : len(text) - cut] + ("…" if cut else ""), _SHOWN)
        for text in texts
    )
    return {"good": good, "bad": bad}

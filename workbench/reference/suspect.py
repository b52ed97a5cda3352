"""A difference between two lanes, with the way to plant it in the one that scores."""

from dataclasses import dataclass, field
from os.path import commonprefix

from workbench.engines.interface import Planted
from workbench.schema.reference import Difference, Stage, StageName
from workbench.text.display import shortened
from workbench.text.redactor import Redactor

_CONTEXT, _SHOWN = 30, 160


@dataclass(frozen=True)
class Suspect:
    """With nothing to plant, it is judged by the gap that is left once the others are planted."""

    difference: Difference
    planted: Planted | None = None
    # Honest rounding can make it too, so it matters only beyond what that explains.
    may_be_rounding: bool = False


@dataclass(frozen=True)
class Examined:
    """What one stage showed."""

    stage: Stage
    suspects: list[Suspect] = field(default_factory=list)


def examined(name: StageName, suspects: list[Suspect], note: str = "") -> Examined:
    return Examined(Stage(name=name, state="different" if suspects else "same", note=note), suspects)


def not_observed(name: StageName, why: str) -> Examined:
    return Examined(Stage(name=name, state="not observed", note=why))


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

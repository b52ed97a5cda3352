"""The catalogue of findings as a page of the manual."""

from itertools import groupby

from workbench.analysis.catalogue import KINDS, Kind

_OPENING = """\
# Findings

<!-- Generated from workbench/analysis/catalogue.py by `make docs`. -->

An **error** means that the reader gets a broken reply, a **warning** that something is probably wrong, and a
**note** that it is worth knowing. What follows from a symptom, such as the loop after a NaN, is listed under
that symptom's `folded` and not on its own. `workbench explain CODE` prints the same text.
"""


def sections(kind: Kind) -> dict[str, str]:
    return {"Rule": kind.rule, "Usual causes": kind.causes, "Next": kind.next_step}


def findings_page() -> str:
    parts = [_OPENING]
    for family, kinds in groupby(KINDS.values(), key=lambda kind: kind.family):
        parts.append(f"## {family}\n")
        for kind in kinds:
            parts.append(f"### `{kind.code}` ({kind.severity})\n\n{kind.meaning}\n")
            parts.append("".join(f"- **{title}:** {text}\n" for title, text in sections(kind).items()))
    return "\n".join(parts)

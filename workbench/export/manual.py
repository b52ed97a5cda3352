"""The pages of the manual that are made from the code. `python -m workbench.export.manual FOLDER` writes them."""

import sys
from itertools import groupby
from pathlib import Path

from workbench.analysis.catalogue import KINDS, Kind
from workbench.schema.settings import TRAITS, choices_of
from workbench.schema.traits import OnServer

_OPENING = """\
# Findings

<!-- Generated from workbench/analysis/catalogue.py by `make docs`. -->

An **error** means that the reader gets a broken reply, a **warning** that something is probably wrong, and a
**note** that it is worth knowing. What follows from a symptom, such as the loop after a NaN, is listed under
that symptom's `folded` and not on its own. `workbench explain CODE` prints the same text.
"""
_SETTINGS_OPENING = """\
# Settings

<!-- Generated from workbench/schema/settings.py by `make docs`. -->

Each can stand in a [case](cases.md) or in one of its lanes.

| Setting | Meaning | Default | On a [server lane](servers.md) |
|---|---|---|---|
"""
_ON_A_SERVER = {
    OnServer.APPLIES: "",
    OnServer.FIXED: "the server's own",
    OnServer.IGNORED: "unused",
    OnServer.REFUSED: "refused",
}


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


def settings_page() -> str:
    rows = []
    for name, traits in TRAITS.items():
        choices = ", ".join(f"`{choice}`" for choice in choices_of(name))
        meaning = f"{traits.meaning}. Values: {choices}" if choices else traits.meaning
        rows.append(f"| `{name}` | {meaning} | {traits.default} | {_ON_A_SERVER[traits.on_server]} |\n")
    return _SETTINGS_OPENING + "".join(rows)


def pages() -> dict[str, str]:
    return {"findings.md": findings_page(), "settings.md": settings_page()}


if __name__ == "__main__":
    for file_name, text in pages().items():
        (Path(sys.argv[1]) / file_name).write_text(text, encoding="utf-8")

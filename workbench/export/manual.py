"""The pages of the manual that are made from the code. `python -m workbench.export.manual FOLDER` writes them."""

import sys
from itertools import groupby
from pathlib import Path

from workbench.analysis.catalogue import KINDS
from workbench.schema.settings import TRAITS, choices_of
from workbench.schema.traits import OnServer

_OPENING = """\
# Findings

<!-- Generated from workbench/analysis/catalogue.py by `make docs`. -->

Look up a finding's code here to see what it means and what to do. `workbench explain CODE` adds the exact rule,
with its thresholds.

An **error** means that the reply is broken, a **warning** that something is probably wrong, and a **note** is only
information. Each heading gives the usual severity. A fault that follows from another, such as the loop after a NaN, is
listed under that other finding.
"""
_SETTINGS_OPENING = """\
# Settings

<!-- Generated from workbench/schema/settings.py by `make docs`. -->

Write these in a [case](cases.md) or in one of its lanes. An empty last column means that a server lane takes it too.

| Setting | Meaning | Default | On a [server lane](servers.md) |
|---|---|---|---|
"""
_ON_A_SERVER = {
    OnServer.APPLIES: "",
    OnServer.FIXED: "the server's own",
    OnServer.IGNORED: "unused",
    OnServer.REFUSED: "refused",
}


def findings_page() -> str:
    parts = [_OPENING]
    for family, kinds in groupby(KINDS.values(), key=lambda kind: kind.family):
        parts.append(f"## {family}\n")
        for kind in kinds:
            parts.append(f"### `{kind.code}` ({kind.severity})\n\n{kind.meaning}\n")
            parts.append(f"**Causes:** {kind.causes}\n\n**Next:** {kind.next_step}\n")
    return "\n".join(parts)


def settings_page() -> str:
    rows = []
    for name, traits in TRAITS.items():
        meaning = traits.meaning
        if others := choices_of(name):
            values = dict.fromkeys([traits.default.split()[0], *others])
            meaning += f". Values: {', '.join(f'`{value}`' for value in values)}"
        rows.append(f"| `{name}` | {meaning} | {traits.default} | {_ON_A_SERVER[traits.on_server]} |\n")
    return _SETTINGS_OPENING + "".join(rows)


def pages() -> dict[str, str]:
    return {"findings.md": findings_page(), "settings.md": settings_page()}


if __name__ == "__main__":
    for file_name, text in pages().items():
        (Path(sys.argv[1]) / file_name).write_text(text, encoding="utf-8")

"""Ollama's Modelfile."""

import re

from workbench.inputs.issues.draft import MOST_KEPT, LaneDraft, ParseState, first_matches
from workbench.inputs.issues.flags import set_flags
from workbench.inputs.issues.paste import Paste
from workbench.inputs.issues.tools import OLLAMA

_LINE = re.compile(
    r"(?m)^[ \t`]{0,8}(?:(?P<name>FROM|TEMPLATE|SYSTEM|ADAPTER|RENDERER|PARSER|MESSAGE)|PARAMETER +(?P<parameter>\w++))"
    r'[ \t]++(?:"""(?P<long>(?s:.{0,20000}?))"""|"(?P<quoted>[^"]{0,20000}+)"[ \t]*+$|(?P<bare>[^\n`]++))'
)
_CREATED = re.compile(r"ollama create (?:-f \S{1,200} )?(\w[\w./:-]{0,99})")


def read_modelfiles(paste: Paste, draft: ParseState) -> None:
    files: list[list[re.Match[str]]] = []
    for line in first_matches(_LINE, paste.rest(), 4 * MOST_KEPT):
        if line["name"] == "FROM" or not files:
            files.append([])
        files[-1].append(line)
    for lines in files:
        # A Dockerfile and SQL have FROM too.
        if not any(each["parameter"] or ".gguf" in each[0] or each["name"] == "TEMPLATE" for each in lines):
            continue
        setup = LaneDraft(lines[0].start(), "Modelfile", "Ollama", is_request=True, engine="Ollama", is_whole=False)
        for line in lines:
            value = line[line.lastgroup or 0].strip() if line["bare"] else line[line.lastgroup or 0]
            name = line["parameter"] or line["name"]
            set_flags(setup, {name: value if name != "TEMPLATE" else True}, {"FROM": "model", "SYSTEM": "system"})
            paste.take(*line.span())
        base = str(setup.settings.get("model"))
        if base.endswith(".gguf") and "TEMPLATE" not in setup.risks:
            setup.risks["a Modelfile with no TEMPLATE"] = "template"
        created = _CREATED.search(paste.text, setup.at) or _CREATED.search(paste.text)
        setup.serves(created and created[1])
        setup.settings |= {"model": created and created[1], "endpoint": f"http://localhost:{OLLAMA.port}/v1"}
        # A name in Ollama's library cannot be loaded here.
        setup.checkpoint = setup.checkpoint if re.search(r"^[./~]|\\|\.gguf$", base) else {}
        draft.launches.append(setup)

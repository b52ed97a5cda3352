"""What a case from a report still lacks. Names are judged by their look: no disk and no Hub is asked."""

import re
from collections.abc import Iterator

from workbench.inputs.issues.draft import LaneDraft

_HUB_ID = re.compile(r"[A-Za-z0-9][\w-]*/[\w.-]+(?:(?<=(?i:gguf))(?:/[\w./-]+|:\w+))?|(?:distil)?gpt2[\w-]*", re.ASCII)
_OF_A_FOLDER = re.compile(
    r"(?:saves?|saved\w*|out|outputs?\w*|\w+_(?:outputs?|models?|dirs?)|models?|checkpoints?|ckpts?|runs?|results?|data|weights"
    r"|exports?|merged|adapters?|loras?|tmp|work\w*|pretrained|finetuned?|train\w*|experiments?|local|path|your\w*|my|x+)/"
    r"|.*(?:checkpoint-\d|\.(?:ggml|bin|pt|safetensors)$)|[^/]*/[^/]*\.gguf$",
    re.IGNORECASE,
)


def is_public(name: str) -> bool:
    return len(name) < 200 and bool(_HUB_ID.fullmatch(name)) and not _OF_A_FOLDER.match(name)


def _files(setup: LaneDraft) -> Iterator[tuple[str, str]]:
    """Each after its setting. A server's model is the server's business."""
    for setting in () if setup.is_request else ("model", "adapter", "tokenizer"):
        value = setup.settings.get(setting) or []
        yield from ((setting, name) for name in ([value] if isinstance(value, str) else value))


def private_files(setup: LaneDraft) -> dict[str, list[str]]:
    """By setting."""
    private: dict[str, list[str]] = {}
    for setting, name in _files(setup):
        if not is_public(name):
            private.setdefault(setting, []).append(name)
    return private


def taken_for_public(setup: LaneDraft) -> Iterator[str]:
    for setting, name in _files(setup):
        if is_public(name):
            yield f"`{setting}` {name} is taken for a Hub id, unchecked. It may be a folder on the reporter's disk."


def needs(setup: LaneDraft) -> Iterator[str]:
    settings = setup.settings
    if not settings.get("model"):
        yield "`model`: the report does not name one."
    if not (settings.get("prompt", "").strip() or settings.get("messages")):
        yield "`prompt`: the report does not give one."
    if not setup.is_request and re.search(r"(?i)-gguf(?::\w+)?$", settings.get("model", "")):
        yield "`model`: name one file of that repository, as `owner/repository/file.gguf`."
    if setup.is_request and not settings.get("endpoint"):
        yield "`endpoint`: the report gives no address that can be used. Without one, the model loads on this machine."
    for name, paths in private_files(setup).items():
        is_a_name = not re.search(r"[/\\]|\.gguf", "".join(paths))
        what = (
            "is no Hub id, which has the form owner/name" if is_a_name else "seems to exist only on the reporter's disk"
        )
        yield f"`{name}`: {', '.join(paths)} {what}. Ask for it, or name another."

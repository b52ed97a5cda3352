"""Commands that merge, convert or quantize. What went in is the reference for what came out."""

import re
from typing import Any

from workbench.inputs.issues.commands import Command, commands_in
from workbench.inputs.issues.draft import Conversion, LaneDraft, ParseState
from workbench.inputs.issues.flags import SPELLINGS, plain_name
from workbench.inputs.issues.paste import Paste

# For each program: what its words without a flag are, and its defaults.
_PROGRAMS: dict[str, tuple[tuple[str, ...], dict[str, str]]] = {
    r"convert[-_]hf[-_]to[-_]gguf\.py": (("model",), {}),
    r"llama-quantize": (("model", "made"), {}),
    r"llama-export-lora": ((), {}),
    r"mlx_v?lm[. ]convert": ((), {"made": "mlx_model"}),
    r"mlx_lm[. ]fuse": ((), {"adapter": "adapters", "made": "fused_model"}),
    r"lmdeploy lite \w++": (("model",), {"made": "./work_dir"}),
    r"swift export": ((), {}),
}
_FLAGS = {"m": "model", "hf_path": "model", "lora": "adapter"} | dict.fromkeys(
    ("o", "output", "outfile", "output_dir", "mlx_path", "save_path", "work_dir"), "made"
)


def read_conversions(paste: Paste, draft: ParseState) -> None:
    text = paste.rest()
    for command in commands_in(text, "|".join(_PROGRAMS), paste, draft):
        program = next(each for each in _PROGRAMS if re.compile(each).match(text, command.at))
        places, defaults = _PROGRAMS[program]
        meanings = {flag: (SPELLINGS | _FLAGS).get(plain_name(flag)) for flag in command.flags}
        used = {flag: name for flag, name in meanings.items() if name in ("model", "adapter", "made")}
        given = defaults | dict(zip(places, _bare_words(command, len(places)), strict=False))
        given |= {name: words[0] for flag, name in used.items() if (words := command.flags[flag])}
        if "swift" in program and "adapter" in given and "--merge_lora" in command.flags:
            given.setdefault("made", f"{given['adapter']}-merged")
        if (made := given.pop("made", None)) and given and "$" not in f"{made}{given}":
            draft.conversions.append(Conversion(command.at, made, given))
            where, unused = paste.where("conversion", command.at), ", ".join(sorted(command.flags.keys() - used))
            draft.read.append(f"{where} makes {made} from {' and '.join(given.values())}.")
            draft.ignored += [f"{where}: {unused}. No lane converts anything."] * bool(unused)
            paste.take(command.at, command.end)


def _bare_words(command: Command, wanted: int) -> list[str]:
    """They may follow a flag's value. Two are a GGUF file and its copy, which may also follow a switch."""
    if wanted == 2:
        words = [*command.positional, *(word for each in command.flags.values() for word in each)]
        return [each for each in words if each.endswith(".gguf") and "imatrix" not in each.lower()][:2]
    return [*command.positional, *(word for each in command.flags.values() for word in each[1:])]


def last_made(draft: ParseState) -> list[LaneDraft]:
    """Where a report shows no run that fails, it is about what it made last."""
    last = sorted(draft.conversions, key=lambda each: each.at)[-1:]
    return [LaneDraft(each.at, "conversion", "converted", {"model": each.made}, is_whole=False) for each in last]


def origin_of(model: Any, draft: ParseState) -> dict[str, Any]:
    """The settings that load what it was made from, through every step back to the last merge."""
    origin: dict[str, Any] = {}
    for each in sorted(draft.conversions, key=lambda each: -each.at):
        if "adapter" not in origin and _last_part(each.made) == _last_part(origin.get("model", model)):
            origin = each.source
    return origin


def _last_part(path: Any) -> str:
    """The next command may run in another folder, or in a container."""
    return re.split(r"[/\\]", str(path).rstrip("/\\"))[-1]

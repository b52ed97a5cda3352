"""Commands that merge, convert or quantize. What went in is the reference for what came out."""

import re
from itertools import chain
from posixpath import normpath
from typing import Any

from workbench.inputs.issues.commands import Command, commands_in
from workbench.inputs.issues.draft import Conversion, LaneDraft, ParseState
from workbench.inputs.issues.flags import SPELLINGS, is_on, plain_name
from workbench.inputs.issues.judgements import Said, said_before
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
_SWITCH = re.compile(r"--(?:verbose|remote|use-temp-file|search-scale|pure|(?:no|allow|leave|keep)-\S+)")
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
        given: dict[str, Any] = defaults | dict(zip(places, _bare_words(command), strict=False))
        for flag, name in ((flag, name) for flag, name in used.items() if command.flags[flag]):
            words = command.flags[flag]
            given[name] = words if name == "adapter" and len(words) > 1 else words[0]
        merges = "swift" in program and is_on(command.given.get("--merge_lora", False))
        if merges and isinstance(adapter := given.get("adapter"), str):
            given.setdefault("made", f"{adapter.rstrip('/')}-merged")
        if (
            (made := given.pop("made", None))
            and given
            and "$" not in f"{made}{given}"
            and "--mmproj" not in command.flags
        ):
            draft.conversions.append(Conversion(command.at, made, given))
            where, unused = paste.where("conversion", command.at), ", ".join(sorted(command.flags.keys() - used))
            draft.read.append(f"{where} makes {made} from {' and '.join(map(str, given.values()))}.")
            draft.ignored += [f"{where}: {unused}. No lane converts anything."] * bool(unused)
            paste.take(command.at, command.end)


def _bare_words(command: Command) -> list[str]:
    """They may follow a switch, or a flag's value."""
    later = (each[not _SWITCH.fullmatch(flag) :] for flag, each in command.flags.items())
    return [*command.positional, *(word for each in later for word in each)]


def unrun_results(setups: list[LaneDraft], paste: Paste, draft: ParseState) -> list[LaneDraft]:
    """Where a report shows no run that fails, it is about what it made in the end."""
    if not all(each.works for each in setups):
        return []
    loads = (each.source for each in draft.conversions), (each.settings | each.checkpoint for each in setups)
    loaded = {_last_part(each.get("model")) for each in chain(*loads)}
    ends = [each for each in draft.conversions if _last_part(each.made) not in loaded]
    # The words above a run are not about a conversion below it.
    since = {each.at: max((run.at for run in setups if run.at < each.at), default=-1) for each in ends}
    ends = [each for each in ends if said_before(paste, each.at, since[each.at]) is not Said.WORKS]
    return [LaneDraft(each.at, "conversion", "converted", {"model": each.made}, is_whole=False) for each in ends]


def origin_of(model: Any, draft: ParseState) -> dict[str, Any]:
    """The settings that load what it was made from, through every step back to the last merge."""
    origin: dict[str, Any] = {}
    # People write one placeholder for every path.
    left = [each for each in draft.conversions if each.made != each.source.get("model")]
    while "adapter" not in origin and (step := _maker_of(origin.get("model", model), left)):
        origin = step.source
        left.remove(step)
    return origin


def _maker_of(model: Any, conversions: list[Conversion]) -> Conversion | None:
    """The next command may run in another folder or in a container, so a file's name will do if only one has it."""
    exact = [each for each in conversions if normpath(each.made) == normpath(str(model))]
    makers = exact or [each for each in conversions if _last_part(each.made) == _last_part(model)]
    return makers[0] if len({str(each.source) for each in makers}) == 1 else None


def _last_part(path: Any) -> str:
    return re.split(r"[/\\]", str(path).rstrip("/\\"))[-1]

"""Settings and flags that stand in no command, call or request. Each is used or listed."""

import re
from collections.abc import Iterator

from workbench.chat.openai import mapping
from workbench.inputs.issues.draft import MOST_KEPT, LaneDraft, first_matches
from workbench.inputs.issues.flags import LOOSE, SAMPLING, plain_name, point_out, set_flags
from workbench.inputs.issues.paste import Paste

_IN_PROSE = {"温度": "temperature"} | dict.fromkeys(("重复惩罚", "rep_pen", "rep_penalty"), "repetition_penalty")
# By their letters alone, since people write TopP and top-p.
_NAMES = {name.replace("_", ""): name for name in sorted({*LOOSE, *_IN_PROSE})}
_SETTING = re.compile(
    rf"""(?ai)(?<![A-Za-z0-9_-])(?:--)?(?!(?-i:topk))({"|".join(_NAMES.values()).replace("_", "[-_ ]?")})"""
    r"""["'`*]{0,2}(?: {0,20}[=:：] {0,4}| {1,30}+(?:of |is |was (?=set))?(?:sets? )?(?:to )?| ?设?置?[为是成] ?"""
    r"""|(?<=度)(?=[012](?!\d))|(?<=罚))"""
    r"""[`"']?(-?\d{1,20}+(?:\.\d{1,20}+|(?:,\d{3})++|,\d{1,2}+(?![,\]]))?+|true|false)(?!\.?\w)"""
)
_GREEDY = re.compile(r"(?i)(?<!non-)(?<!not )\bgreedy (?:decoding|output|search|sampling|generation)|贪[心婪]解码")
_FLAG = re.compile(
    r"(?<![\w-])(--[a-z][\w-]{1,60}+)(?:[ =](?!-+[a-z])([\w./:-]{1,80}+)(?<!-)(?=[`\n]| +[-\\]|\Z|[,，。]))?", re.ASCII
)
_NAMED = re.compile(r"""(?<![\w-])(\w{1,60}+)["']? {0,12}[=:] ?["']?([\w.-]{0,40}\w)""", re.ASCII)
_SHORT_FLAG = re.compile(r"""(?<=[`'"])(-[a-z]{1,4})(?:[`'"]| ([\w.]{1,20})(?=[` ]))""")
_OF_AN_ENGINE = re.compile(r"\b((?:VLLM|SGLANG|OLLAMA|GGML|LLAMA_ARG)_\w{1,60})(?:=|: (?!no\b))[\"']?([\w./-]{1,80})")
_OF_GENERATING = re.compile(
    r"\w*dtype|quantization|template|padding_side|load_in_\w+|max_(?:\w+_)?len\w*|num_(?:ctx|beams)"
    r"|\w+_(?:penalty|p|thinking|parallel_size|special_tokens)|tool_choice|enforce_eager|use_cache|response_format"
)
_OF_ANOTHER_PROGRAM = re.compile(r"\b(?:pip3?|uv|conda|apt|apt-get|git|cmake|curl|nvcc|np[mx]) |--version")
_TRIED = re.compile(
    r"(?i)\b(?:tr(?:y|ied|ying)|even|also|if|unless|should|(?<!the )recommend\w*|fix\w*|help\w*|works?)\b|试|即使"
)
# Any other sentence, such as "That works", may still speak of the values before it.
_ANOTHER_STATEMENT = re.compile(
    r"(?<=[\w)`][.?]) (?=(?:The (?:same )?model|I|We|My|Someone|Any\w+|Once|Is|Can|How)\b)"
    r"|, but (?=(?:I|we) (?:am |are )?us(?:e|ing) )"
)
_TRAINS = re.compile(r"--train\b|learning.rate|train.epochs|swift sft|TrainingArguments|SFTConfig")


def read_loose_settings(setups: list[LaneDraft], paste: Paste) -> None:
    stated, mentions = LaneDraft(0, "", ""), list(_mentions(paste))
    in_use = {(name, value) for name, value, at in mentions if _is_in_use(paste, at)}
    # Two values of one setting show two set-ups, and which of them the other settings belong to is unknown.
    if len(in_use) == len(dict(in_use)):
        set_flags(stated, dict(sorted(in_use)))
    used = set()
    for setup in (each for each in setups if not each.is_whole):
        for name, value in stated.settings.items():
            if name in setup.assumed or name not in setup.settings:
                setup.settings[name], setup.assumed[name] = value, "the report states it outside the run that was read"
                used |= {name, "do_sample"} if name == "temperature" and value == 0 else {name}
    unused = [f"{name} {value}" for name, value, _ in mentions if name not in used or (name, value) not in in_use]
    unused += _flags_and_other_settings(paste, stated)
    unused = [each for each in unused if not any(_holds(setup, *each.split(" ", 1)) for setup in setups if " " in each)]
    for setup in setups:
        setup.risks |= {} if setup.works else stated.risks
        outside = (each for each in unused if not _has_typed(setup, *each.replace("=", " ", 1).split(" ", 1)))
        setup.ignore(outside, "seen outside the run that was read, and not used")


def _has_typed(setup: LaneDraft, flag: str, *value: str) -> bool:
    """Prose repeats the flags of the command."""
    typed = (setup.served_by or setup).typed
    return flag in typed and {*value} <= {*typed[flag]}


def _holds(setup: LaneDraft, name: str, value: str) -> bool:
    own = (mapping(setup.settings.get("chat_template_kwargs")) | setup.settings).get(name)
    return own is not None and len({_without_last_zeros(str(each).lower()) for each in (own, value)}) == 1


def _without_last_zeros(value: str) -> str:
    return value.rstrip("0").rstrip(".") if "." in value else value


def _mentions(paste: Paste) -> Iterator[tuple[str, str, int]]:
    """Each setting with its value and its place."""
    for found in first_matches(_SETTING, paste.rest(), 4 * MOST_KEPT):
        name = _NAMES[re.sub("[-_ ]", "", found[1].casefold())]
        name = (SAMPLING | _IN_PROSE).get(name, name)
        # A comma parts the thousands of a count, and is the decimal mark of anything else.
        value = found[2].lower().replace(",", "" if name in ("max_new_tokens", "seed", "top_k") else ".")
        yield name, value.removesuffix(".0"), found.start()
    yield from (("temperature", "0", each.start()) for each in first_matches(_GREEDY, paste.rest()))


def _is_in_use(paste: Paste, at: int) -> bool:
    before, after = paste.line_around(at)
    sentence = _ANOTHER_STATEMENT.split(before)[-1] + _ANOTHER_STATEMENT.split(after[:300])[0]
    trains = after.lstrip("-").startswith("seed") and _TRAINS.search(paste.text, max(0, at - 400), at + 200)
    return not (
        _TRIED.search(sentence) or trains or (before + after).lstrip().startswith("#") or paste.is_in_a_remedy(at)
    )


def _flags_and_other_settings(paste: Paste, stated: LaneDraft) -> list[str]:
    """No lane takes these. Those that often cause faults are pointed out in `stated`."""
    text = paste.rest()
    flags = [*first_matches(_FLAG, text, 4 * MOST_KEPT), *first_matches(_SHORT_FLAG, text)]
    flags = [each for each in flags if not _OF_ANOTHER_PROGRAM.search(paste.line_around(each.start())[0] + each[0])]
    flags += first_matches(_OF_AN_ENGINE, paste.text)
    named = [each for each in first_matches(_NAMED, text, 16 * MOST_KEPT) if each[1] not in LOOSE]
    for found in (*flags, *(each for each in named if "_" in each[1])):
        if _is_in_use(paste, found.start()):
            point_out(stated, found[1], plain_name(found[1]), found[2] or True)
    listed = [each[0].replace('"', "").rstrip("`'") for each in flags if plain_name(each[1]) not in LOOSE]
    return listed + [f"{each[1]} {each[2]}" for each in named if _OF_GENERATING.fullmatch(each[1])][:MOST_KEPT]

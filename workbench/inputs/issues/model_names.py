"""The models that a report mentions, and which of them it is about."""

import re

from workbench.inputs.issues.draft import first_matches
from workbench.inputs.issues.gpus import GPU
from workbench.inputs.issues.judgements import Said, clauses
from workbench.inputs.issues.keywords import COMMENTED_OUT
from workbench.text.names import IN_THE_HUBS_CACHE

_SIZE = r"\d[bBmM](?![a-z]|\d[a-z\d])"
_OF_A_MODEL = rf"{_SIZE}|[Ii]nstruct|-[Cc]hat|GGUF|pt2|[A-Z][a-z]?[a-z]?\d|\d-[a-zA-Z]|-[mrv]?\d"
# Surest first: a Hub id or link, a GGUF file, a name in Ollama's library, and a name with a size in it.
_MODELS = (
    r"(?:(?<![\w./@-])|(?<=huggingface\.co/)|(?<=hf\.co/))(?![\w-]{0,40}\d[bB]\b)[A-Za-z0-9][\w-]{1,40}+/"
    rf"(?=[A-Za-z][\w.-]{{0,80}}?(?:{_OF_A_MODEL}))[\w.-]{{2,95}}\w"
    r"(?:/[\w./-]{1,200}\.gguf|(?<=GGUF):[\w-]{2,20}|(?![\w:-]|\.\w|/(?!tree|blob|\s)))",
    r"(?<=huggingface\.co/)(?!docs|blog|spaces|datasets|papers|collections|api|settings)[\w-]{1,40}/[\w.-]{1,95}\w",
    r"(?<![\w./:\\-])[\w./-]{1,200}\.gguf\b|(?<=ollama\.com/library/)[\w.:-]{0,60}\w",
    rf"(?<![\w./:-])[A-Za-z][a-z0-9.-]{{2,40}}+:(?:latest|[\w.-]{{0,20}}?{_SIZE}(?:[\w-]{{0,40}}\w)?)",
    rf"(?<![\w./:#-])(?!GPU-)[A-Za-z][\w.]{{1,30}}+(?:-[\w.]{{1,20}}){{0,4}}?-[\d.x]{{0,5}}{_SIZE}(?:-[\w.]{{0,19}}\w){{0,5}}",
)
_STATED_MODEL = re.compile(
    r"""(?im)(?:^[ \t*"-]{0,8}model["*]{0,2}[:：][ *]{1,4}|--model(?:[-_]path)?[ =])"""
    r"""[`"]?([\w./:-]{3,120}+)[`"]?(?=,?$| {1,8}[(\\-])"""
)
_BASE_MODEL = re.compile(r"(?m)^base_model: ([\w./-]{3,120})$")
# A form's field may give a name in plain words.
_FIELD_OF_A_MODEL = re.compile(r"(?im)^(?:#{2,4} models?\n\n?|[-* ]{0,4}model\**: [* ]*)([a-z][\w .-]{2,60}+)(?=,|$)")
_SAVED_TO = re.compile(
    r"(?i)(?:\btrain|tun(?:e|ing)|merg|\b(?:sft|dpo|grpo)\b).{0,200}?\b(?:and|then|I|we) (?:sav|export)ed "
    r"(?:it |the (?:\w+ )?(?:model|result) )?(?:to|in|as|at) `?((?:\.{0,2}|~)/[\w./-]{0,120}\w)"
)
# A parser and a class are named after a family too.
_NO_MODEL = re.compile(
    r"parser[ =]\S{1,40}|\b[A-Z]\w{1,60}?(?:For[A-Z]\w{1,60}|Model|Config|Parser|tector|Tokenizer)\b"
)
FAMILY = re.compile(
    r"(?<![\w./:-])(?:code|chat)?(llama|qwen|gemma|phi|mi[sx]tral|glm|deepseek|kimi|granite|baichuan|intern(?:lm)?|minimax)"
    r"(?:-?vl|-coder)?[- ]?[vrkm]?\d(?:[a-z\d.-]{0,40}[a-z\d])?+(?:(?<=q\d)_\w{1,4})?"
    r"(?: (?:vl|mini|coder|math|omni|vision|nano|small|medium|large|flash|air|scout|maverick|moe)\b){0,2}"
    r"(?: [\d.]{1,4}b\b| \([\d.]{1,4}b\))?(?:(?<=b) instruct\b)?(?!_)",
    re.ASCII | re.IGNORECASE,
)


def mentioned_models(text: str, roughly: bool) -> list[str]:
    """Those that are labelled, then the surest names. `roughly` allows a family's release, such as "Gemma 3"."""
    text = COMMENTED_OUT.sub(lambda comment: " " * len(comment[0]), re.sub("[\u2010\u2011]", "-", text))
    text = re.sub(r"hf-mirror\.com|modelscope\.cn/models", "huggingface.co", text)
    text = re.sub(r"(?i)(?<=gguf)/(?:blob|resolve)/main(?=/)", "", text)
    text = re.sub(rf"(?<!\S)(?:\S{{0,200}}/)?{IN_THE_HUBS_CACHE.pattern}\S*", r"\1/\2", text)
    stated = [each[1] for each in first_matches(_STATED_MODEL, text) if re.match(r"(?!.*://).*[\d/]", each[1])]
    found = (each[0] for pattern in _MODELS for each in first_matches(re.compile(pattern, re.ASCII), text))
    names = [each for each in found if not each.endswith((".py", ".yaml", ".json", ".sh", ".jinja"))]
    names = [each for each in names if not GPU.fullmatch(each.partition("/")[0])]
    # A report goes on to name models that work, or that only embed.
    family = FAMILY.search(text.lstrip().partition("\n")[0])
    names.sort(key=lambda name: bool(family and family[1].lower() not in name.lower()))
    names += [each[1].strip() for each in first_matches(_FIELD_OF_A_MODEL, text) if re.search(r"\d", each[1])]
    names += [each[1] for each in first_matches(_BASE_MODEL, text)]
    rough = (each[0] for each in first_matches(FAMILY, _NO_MODEL.sub(" ", text)) if roughly)
    return [*stated, *names, *rough]


def broken_model(names: list[str], lines: list[str], text: str) -> str | None:
    """The first of those mentioned, by its fullest name, unless it is said to work and another is said to fail."""
    judged = [(words.lower(), said) for line in lines for words, said in clauses(line)]
    verdicts = {name: {said for words, said in judged if _is_in(name, words)} - {None} for name in names}
    if not (name := next(iter(names), None)):
        return None
    if verdicts[name] == {Said.WORKS}:
        others = (each for each in names if each.lower() not in name.lower())
        name = next((each for each in others if verdicts[each] == {Said.FAILS}), name)
    # A title shortens a name, and a form's field leaves out its owner.
    is_short = "/" not in name and name in text.partition("\n")[0] and text.count(name) == 1
    spelt_out = re.compile(r"\d?-".join(map(re.escape, name.split("-"))) + "-", re.IGNORECASE)
    fuller = [each for each in names if each.endswith(f"/{name}") or (is_short and spelt_out.match(each))]
    fuller += [each for each in names if each.lower() == f"{name} instruct".lower()]
    if FAMILY.fullmatch(name) and not re.search(_SIZE, name):
        fuller += [each for each in names if re.match(rf"(?i){re.escape(name)}(?:\.\d)? [\d.]+b", each)]
    return next((each for each in fuller if verdicts[each] != {Said.WORKS}), name)


def saved_result(lines: list[str]) -> str | None:
    """Where the reporter says that a fine-tune or a merge went. The model that they name is then only its base."""
    saved = (found[1] for line in lines if (found := _SAVED_TO.search(line[:1_000])))
    return next((each for each in saved if not re.search("(?i)lora|adapter", each)), None)


def _is_in(name: str, words: str) -> bool:
    """Rather than only the start of another's name, such as its quantized copy."""
    return bool(re.search(rf"{re.escape(name.lower())}(?!-[a-z\d])", words))

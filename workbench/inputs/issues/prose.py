"""The reporter's own words: the symptom, and the prompt and model that they mention."""

import re
from collections.abc import Iterator
from itertools import islice, pairwise
from typing import NamedTuple

from workbench.analysis.plain_text import text_findings
from workbench.inputs.issues import keywords as words
from workbench.inputs.issues.draft import MOST_KEPT, first_matches
from workbench.inputs.issues.judgements import Said, clauses
from workbench.inputs.issues.passages import Passage, is_of_a_log, is_of_a_machine
from workbench.text.display import shortened

_SYMPTOM_LENGTH = 500
TEXT_LANGUAGES = ("", "text", "txt", "plaintext", "plain", "console", "json", "markdown", "md", "output", "none")
_NAME_LIKE = re.compile(r"[\w./:=<>|@-]+(?:\(\))?|.*(?:Error|--\w|[a-z]_[a-z]|codec ).*", re.ASCII)
_SIZE = r"\d[bBmM](?![a-z]|\d[a-z\d])"
_OF_A_MODEL = rf"{_SIZE}|[Ii]nstruct|-[Cc]hat|GGUF|pt2|[A-Z][a-z]?[a-z]?\d|\d-[a-zA-Z]|-\d"
# Surest first: a Hub id or link, a GGUF file, a name in Ollama's library, and a name with a size in it.
_MODELS = (
    r"(?:(?<![\w./@-])|(?<=huggingface\.co/)|(?<=hf\.co/))(?![\w-]{0,40}\d[bB]\b)[A-Za-z0-9][\w-]{1,40}+/"
    rf"(?=[A-Za-z][\w.-]{{0,80}}?(?:{_OF_A_MODEL}))[\w.-]{{2,95}}\w"
    r"(?:/[\w./-]{1,200}\.gguf|(?<=GGUF):\w{2,20}|(?![\w:-]|\.\w|/(?!tree|blob|\s)))",
    r"(?<=huggingface\.co/)(?!docs|blog|spaces|datasets|papers|collections|api|settings)[\w-]{1,40}/[\w.-]{1,95}\w",
    r"(?<![\w./:\\-])[\w./-]{1,200}\.gguf\b|(?<=ollama\.com/library/)[\w.:-]{0,60}\w",
    rf"(?<![\w./:-])[a-z][a-z0-9.-]{{2,40}}+:(?:latest|[\w.-]{{0,20}}?{_SIZE}(?:[\w-]{{0,40}}\w)?)",
    rf"(?<![\w./:-])(?!GPU-)[A-Za-z][\w.]{{1,30}}+(?:-[\w.]{{1,20}}){{0,4}}?-[\d.x]{{0,5}}{_SIZE}(?:-[\w.]{{0,19}}\w){{0,5}}",
)
_STATED_MODEL = re.compile(
    r"""(?im)(?:^[ \t*"-]{0,8}model["*]{0,2}[:：][ *]{1,4}|--model[ =])[`"]?([\w./:-]{3,120}+)[`"]?(?=,?$| [(\\-])"""
)
# A form's field may give a name in plain words.
_FIELD_OF_A_MODEL = re.compile(r"(?im)^(?:#{2,4} models?\n\n?|[-* ]{0,4}model\**: [* ]*)([a-z][\w .-]{2,60}+)(?=,|$)")
FAMILY = re.compile(
    r"(?<![\w./:-])(?:code|chat)?(llama|qwen|gemma|phi|mi[sx]tral|glm|deepseek|kimi|granite|baichuan|internlm)"
    r"(?:-?vl)?[- ]?[vrk]?\d(?:[a-z\d.-]{0,40}[a-z\d])?+(?:(?<=q\d)_\w{1,4})?(?: [\d.]{1,4}b\b| \([\d.]{1,4}b\))?(?!_)",
    re.ASCII | re.IGNORECASE,
)
_COMMENTED_OUT = re.compile(r"#[ \t]*+(?:[\w.]++ ?=|(?:model|path|[a-z]++_\w++):)[^\n]*+")
_TITLE = re.compile(r"[#\s]{0,8}(?:\[[A-Za-z ]{1,20}(?:\]:?|:)|(?:Eval |Misc\. )?(?i:bug):|Title:) ?(.+)|# (.+)")
_POINTS_ELSEWHERE = re.compile(
    r"(?i)see |\d+ tokens|as (?:above|below)|attached|curl |https?:|!?\[[^]]{0,200}\]\(|<img|如[下图]|见"
)
_OF_A_PROGRAM = re.compile(r"""\W{0,4}[}\]]|.*["'] \+$""", re.MULTILINE)
_ONE_TURN = re.compile(r"""\[\{["']role["']: ?["']user["'], ?["']content["']: ?(["'])([^\\\n]{1,2000}?)\1\}\]""")
_PROMPT_FLAG = re.compile(r"""(?<!\S)--prompt[ =](["'])([^\\$\n]{1,2000}?)\1(?!\S)""")
# No name of a field or a file repeats like this.
STUTTER = re.compile(r"([^\s\d.]{1,20}?)\1{3}|(<[^\s<>]{1,20}>)\2\2")
_AROUND, _NEAR = 40, 28


class Mention(NamedTuple):
    """`text` was found at `at`, and `why` it is taken for what it is, unless the report says so itself."""

    at: int
    text: str
    why: str = ""


def is_of_what_works(lead: str) -> bool:
    """Whether it introduces what was expected, or what works."""
    meanings = [meaning for _, meaning in clauses(re.split(r"[.。!?] ", lead.rstrip("*:： "))[-1]) if meaning]
    return bool(meanings) and meanings[-1] is not Said.FAILS and not words.INSTEAD.search(lead)


def wished_for(passages: list[Passage]) -> tuple[str, bool]:
    """What the report says that it expected, and whether that is a behaviour and so no reply's words."""
    labels = ((each, words.LABEL.fullmatch(each.lead.strip("#*: ") + ":")) for each in passages)
    headed = ((each.text, "behav" in label[0].lower()) for each, label in labels if label and label["wish"])
    return next(((each.text, bool(each.why)) for each in labelled(passages, "wish")), None) or next(headed, ("", False))


def quoted_prompt(passages: list[Passage], has_an_error: bool, output_at: int) -> Mention | None:
    """Of several that are labelled, the one that the output answers."""
    if sure := [each for each in islice(labelled(passages, "prompt"), MOST_KEPT) if not each.why]:
        earlier = [each for each in sure if each.at < output_at]
        why = "the quoted output follows it. Earlier turns are left out"
        return earlier[-1]._replace(why=why) if len(earlier) > 1 else sure[0]
    for each in passages:
        if (turn := _ONE_TURN.search(each.text)) and not is_of_what_works(each.lead[-200:]):
            return Mention(each.at, turn[2], "the report shows it as a user's turn")
        plain = not each.mixed and each.language in TEXT_LANGUAGES and not is_of_a_machine(each.text)
        is_asked = each.is_introduced and speaks_of_asking(re.split(r"[.。] ", each.lead[-120:].strip("_"))[-1])
        if plain and is_asked and (each.set_off or words.QUOTATION.fullmatch(each.lines[0])):
            return Mention(each.at, each.text if each.set_off else each.lines[0][1:-1], "it follows a word for asking")
    quoted = [(each.at, *found) for each in passages if not each.set_off for found in quotations(each)]
    quoted = [each for each in quoted[:MOST_KEPT] if not (text_findings(each[2]) or STUTTER.search(each[2]))]
    quoted = [each for each in quoted if not re.search(r"(?i)system.?(?:prompt|message).{0,28}$|系统提示", each[1])]
    for at, before, text, after in quoted:
        if (speaks_of_asking(before[-_NEAR:]) or words.ASKING.search(after[:8])) and not is_of_what_works(after[:32]):
            return Mention(at, text, "the report quotes it where it speaks of asking")
    if len(quoted) == 1 and not words.ANSWERING.search(quoted[0][1]) and (has_an_error or quoted[0][2][-1] in "?？"):
        return Mention(quoted[0][0], quoted[0][2], "it is the one text that the report quotes")
    return None


def flagged_prompt(passages: list[Passage], model: str) -> Mention | None:
    """In the command of a program that has no table. Of several that differ, only the one beside the model."""
    flags = [(each, flag[2]) for each in passages for flag in first_matches(_PROMPT_FLAG, each.text)]
    flags = [(each, text) for each, text in flags if not is_of_what_works(each.lead[-200:])]
    flags = [(each, text) for each, text in flags if each.is_introduced and model in each.lead] or flags
    is_sure = len({text for _, text in flags}) == 1
    return Mention(flags[0][0].at, flags[0][1], "a command gives it as --prompt") if is_sure else None


def speaks_of_asking(lead: str) -> bool:
    """Of asking and answering, what is named last introduces what follows."""
    asking, answering = ([each.end() for each in cue.finditer(lead)] for cue in (words.ASKING, words.ANSWERING))
    return max(asking, default=0) > max(answering, default=0)


def labelled(passages: list[Passage], kind: str) -> Iterator[Mention]:
    for passage in (each for each in passages if not each.language.startswith("py")):
        text, lead = passage.text, passage.lead[-200:]
        labels = first_matches(words.LABEL, text)
        is_a_dialogue = {"prompt", "output"} <= {label.lastgroup for label in labels}
        for label, end in zip(labels, [*(each.start() for each in labels[1:]), None], strict=False):
            is_actual, said = "actual" in label[0].lower(), text[label.end() : end].strip()
            is_praised = (passage.set_off or passage.is_introduced) and not is_actual and is_of_what_works(lead)
            if not (label[kind] and said) or (kind == "output" and is_praised):
                continue
            is_code = kind == "prompt" and (is_of_a_log(said.partition("\n")[0]) or _OF_A_PROGRAM.match(said))
            if is_code or (kind != "wish" and _POINTS_ELSEWHERE.match(said)):
                continue
            # A line that starts with another speaker's name ends a prompt.
            if kind != "output":
                said = re.split(r"\n\S{1,40}[:：] " if passage.set_off or end else "\n", said)[0]
            quoted = words.QUOTATION.fullmatch if passage.set_off or kind == "prompt" else words.QUOTATION.match
            whole = quoted(said) if kind != "wish" else None
            is_sure = is_a_dialogue or not words.AMBIGUOUS_LABEL.fullmatch(label[kind]) or is_actual or whole
            # Outside a block, what follows "Output:" is as often a description.
            describes = kind == "output" and not (passage.set_off or whole) and words.DESCRIBING.search(said)
            # A quotation that never closes was not copied to its end.
            is_cut = kind == "prompt" and said[0] in '"“' and not re.search('["”]', said[1:])
            is_in_doubt = is_cut or not is_sure or (describes and (is_actual or not is_a_dialogue))
            doubt = "its label may mean something else" if is_in_doubt else ""
            yield Mention(passage.at + label.start(), whole[whole.lastindex or 0] if whole else said, doubt)


def quotations(passage: Passage) -> Iterator[tuple[str, str, str]]:
    """Each with the words before and after it."""
    for line in passage.lines[:MOST_KEPT]:
        for found in () if is_of_a_machine(line) else first_matches(words.QUOTATION, line[:8_000], 8):
            text = found[found.lastindex or 0]
            is_a_word = found[0][0] != "`" and text.isalpha()
            if is_a_word or STUTTER.search(text) or not _NAME_LIKE.fullmatch(text):
                yield line[max(0, found.start() - _AROUND) : found.start()], text, line[found.end() :][:_AROUND]


def mentioned_models(text: str, roughly: bool) -> list[str]:
    """Those that are labelled, then the surest names. `roughly` allows a family's release, such as "Gemma 3"."""
    text = _COMMENTED_OUT.sub(lambda comment: " " * len(comment[0]), re.sub("[\u2010\u2011]", "-", text))
    text = re.sub(r"(?i)(?<=gguf)/(?:blob|resolve)/main(?=/)", "", text)
    text = re.sub(r"(?<!\S)(?:\S{0,200}/)?models--([\w.-]{1,60}?)--([\w.-]{1,95})\S*", r"\1/\2", text)
    stated = [each[1] for each in first_matches(_STATED_MODEL, text) if re.match(r"(?!.*://).*[\d/]", each[1])]
    found = (each[0] for pattern in _MODELS for each in first_matches(re.compile(pattern, re.ASCII), text))
    names = [each for each in found if not each.endswith((".py", ".yaml", ".json", ".sh", ".jinja"))]
    # A report goes on to name models that work, or that only embed.
    family = FAMILY.search(text.lstrip().partition("\n")[0])
    names.sort(key=lambda name: bool(family and family[1].lower() not in name.lower()))
    names += [each[1].strip() for each in first_matches(_FIELD_OF_A_MODEL, text) if re.search(r"\d", each[1])]
    return [*stated, *names, *(each[0] for each in first_matches(FAMILY, text) if roughly)]


def broken_model(names: list[str], lines: list[str], text: str) -> str | None:
    """The first of those mentioned, by its fullest name, unless it is said to work and another is said to fail."""
    judged = [(words.lower(), said) for line in lines for words, said in clauses(line)]
    verdicts = {name: {said for words, said in judged if name.lower() in words} - {None} for name in names}
    if not (name := next(iter(names), None)):
        return None
    if verdicts[name] == {Said.WORKS}:
        others = (each for each in names if each.lower() not in name.lower())
        name = next((each for each in others if verdicts[each] == {Said.FAILS}), name)
    # A title shortens a name, and a form's field leaves out its owner.
    is_short = "/" not in name and name in text.partition("\n")[0] and text.count(name) == 1
    spelt_out = re.compile(r"\d?-".join(map(re.escape, name.split("-"))) + "-", re.IGNORECASE)
    fuller = (each for each in names if each.endswith(f"/{name}") or (is_short and spelt_out.match(each)))
    return next((each for each in fuller if verdicts[each] != {Said.WORKS}), name)


def prose_lines(passages: list[Passage]) -> list[str]:
    lines = (line for each in passages if not each.set_off for line in each.lines)
    # A title's "[Bug]" judges nothing.
    untagged = (title[1] or title[2] if (title := _TITLE.match(line)) else line for line in lines)
    return list(islice((line for line in untagged if not is_of_a_machine(line)), 4 * MOST_KEPT))


def symptom(passages: list[Passage], output: str) -> str:
    said: list[str] = []
    for passage in passages:
        lead = passage.lead.replace("eproduc", "") if said and passage.lead.startswith("#") else ""
        is_elsewhere = words.WISHING.search(lead) or words.OF_THE_SET_UP.search(lead)
        aside = passage.set_off or is_elsewhere or words.OF_A_FORM.fullmatch(passage.heading)
        if aside or (output and passage.text.strip() in output) or sum(map(len, said)) > _SYMPTOM_LENGTH:
            continue
        for line in passage.lines[:MOST_KEPT]:
            if not said and (title := _TITLE.match(line)):
                said.append(title[title.lastindex or 0].strip())
                continue
            text = " ".join(line[: 2 * _SYMPTOM_LENGTH].lstrip("#> ").split())
            is_a_caption = len(text.encode()) < 24 and text.endswith((":", "："))
            is_code = is_of_a_machine(line) or _COMMENTED_OUT.match(line.lstrip())
            describes = words.INSTEAD.match(text) and not output
            is_labelled = words.LABEL.match(line) and not describes
            if re.search(r"[^\W\d]{2}", text) and not (is_a_caption or is_code or is_labelled):
                # A colon introduces something that is not kept here.
                said.append(re.sub(" ?[:：]$", " …", text))
    # A line that goes on in small letters was only wrapped.
    ended = [f"{one}." if one[-1:].isalnum() and not then[:1].islower() else one for one, then in pairwise(said)]
    return shortened(" ".join([*ended, *said[-1:]]), _SYMPTOM_LENGTH)

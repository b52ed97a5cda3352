"""The prompt that a report gives outside any run: under a label, in a flag or a variable, or in a sentence."""

import re
from collections.abc import Iterator
from itertools import islice

from workbench.analysis.plain_text import text_findings
from workbench.inputs.issues import keywords as words
from workbench.inputs.issues import prose
from workbench.inputs.issues.draft import MOST_KEPT, first_matches
from workbench.inputs.issues.passages import Passage, is_of_a_log, is_of_a_machine
from workbench.inputs.issues.paste import Paste
from workbench.inputs.issues.prose import Mention, is_of_what_works, speaks_of_asking

_ONE_TURN = re.compile(r"""\[\{["']role["']: ?["']user["'], ?["']content["']: ?(["'])([^\\\n]{1,2000}?)\1\}\]""")
_PROMPT_FLAG = re.compile(r"""(?<!\S)(?:--prompt[ =]|(?i:prompt)=)(["'])([^\\$\n]{1,2000}?)\1(?![\w"'])""")
_TYPED_QUESTION = re.compile(r"[❯»] (\w[^\n=/|]{1,200}[?？])\s*")
_VARIABLE = re.compile(r"(?i)(?:user_)?(?:prompt|question|query)")
# Marks of code, paths and types, and a blank at either end, where quotation marks were paired wrongly.
_NOT_SPEECH = re.compile(r"[\[\]{}\\|]|\w[_(]\w|::|[<>]=|^[\s#<]|[\s*]$|^\W*\d+(?:,\d+)*\W*$| = ")
# What may stand between a word for asking and a prompt of one word.
_JUST_ASKED = re.compile(
    r"(?i)(?:ask|typ|sen[dt]|say|prompt|input|问|输入)\w{0,3}(?: (?:it|is|was|just|like|such as|of|a))?\W{0,3}$"
)
_NEAR = 28


def quoted_prompt(
    passages: list[Passage], model: str, has_an_error: bool, output_at: int, paste: Paste
) -> Mention | None:
    """Of several that are labelled, the one that the output answers."""
    if sure := [each for each in islice(prose.labelled(passages, "prompt"), MOST_KEPT) if not each.why]:
        earlier = [each for each in sure if each.at < output_at]
        why = "the quoted output follows it. Earlier turns are left out"
        return earlier[-1]._replace(why=why) if len(earlier) > 1 else sure[0]
    places = _set_apart(passages), _in_sentences(passages, has_an_error), _in_code(passages, model, paste)
    return next((each for place in places for each in place), None)


def _set_apart(passages: list[Passage]) -> Iterator[Mention]:
    for each in passages:
        if (turn := _ONE_TURN.search(each.text)) and not is_of_what_works(each.lead[-200:]):
            yield Mention(each.at, turn[2], "the report shows it as a user's turn")
        if each.set_off and len(each.lines) > 1 and (typed := _TYPED_QUESTION.fullmatch(each.lines[0])):
            yield Mention(each.at, typed[1], "it is typed at the top of a block")
        is_code = is_of_a_machine(each.text) or is_of_a_log(each.text) or "\t" in each.lines[0]
        plain = not (each.mixed or is_code) and each.language in prose.TEXT_LANGUAGES
        # "When I send it, the server dies with:" introduces no prompt.
        last = re.split(r"[.。;] |, (?!for example|e\.g|such as|like)", each.lead[-120:].strip("_"))[-1]
        is_asked = plain and each.is_introduced and speaks_of_asking(last)
        if is_asked and (each.set_off or words.QUOTATION.fullmatch(each.lines[0])):
            yield Mention(each.at, each.text if each.set_off else each.lines[0][1:-1], "it follows a word for asking")


def _in_sentences(passages: list[Passage], has_an_error: bool) -> Iterator[Mention]:
    quoted = [(each.at, *found) for each in passages if not each.set_off for found in prose.quotations(each)]
    quoted = [each for each in quoted[:MOST_KEPT] if _reads_like_a_prompt(*each[1:3])]
    for at, before, text, after in quoted:
        # A cue belongs to the first quotation after it.
        near = re.split(r"""[`"“”]|\. |[。；]|，(?!比如|例如|如)""", before[-_NEAR:])[-1]
        if (speaks_of_asking(near) or words.ASKING.search(after[:8])) and not is_of_what_works(after[:32]):
            yield Mention(at, text, "the report quotes it where it speaks of asking")
    if len(quoted) == 1 and not words.ANSWERING.search(quoted[0][1]) and (has_an_error or quoted[0][2][-1] in "?？"):
        yield Mention(quoted[0][0], quoted[0][2], "it is the one text that the report quotes")


def _reads_like_a_prompt(before: str, text: str) -> bool:
    is_one_word = text.isascii() and " " not in text
    # What is called a prompt may hold a formula.
    speech = re.sub(r"(?<=\w)\(", "", text) if _JUST_ASKED.search(before) and text.count(" ") > 2 else text
    is_code = _NOT_SPEECH.search(speech) or is_of_a_machine(text) or is_of_a_log(text) or is_of_a_log(before)
    is_another = re.search(r"(?i)system.?(?:prompt|message).{0,28}$|系统提示", before)
    is_a_reply = (len(text) < 8 and words.FAILING.search(text)) or text_findings(text) or prose.STUTTER.search(text)
    return not (is_code or is_another or is_a_reply or (is_one_word and not _JUST_ASKED.search(before)))


def _in_code(passages: list[Passage], model: str, paste: Paste) -> Iterator[Mention]:
    """Of a program that has no table. Of several that differ, only the one beside the model."""
    flags = [(each, flag[2]) for each in passages for flag in first_matches(_PROMPT_FLAG, each.text)]
    flags = [(each, text) for each, text in flags if not is_of_what_works(each.lead[-200:])]
    flags = [(each, text) for each, text in flags if each.is_introduced and model in each.lead] or flags
    if len({text for _, text in flags}) == 1:
        yield Mention(flags[0][0].at, flags[0][1], "the report gives it as an argument")
    values = [(at, each) for at, name, each in paste.script.assignments if _VARIABLE.fullmatch(name)]
    # One with a blank still to fill is only a template.
    if len(values) == 1 and isinstance(text := values[0][1], str) and not re.search(r"\{\w*\}|^\W*$", text):
        yield Mention(values[0][0], text, "the report's code holds it in a variable")

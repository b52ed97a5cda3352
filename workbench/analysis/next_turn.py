"""A reply that runs past its end, into a turn that the model made up."""

import re
from collections.abc import Iterator
from itertools import islice

from workbench.analysis.asked import asks_for_tasks, speaks_of_a_dialogue
from workbench.analysis.catalogue import MISSED_STOP
from workbench.analysis.markers import TURN_END, TURN_START, is_in_code, leaves_a_fence_open
from workbench.analysis.text_finding import in_text, quotation
from workbench.chat.reasoning import find_thinking
from workbench.schema.trace import Finding

# Text after an end marker that is too long to be a stray word.
RAN_ON = 24

_NEW_TURN = re.compile(
    rf"\s*(?:(?:<s>|<bos>|{TURN_END.pattern})\s*){{0,4}}"
    rf"(?:{TURN_START.pattern}|(?:### ?)?(?i:user|human|assistant|system|instruction|question) ?[:：\n])"
)
# With a real line break, which a string in code would spell out.
_WHOLE_HEADER = re.compile(r"(?:<\|start_header_id\|>)+(?:user|assistant)<\|end_header_id\|>\n\n")
_GOES_ON_IN_LINE = re.compile(r"[\\,]| (?! *\n)")
_STRIKES_OUT = re.compile("<s[ >]")
_QUOTE_MARKS = "`'\"“‘(（"
_ENDS_A_REPLY = '.!?。！？…"”)）`'
# Spellings that only a prompt template uses.
_TEMPLATE_LABEL = re.compile(
    r"### ?(?:(?:Human|Assistant|User|Instruction) ?:|Human\Z)|GPT4 Correct (?:User|Assistant):"
    # In mid-line, "###" is no heading.
    r"|(?<=[.!?。！？] )\s?### ?(?:Question|Input|Response|質問|指示|入力|応答|返答|回答|问题|指令|질문|답변) ?[:：]"
    r"|(?<![\w-])(?:USER|ASSISTANT):\s"
    # The preambles of Vicuna's and Alpaca's templates.
    r"|A chat between a curious \w+ and an artificial|Below is an instruction that describes a task"
)
# A speaker's name, or what is left of a turn's header when its special tokens are stripped.
_SPEAKER = re.compile(
    r"\n(?:(?:User|(?:##? ?)?Human|Assistant|用户) ?[:：]"
    r"|(?:User|Human|Assistant|USER|ASSISTANT|user|assistant):?\Z|(?:user|assistant)\n)"
    r"|assistant\n\n| (?:Human|Assistant): "
)
_OF_A_TEMPLATE = re.compile(
    rf"(?:{TURN_START.pattern})\w{{0,9}}|\[/INST\]|{TURN_END.pattern}"
    r"|(?<!\w)(?:#+ ?)?(?:Human|HUMAN|User|USER|Assistant|ASSISTANT|AI|Instruction|Response|用户|助手) ?[:：]"
)
_ANY_SPEAKER = re.compile(r"(?m)^[ *#]{0,6}\w[\w .]{0,24}\*{0,2}[:：]")
_NAMED_ANYWHERE = re.compile(r"(?:^|(?<=\n)|(?<=[.!?。！？\s] )|(?=##))(?:#{1,4} ?)?([^\W\d]{2,16}) ?[:：]")
_NAMED = re.compile(rf"{_NAMED_ANYWHERE.pattern}\s*\Z")
_FIELD_BELOW = re.compile(r".{0,40}\n(?!AI|(?i:human|user|assistant)|用户|助手)\w[\w ]{0,24}[:：]")
_ROLES = {"human", "user", "assistant", "用户", "助手"}
_CUE = re.compile(r"\n(?:A|Answer|Solution|Response|Output|Assistant|AI|答案?|回答) ?[:：][^\n]{0,40}\s{0,4}\Z")
_OPENS_AN_ITEM = re.compile(r"(?m)^(?:Q|Question|Problem|Input|问题?|题目) ?[:：]")
_HEADS_A_TASK = re.compile(r"(?m)^(#{1,4} ?(?:Question|Problem|Instruction|Task|问题|题目))(?: ?[:：]| *$)")
_NUMBERED = re.compile(r"(?m)^(\d{1,3})[.)] ")
_HEADING = re.compile(r"(?m)^#{1,4} \S.*")
_INTRODUCES = re.compile(r"(?i)example|sample|instance|like this|follow|例")
_NAMES_A_FORMAT = re.compile(
    r"(?i)\b(?:prompt|chat|instruction|alpaca|llama|vicuna|training) (?:format|template|data)|chatml"
)
# A model that says what it is announces no dialogue.
_NAMES_ITSELF = re.compile(r"(?i)\b(?:I am|I['’]m|call me|my name is) (?:[\w-]+ ){0,4}chat ?(?:bot|gpt)")
_ROLE = re.compile(r"(?i)\b(?:user|assistant|ai|bot|chatbot)\b")
_LEAD_IN, _LONGEST_ROLE, _LONGEST_PREFIX, _MOST_LABELS = 200, 2, 40, 4
# Less than this before the task's heading only leads up to restating it.
_SHORTEST_ANSWER = 100


def next_turn(text: str, prompt: str | None) -> Iterator[Finding]:
    if finding := _after_an_end_marker(text):
        yield finding
    elif (
        label := _template_label(text, prompt)
        or _own_speaker(text, prompt)
        or _speaker(text, prompt)
        or _next_example(text, prompt)
        or _next_task(text, prompt)
        or _next_question(text, prompt)
    ):
        start = label.end() - len(label[0].lstrip())
        message = f"The reply goes on into a turn that the model made up: {quotation(text[start:])}."
        yield in_text(MISSED_STOP, range(start, len(text)), message, "ran past its end", marker=label[0].strip())


def ends_again(text: str, end: re.Match[str]) -> bool:
    """The same end token on line after line. A batch's padding has no line breaks, so the model wrote these."""
    return text.startswith(f"\n{end[0]}" * 2, end.end())


def _after_an_end_marker(text: str) -> Finding | None:
    if "<" not in text or not (end := TURN_END.search(text)):
        return None
    before, after = text[: end.start()], text[end.end() :]
    # A reply about chat templates quotes their markers: in code, or as whole turns.
    if is_in_code(text, end.start()) or after[:1] in _QUOTE_MARKS or TURN_START.search(before):
        return None
    # `</s>` is also HTML, and `<|end|>` also closes a model's reasoning. Prose that names a marker spaces it.
    ends_a_sentence = before.removesuffix('."')[-1:].strip(_QUOTE_MARKS).strip() and not _GOES_ON_IN_LINE.match(after)
    may_be_html = end[0] == "</s>" and (
        _STRIKES_OUT.search(before) or not before.rstrip('"”').endswith((".", "!", "?"))
    )
    ran_on = ends_a_sentence and not may_be_html and end[0] != "<|end|>" and len(after.strip()) >= RAN_ON
    if not (_NEW_TURN.match(after) or ran_on or ends_again(text, end)):
        return None
    message = f"The turn ends with {quotation(end[0])}, and the reply goes on: {quotation(after.lstrip())}."
    return in_text(MISSED_STOP, range(end.start(), len(text)), message, "ran past its end", marker=end[0])


def _template_label(text: str, prompt: str | None) -> re.Match[str] | None:
    label = TURN_START.search(text) if "<" in text or "[INST]" in text else None
    if not label and _holds(text, "###", "USER:", "TANT:", "GPT4 ", "A chat b", "Below is an i"):
        label = _TEMPLATE_LABEL.search(text)
    if not label:
        return None
    before = text[: label.start()]
    # No author begins a turn in the middle of a line, unless inside a string or a block that is closed again.
    is_glued = bool(before) and not before[-1].isspace() and before[-1] not in f"#*[>{_QUOTE_MARKS}"
    is_unquoted = "`" not in text[label.end() :] or (
        _WHOLE_HEADER.match(text, label.start()) and not (leaves_a_fence_open(before) and "```" in text[label.end() :])
    )
    if before.endswith("```") or (is_glued and is_unquoted and not before.endswith("\\n")):
        return label if before.strip("`") and not _is_about_turns(before, prompt) else None
    # Prose that names two labels puts a word or two between them, and no whole turn.
    answer = _TEMPLATE_LABEL.search(text, label.end())
    is_answered = answer and answer.start() - label.end() >= RAN_ON and text[answer.start() - 2] in _ENDS_A_REPLY
    opens_a_turn = _follows_an_answer(text, label.start(), may_be_named=not is_answered)
    return label if opens_a_turn and not _is_about_turns(before, prompt) else None


def _holds(text: str, *signs: str) -> bool:
    """Far quicker than a pattern, and one character is quicker to look for than several."""
    return any(sign[0] in text and sign in text for sign in signs)


def _is_about_turns(before: str, prompt: str | None) -> bool:
    """A play or a story has speakers, but does not spell them as a template does."""
    said = _last_turn(prompt or ""), _NAMES_ITSELF.sub("", before[-_LEAD_IN:])
    return any(_NAMES_A_FORMAT.search(each) or (speaks_of_a_dialogue(each) and _ROLE.search(each)) for each in said)


def _last_turn(prompt: str) -> str:
    """Of a prompt that is in a template already, without the template's own labels."""
    turns = _OF_A_TEMPLATE.split(prompt[-_LEAD_IN * 4 :])
    is_formatted = len(turns) > 2 and len(turns[-1].strip()) < _LONGEST_PREFIX
    return next((each for each in turns[-2::-1] if each.strip()), "") if is_formatted else prompt[-_LEAD_IN * 2 :]


def _speaker(text: str, prompt: str | None) -> re.Match[str] | None:
    if not _holds(text, "User", "USER", "Human", "\nuser", "ssistant", "TANT", "用户"):
        return None
    label = _SPEAKER.search(text)
    if not label or not _follows_an_answer(text, label.start()):
        return None
    before = text[: label.start()]
    if not label[0].startswith("\n"):
        is_a_speaker = ":" in label[0] and (_ANY_SPEAKER.match(before) or _is_a_dialogue(before, prompt))
        return label if before[-1] in _ENDS_A_REPLY and not before[-2:-1].isdigit() and not is_a_speaker else None
    paragraph = before.rstrip().rpartition("\n\n")[2]
    if label.end() == len(text):
        # Nothing follows, so it opens no speech. It may still be the last in a list of roles.
        last_line = paragraph.rpartition("\n")[2]
        return label if last_line[-1] in _ENDS_A_REPLY or len(last_line.split()) > _LONGEST_ROLE else None
    # A heading, one field among others, or a line of its own in a list.
    is_answered = "\nAssistant:" in text[label.end() :] and "Assistant" not in label[0]
    is_a_heading = label[0].endswith(":") and text.startswith("\n", label.end()) and not is_answered
    # An assistant may be one of a story's speakers.
    is_a_field = _ANY_SPEAKER.search(before if "Assistant" in label[0] else paragraph) and not is_answered
    is_a_field = is_a_field or bool(_FIELD_BELOW.match(text, label.end()))
    is_listed = paragraph[-1] not in _ENDS_A_REPLY and ("\n" in paragraph or label[0][-1] not in ":：")
    return None if is_a_heading or is_a_field or is_listed or _is_a_dialogue(before, prompt) else label


def _own_speaker(text: str, prompt: str | None) -> re.Match[str] | None:
    """The prompt is a transcript that hands the word to one speaker, and the reply takes a later turn too."""
    if not prompt or not (last := _NAMED.search(prompt, max(0, len(prompt) - _LONGEST_PREFIX))):
        return None
    *_, other = None, *(each for each in _NAMED_ANYWHERE.finditer(prompt[-4000:]) if each[1] != last[1])
    if not other or not {other[1].lower(), last[1].lower()} & _ROLES or speaks_of_a_dialogue(_last_turn(prompt)):
        return None
    labels = (each for each in _NAMED_ANYWHERE.finditer(text) if each[1] in (other[1], last[1]))
    return next((each for each in islice(labels, _MOST_LABELS) if _opens_a_turn(text, each)), None)


def _opens_a_turn(text: str, label: re.Match[str]) -> bool:
    """Code that a reply breaks off in is never closed."""
    before = text[: label.start()]
    is_quoted = is_in_code(text, label.start()) and "`" in text[label.end() :]
    line_above = before[:-1].rpartition("\n")[2] if before.endswith("\n") else ""
    is_a_field = _ANY_SPEAKER.match(line_above) or _FIELD_BELOW.match(text, label.end())
    return bool(before.strip()) and not (is_quoted or is_a_field) and not before.rstrip().endswith((":", "："))


def _next_example(text: str, prompt: str | None) -> re.Match[str] | None:
    """After a prompt of worked examples, the model sets itself the next one."""
    if not prompt or not _CUE.search(prompt, max(0, len(prompt) - _LEAD_IN)):
        return None
    label = _OPENS_AN_ITEM.search(text)
    return label if label and f"\n{label[0]}" in f"\n{prompt}" and _follows_an_answer(text, label.start()) else None


def _next_task(text: str, prompt: str | None) -> re.Match[str] | None:
    """Having answered, the model sets itself a task again, under a heading of its prompt."""
    # Further down in a prompt, such a heading belongs to a document or a form that the reply may follow.
    if not prompt or "#" not in text or not _HEADS_A_TASK.match(prompt.lstrip()):
        return None
    start = thinking.end if (thinking := find_thinking(text)) else 0
    if not (label := _HEADS_A_TASK.search(text, start)):
        return None
    before, headings = text[start : label.start()], [each[1] for each in _HEADS_A_TASK.finditer(prompt)]
    # A prompt may hold several tasks or ask for some, and a reply that reworks a document has its other headings too.
    is_wanted = (
        headings.count(label[1]) != 1
        or asks_for_tasks(prompt)
        or any(map(prompt.__contains__, _HEADING.findall(before)))
    )
    # A reply closes a fence that its prompt opened.
    is_after_an_answer = before.rstrip().endswith("\n```") or _follows_an_answer(text, label.start())
    return label if len(before) >= _SHORTEST_ANSWER and is_after_an_answer and not is_wanted else None


def _next_question(text: str, prompt: str | None) -> re.Match[str] | None:
    """The model takes the prompt for one item of a quiz, and goes on with the following numbers."""
    if not prompt or "?\n" not in text or not (label := _NUMBERED.search(text)):
        return None
    number = int(label[1])
    # The model answers each question itself, and a list that begins in words goes on with 2.
    is_a_quiz = re.match(rf".*\?\n+[^\d\n].*\n+{number + 1}[.)] .*\?\n", text[label.end() :])
    is_its_own = number > 2 and not re.search(r"\d", prompt + text[: label.start()][:_LEAD_IN])
    is_wanted = asks_for_tasks(prompt) or re.search(r"(?i)more|continu|next|go on|rest", prompt)
    return label if is_a_quiz and is_its_own and not is_wanted and _follows_an_answer(text, label.start()) else None


def _follows_an_answer(text: str, at: int, may_be_named: bool = True) -> bool:
    """Rather than opening the reply, or being quoted or named in it."""
    before = text[:at]
    line = before[before.rfind("\n") + 1 :]
    if not before.strip() or is_in_code(text, at) or before.rstrip("* \n").endswith((":", "：")):
        return False
    is_named = line.endswith((*"`'“‘(（*", ' "')) or (line.endswith(" ") and line.rstrip()[-1:] not in _ENDS_A_REPLY)
    return not (may_be_named and is_named)


def _is_a_dialogue(before: str, prompt: str | None) -> bool:
    """One that was asked for, or announced, or has begun already."""
    lead_in = before[-_LEAD_IN:]
    is_announced = speaks_of_a_dialogue(lead_in) or _INTRODUCES.search(lead_in.rstrip().rpartition("\n")[2][-60:])
    has_begun = re.search(r"(?im)^[ *#]{0,6}(?:assistant|ai|bot|chatbot|agent|system|助手|客服)\*{0,2} ?[:：]", before)
    return bool(is_announced or has_begun) or speaks_of_a_dialogue(prompt)

"""The replies that a report quotes: what is wrong with each, and which the report is about."""

import re
from functools import cache
from itertools import islice, takewhile
from typing import Any

from workbench.analysis import catalogue
from workbench.analysis.markers import SPECIAL_TOKEN
from workbench.analysis.plain_text import text_findings
from workbench.analysis.text_finding import characters_of
from workbench.chat.openai import items
from workbench.inputs.issues import keywords as words
from workbench.inputs.issues import prose
from workbench.inputs.issues.captions import caption_of, verdict, which_run
from workbench.inputs.issues.draft import LOCAL, MOST_KEPT, LaneDraft, ParseState, QuotedReply
from workbench.inputs.issues.judgements import Said, said_before
from workbench.inputs.issues.passages import Passage, is_of_a_log
from workbench.inputs.issues.paste import Paste
from workbench.inputs.issues.quoted_calls import invalid_calls
from workbench.inputs.issues.quoted_faults import faults_in
from workbench.inputs.issues.quoted_output import Evidence, candidates
from workbench.inputs.issues.reference import judged_engines
from workbench.inputs.issues.tools import engines_in
from workbench.inputs.issues.transcripts import AFTER_A_REPLY, unquoted
from workbench.schema.trace import Finding
from workbench.text.display import one_line

_SPEAKS_OF_TOOLS = re.compile(r"""(?i)tool.?call|["']tools["']|\btools=|工具调用""")
_OF_TRAINING_DATA = re.compile(
    r"(?i)(?:training (?:data|row|sample)|data ?set)s? (?:is|are|look)|(?:训练数据|数据集)[形格如为是]"
)
_FORMATTED_PROMPT = re.compile(
    rf"(?s)\A.{{0,40}}?(?:>(?:system|user)\b|\[INST\]|<｜User｜>).{{0,8000}}?{words.REPLY_HEADER}\s*"
)
_OPENS_A_PROMPT = re.compile(r"\s*+(?:<[^<>\s]{1,40}>\s*){1,3}(?:system|user)\b")
_OPENS_A_TURN = re.compile(rf"""{words.REPLY_HEADER}(?:\s|\\n|["',])*\Z""")
_LEFT_OUT = re.compile(
    r"(?i)\n[. …]*[(\[][^\n]{0,60}(?:continues|goes on|truncated|omitted|snip)[^\n]{0,40}[)\]][. …]*\Z"
)
_ELLIPSIS = re.compile(r"\s?[(\[（]?(?:\.{3,12}|…{1,2})[)\]）]?(?: ?[(\[（][^()\[\]（）\n]{1,40}[)\]）])?\s*\Z")
_LEAVES_FRAMES_OUT = re.compile(r"(?m)^ *(?:\.{3,12}|…{1,2}) *\n.*choices")
_REMARK = re.compile(r" ++[(（][^()（）\n]{1,60}[)）]\s*\Z")
_A_NAME = re.compile(r"\w[\w.:-]{0,127}")
_LEAKS = re.compile(
    r"(?i)(?:think(?:ing|[>=`]| (?:tag|part|block))|reasoning|tags).{0,60}"
    r"(?:leak|\b(?:in|into) (?:the )?`?(?:content|chat|answer|reply|response))"
)
_OPEN_THINKING = re.compile(r"(?ms)^<think>(?:(?!</?think>|```|\n#|\0).)*+\Z")
# These write the prompt before the reply.
_ECHO = (LOCAL, "Unsloth", "llama.cpp")
_MOST_CANDIDATES, _REACH = 12, 20_000
_LOOP = catalogue.REPETITION_LOOP.code
_OF_A_MODEL = (
    catalogue.COLLAPSED_DISTRIBUTION,
    catalogue.GIBBERISH,
    catalogue.TOOL_CALL_UNPARSED,
    catalogue.INVALID_UTF8,
    catalogue.UNDECODED_TOKENS,
)
# People call these an output too: an API's object, a parser's error, and a form's blank.
_NO_REPLY = re.compile(
    r"""(?s)\s*+(?:[\[{].{0,200}?["'](?:object|tool_calls|timestamp|created(?:_at)?|usage)["'] ?:"""
    r"|[^\n]{0,80}: line \d+ column \d+ \(char|<[A-Z]{3,}+ [^<>\n]{1,80}>\s*\Z)"
)
_WALL = re.compile(r"""\s*+[{\["](?:(?:.*?\\"){4}|.{0,80}?(?=\S{0,40}":)[!-~]{100})""")


def check_replies(passages: list[Passage], paste: Paste, draft: ParseState) -> None:
    """Leaves them in the state with their faults, the one that is likeliest to be broken first."""
    offered = [tool for each in draft.setups for tool in items(each.settings.get("tools"))]
    tools, replies = offered if _SPEAKS_OF_TOOLS.search(paste.text) else None, []
    is_empty = any(re.search(words.SYMPTOMS["empty"], each.text, re.I) for each in passages if not each.set_off)
    for reply in draft.replies:
        where, is_blank = paste.where(reply.source, reply.at), not reply.text.strip()
        if reply.calls and said_before(paste, reply.at) is Said.WISHED:
            draft.wished_calls = draft.wished_calls or [
                each.name for each in reply.calls if _A_NAME.fullmatch(each.name)
            ]
        elif reply.output is None and not (invalid := invalid_calls(reply, paste, draft)):
            how = "could not be read whole" if invalid is None else "shows no fault"
            draft.ignored.append(f"{where}: it only calls a tool, and the call {how}.")
        elif is_blank and not is_empty and reply.cut_off is None and reply.source != "server's answer":
            draft.ignored.append(f"{where}: it holds no text, and may not have been copied to its end.")
            draft.unanswered.append(reply)
        elif (
            reply.has_gaps
            and not faults_in(reply)
            and _LEAVES_FRAMES_OUT.search(paste.text, reply.at, reply.at + _REACH)
        ):
            draft.ignored.append(f"{where}: it shows no fault, and some of its chunks are left out.")
        elif _OF_TRAINING_DATA.search(caption_of(reply.at, paste)[-40:]):
            draft.ignored.append(f"{where}: it is a training row, as for `trained_on`.")
        elif said_before(paste, reply.at) is Said.WISHED and not faults_in(reply):
            draft.ignored.append(f"{where}: it is what was expected.")
        else:
            replies.append(reply)
    engines = judged_engines(prose.prose_lines(passages))
    good = {*engines[0]}
    suspect = [each for each in passages if not (each.is_introduced and set() < {*engines_in(each.lead[-80:])} <= good)]
    echoing = [each.settings for each in draft.setups if not each.is_request and each.engine in _ECHO]
    prompts = {each["prompt"]: each.get("template") == "raw" for each in echoing if isinstance(each.get("prompt"), str)}
    draft.candidates = _quoted_outputs(suspect, tools, [*prompts], paste)
    for each in draft.candidates:
        each.caption = caption_of(each.at, paste)
    likeliest = _likeliest(engines, draft)
    output = next(iter(likeliest), None) or _stalled_text(passages) or next(iter([] if replies else draft.asides), None)
    # Beside a server's own answers, prose adds an output only if it shows a fault that they do not.
    if output and (not replies or (faults_in(output, tools) and not any(map(faults_in, replies)))):
        replies += [output, *likeliest[1:]]
    is_served = any(each.is_request for each in draft.setups) or draft.engine == "LM Studio"
    leaks = is_served and any(_LEAKS.search(each.text) for each in passages if not each.set_off)
    for reply in replies:
        text = reply.text if reply.turns else _without_echo(reply.text, prompts)
        if text != reply.text:
            draft.assumed.append(f"{paste.where(reply.source, reply.at)} starts with the prompt, taken for an echo.")
        # A finding quotes part of its text, and part of a key could no longer be recognised.
        reply.text = paste.redactor.masked(_without_ellipsis(text))
        reply.faults = [*faults_in(reply, tools, leaks=leaks), *(invalid_calls(reply, paste, draft) or ())]

    def doubt(reply: QuotedReply) -> tuple[bool, bool, int]:
        # People lead with what is broken, but a conversation goes on until it breaks.
        is_blamed = bool(reply.faults) or said_before(paste, reply.at) is Said.FAILS
        return not reply.faults, not is_blamed, 0 if reply.faults else -len(reply.turns or [])

    draft.replies = sorted(replies, key=doubt)


def _likeliest(engines: tuple[list[str], list[str]], draft: ParseState) -> list[QuotedReply]:
    """Several, if they read well, are of different runs, and nothing says which is broken."""
    if not draft.candidates or draft.candidates[0].faults:
        return draft.candidates[:1]
    judged = [(each, verdict(each.caption, engines, draft.reported.get("versions", {}))) for each in draft.candidates]
    if blamed := [each for each, meaning in judged if meaning is Said.FAILS]:
        return blamed[:1]
    # Of two, the one from the engine that the report is filed against.
    own = [each for each, meaning in judged if not meaning and engines_in(each.caption) == [draft.engine]]
    if len(judged) == 2 and len(own) == 1 and draft.engine not in engines[0]:
        return own
    by_run: dict[object, QuotedReply] = {}
    for each in (each for each, meaning in judged if meaning is not Said.WORKS):
        follows = max((run.at for run in draft.setups if run.at < each.at), default=None)
        by_run.setdefault(which_run(each.caption) or follows, each)
    return list(by_run.values())


def broken_reply(setups: list[LaneDraft], paste: Paste, draft: ParseState) -> QuotedReply | None:
    """It also gives each set-up the worst reply that follows it. One that is said to work has no broken reply."""
    suspected: dict[tuple[int, str], QuotedReply] = {}
    for reply in draft.replies:
        since = max((each.at for each in setups if each.at <= reply.at and reply.source != "quoted output"), default=-1)
        is_broken = bool(reply.faults) or said_before(paste, reply.at, since) is Said.FAILS
        askers = [each for each in setups if not (each.works and (is_broken or each.is_named))] or setups
        askers = [each for each in askers if each.engine in engines_in(reply.caption)] or askers
        asker = next((each for each in reversed(askers) if each.at <= reply.at), askers[0])
        asker.output = reply.output if asker.output is None else asker.output
        asker.fails |= is_broken and not asker.works
        # Beside another engine that runs a model, transformers is what people compare with.
        rivals = (each for each in setups if each.engine != LOCAL and (each.settings.get("model") or each.is_named))
        is_good = asker.works or (asker.engine == LOCAL and any(not each.works for each in rivals))
        is_praised = reply.source != "quoted output" and said_before(paste, reply.at, asker.at) is Said.WORKS
        if is_broken or not (is_good or is_praised):
            suspected.setdefault((asker.at, which_run(reply.caption)), reply)
    broken = next(iter(suspected.values()), None)
    if len({each.text for each in suspected.values()}) > 1 and not any(each.fails for each in setups):
        draft.compared.append("Which reply is the broken one was not found, so each lane keeps its own.")
        return None
    if broken and broken.source in ("quoted output", "escaped JSON"):
        shown = f'"{one_line(broken.text[:200], 40)}"' if broken.text.strip() else "The blank text"
        where = f"{shown}, at line {paste.line_at(broken.at)},"
        is_fenced = re.search(r"```\w*\s*\Z", paste.text[: broken.at][-80:])
        is_whole = is_fenced and paste.text[broken.at + len(broken.text) :].lstrip().startswith("```")
        ends = "" if is_whole else f' Check where it starts and ends: its last words are "{broken.text[-24:]}".'
        ends += "" if is_whole else f' It follows "{one_line(paste.text[: broken.at].rstrip()[-40:], 40)}".'
        draft.assumed.append(f"{where} is taken for the broken reply, from its fault or the words around it.{ends}")
    elif broken and not broken.faults:
        others = " Check that it is not another of those quoted." * (len(draft.replies) > 1)
        where = paste.where(broken.source, broken.at)
        draft.assumed.append(f"{where} is taken for the broken reply, though it shows no fault.{others}")
    return broken


def _without_echo(text: str, prompts: dict[str, bool]) -> str:
    """A script's `decode` and llama.cpp write the prompt first, at times after a start token.

    `prompts` says of each whether it is raw.
    """
    bare = re.sub(rf"\A\s*+(?:{SPECIAL_TOKEN.pattern})? ?", "", text)
    echoed = ((each, prompt) for prompt in prompts for each in (text, bare) if prompt and each[:-1].startswith(prompt))
    for each, prompt in echoed:
        rest = each[len(prompt) :]
        # A template sets the reply apart, where a greeting is answered with the same word.
        is_apart = prompts[prompt] or rest[0].isspace() or not prompt[-1].isalnum()
        # A prompt that comes again is the model's own repetition.
        if is_apart and not "".join(rest.split()).startswith("".join(prompt.split())):
            return rest
    # Without `--special`, a formatted prompt is echoed with its markers left out.
    for prompt in filter(SPECIAL_TOKEN.search, prompts):
        wanted = re.findall(r"\w+", SPECIAL_TOKEN.sub(" ", prompt))
        written = list(islice(re.finditer(r"\w+", text), len(wanted)))
        if wanted and [each[0] for each in written] == wanted:
            return text[written[-1].end() :].lstrip("\n") or text
    return text


def _without_ellipsis(text: str) -> str:
    """People end a broken reply with dots or a remark. After a healthy reply, these may be the model's."""
    text = _LEFT_OUT.sub("", text)
    cut = _ELLIPSIS.search(text, near_the_end := max(0, len(text) - 80)) or _REMARK.search(text, near_the_end)
    shorter = text[: cut.start()] if cut else ""
    if shorter.isspace():
        return shorter
    ends = [characters_of(each)[1] for each in text_findings(shorter)] if shorter.strip(". \n") else []
    return shorter if max(ends, default=-1) >= len(shorter.rstrip()) else text


def _stalled_text(passages: list[Passage]) -> QuotedReply | None:
    """A stalled reply is healthy once it is whole, so people file it under any heading, "Expected" too."""
    stalls = any(words.STALLING.search(each.text) for each in passages if not each.set_off)
    lines = ((each.at, line) for each in passages if stalls and not each.mixed for line in each.lines)
    return next((QuotedReply(at, "escaped JSON", line.strip()) for at, line in lines if _WALL.match(line[:400])), None)


def _quoted_outputs(
    passages: list[Passage], tools: list[Any] | None, prompts: list[str], paste: Paste
) -> list[QuotedReply]:
    """Each is one unbroken piece of the paste. First those with a fault, then those that the report calls outputs."""
    replies: list[QuotedReply] = []
    for at, found, evidence in islice(candidates(passages, prompts), 8 * MOST_KEPT):
        # A formatted prompt is no reply, though one may follow it.
        text = "" if _OPENS_A_TURN.search(found[-80:]) else _FORMATTED_PROMPT.sub("", found)
        # A reply may be shown under its label, after the turn that it answers.
        labels = islice(words.LABEL.finditer(text), 2) if words.LABEL.match(text) else ()
        text = next((text[label.end() :] for label in labels if label["output"]), text)
        text = "" if evidence is not Evidence.CALLED and _OPENS_A_PROMPT.match(text) else text
        if not text.strip() or (start := paste.text.find(text, at)) < 0 or len(replies) == _MOST_CANDIDATES:
            continue
        if any(each.at <= start < each.at + len(each.text) and each.faults for each in replies):
            continue
        # Reasoning that is still open began the reply, whatever paragraphs it has.
        if thinking := _OPEN_THINKING.search(paste.rest(), max(0, start - _REACH), start):
            start, text = thinking.start(), thinking[0] + text
        text = unquoted(text) if words.PRINTED.fullmatch(text) else _with_repeats(text, start, paste)
        reply = QuotedReply(start, "quoted output", _without_ellipsis(AFTER_A_REPLY.sub("", text)))
        reply.is_sure = evidence is Evidence.CALLED
        faults = faults_in(reply, tools)
        reply.faults = [each for each in faults if evidence is not Evidence.SCRAP or _only_a_model_makes(each, text)]
        replies += [reply] * bool(reply.faults or (evidence is Evidence.CALLED and not _NO_REPLY.match(text)))
    # A title, or a first mention, gives only a piece of what is quoted in full further on.
    pieces = [each for each in replies if any(each.text in other.text != each.text for other in replies)]
    faulty = [each.text for each in replies if each.faults]
    return sorted(
        replies, key=lambda each: (not any(text in each.text for text in faulty), each in pieces, not each.faults)
    )


def _with_repeats(text: str, start: int, paste: Paste) -> str:
    """Where no fence ends a reply, the lines after it that go on repeating belong to it."""
    section = re.split(r"\n(?:```|~~~|#+ )|\0", paste.rest()[start : start + len(text) + _REACH])[0]
    same_line, *lines = section[len(text) :].split("\n")
    repeats = list(takewhile(cache(lambda line: section.count(line.strip()) > 1 and not is_of_a_log(line)), lines))
    longer = "\n".join([text + same_line, *repeats]).rstrip()
    goes_on = not same_line.strip() and sum(map(bool, repeats)) > 1
    return longer if goes_on and text_findings(longer.rstrip(".!?。！？")) else text


def _only_a_model_makes(fault: Finding, text: str) -> bool:
    """A log repeats whole lines, and holds chat templates."""
    if fault.code == _LOOP:
        return any(each.code == _LOOP for line in text.split("\n")[:MOST_KEPT] for each in text_findings(line))
    # A sentence may quote a special token, which is only a warning.
    return any(fault.code == each.code for each in _OF_A_MODEL) and (
        fault.severity == "error" or not SPECIAL_TOKEN.search(text)
    )

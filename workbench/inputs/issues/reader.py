"""A whole report as a case, with an account of how it was read."""

import re
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

from workbench.inputs.issues import prose
from workbench.inputs.issues.answer import reply_to_post
from workbench.inputs.issues.draft import MOST_KEPT, LaneDraft, ParseState, QuotedReply
from workbench.inputs.issues.environment import read_environment
from workbench.inputs.issues.expected import expectation
from workbench.inputs.issues.faults import SPEAKS_OF_TOOLS, faults_in
from workbench.inputs.issues.flags import SAMPLING
from workbench.inputs.issues.formats import FORMATS
from workbench.inputs.issues.github import OTHER_COMMENT, OWN_COMMENT, issue_address
from workbench.inputs.issues.judgements import Said, said_before
from workbench.inputs.issues.keywords import OF_GENERATION
from workbench.inputs.issues.lanes import as_case, check_settings, distinct, fill_batch
from workbench.inputs.issues.launches import join_launches
from workbench.inputs.issues.loose_settings import read_loose_settings
from workbench.inputs.issues.needs import private_files
from workbench.inputs.issues.passages import Passage, passages_in
from workbench.inputs.issues.paste import REMOVED, Paste
from workbench.inputs.issues.reference import choose_reference, engines_in, judge, judged_engines
from workbench.inputs.issues.replay import replay_case
from workbench.inputs.issues.requests import requests_to_setups
from workbench.inputs.issues.summary import account, finding_line
from workbench.inputs.issues.suspects import suspects
from workbench.inputs.issues.turns import set_turns
from workbench.schema.errors import WorkbenchError
from workbench.schema.limits import MAX_PASTE_BYTES
from workbench.schema.trace import Finding
from workbench.text.display import one_line

_ASKED = ("prompt", "messages")
_OF_A_REQUEST = ("system", "template", "tools", "chat_template_kwargs", *SAMPLING.values())
_BY_OTHERS = re.compile(rf"(?ms)^{OTHER_COMMENT}$.*?(?=^{OWN_COMMENT}$|\Z)")
Checked = list[tuple[QuotedReply, list[Finding]]]


@dataclass(frozen=True)
class Imported:
    """`case` is plain data, and may lack what the account lists as still needed."""

    case: dict[str, Any]
    account: dict[str, list[str]]
    # A case that forces the quoted output, and what it would show.
    replay: dict[str, Any] | None = None
    replay_shows: str = ""
    # For each line of the account about the quoted output, the finding that it tells of.
    findings: tuple[Finding | None, ...] = ()
    # To post: it asks for what is missing.
    reply: str | None = None


def read_report(text: str) -> Imported:
    """Raises `WorkbenchError` if there is nothing to use."""
    if len(text) > MAX_PASTE_BYTES or len(text.encode(errors="replace")) > MAX_PASTE_BYTES:
        raise WorkbenchError(f"The report is over the limit of {MAX_PASTE_BYTES // 2**20} MiB. Leave out its logs.")
    if issue_address(text):
        raise WorkbenchError("This is only the address of an issue. Give it in place of the file, to have it fetched.")
    # Other people's comments hold advice and their own set-ups, so they count only where the reporter shows none.
    own = _BY_OTHERS.sub(lambda comment: "\n" * comment[0].count("\n"), text)
    paste, draft = _read_formats(own)
    if own != text and not draft.setups and (whole := _read_formats(text))[1].setups:
        paste, draft = whole
        draft.assumed.append("The reporter shows no run, so the one in someone else's comment is taken.")
    elif own != text:
        draft.ignored.append("Other people's comments. Paste one by itself to read it.")
    passages = passages_in(paste)
    lines = prose.prose_lines(passages)
    checked, prompt = _outputs(passages, judged_engines(lines)[0], paste, draft)
    replies = [reply for reply, _ in checked]
    model = prose.mentioned_model(paste.rest())
    if not (draft.setups or draft.meanings or replies or model or OF_GENERATION.search(paste.rest())):
        listed = "".join(f"\n- {name}" for name in (*FORMATS, "prose about a model, or its output"))
        raise WorkbenchError(f"Nothing in this text can be made into a case. These can be read:{listed}")
    setups = sorted(draft.setups, key=lambda each: each.at)[:MOST_KEPT] or [LaneDraft(0, "", "report", is_whole=False)]
    outputs = _by_asker(setups, checked, paste)
    judge(setups, lines, model.text if model else "", paste, draft)
    read_loose_settings(setups, paste)
    _complete(setups, replies, prompt, model, draft)
    _expect(setups, prose.wished_for(passages), draft)
    setups = distinct(setups, outputs, draft)
    return _imported(paste, draft, setups, outputs, checked, model.text if model else "")


def _read_formats(text: str) -> tuple[Paste, ParseState]:
    paste, draft = Paste(text), ParseState()
    read_environment(paste, draft)
    for read in FORMATS.values():
        read(paste, draft)
    requests_to_setups(paste, draft)
    join_launches(paste, draft)
    if draft.setups and (names := paste.scripts[0].undecided):
        draft.assumed.append(f"The script sets {', '.join(names)} in several branches. The first branch is taken.")
    return paste, draft


def _outputs(
    passages: list[Passage], good: list[str], paste: Paste, draft: ParseState
) -> tuple[Checked, prose.Mention | None]:
    """The replies with their faults, worst first, and the prompt that the prose gives."""
    offers_tools = bool(SPEAKS_OF_TOOLS.search(paste.text))
    prompt = prose.quoted_prompt(passages, bool(draft.meanings))
    # What an engine printed that is said to work is not the broken output.
    suspect = [
        each
        for each in passages
        if not (each.is_introduced and {*engines_in(each.lead[-80:])} <= {*good} and engines_in(each.lead[-80:]))
    ]
    output = prose.quoted_output(suspect, prompt, offers_tools) or prose.stalled_text(passages)
    prompt = (output and prose.last_prompt_before(passages, output.at)) or prompt or _asked_in_code(paste)
    replies = []
    for reply in draft.replies:
        if said_before(paste, reply.at) is Said.WISHED and not faults_in(reply):
            draft.ignored.append(f"The {reply.source} at line {paste.line_at(reply.at)}: it is what was expected.")
        else:
            replies.append(reply)
    # Beside a server's own answers, prose adds an output only if it shows a fault that they do not.
    if output and not any(faults_in(each) or not faults_in(output, offers_tools) for each in replies):
        replies.append(output)
        if not faults_in(output, offers_tools):
            where = f"The {output.source} at line {paste.line_at(output.at)}"
            draft.assumed.append(f"{where} is taken for the broken reply, from the words around it. Check that it is.")
    if words := prose.symptom(passages, output.text if output else "") or draft.reported.get("error"):
        draft.reported["symptom"] = words
    # A finding quotes part of its text, and part of a key could no longer be recognised.
    replies = [replace(reply, text=paste.redactor.masked(_as_made(reply, draft))) for reply in replies]
    checked = [(reply, faults_in(reply, offers_tools)) for reply in replies]
    # The worst reply is what the report is about, and failing that the last.
    return sorted(checked, key=lambda each: (not each[1], 0 if each[1] else -each[0].at)), prompt


def _by_asker(setups: list[LaneDraft], checked: Checked, paste: Paste) -> dict[int, str]:
    """Each set-up's worst reply, by its `id`. A reply that is said to be good marks its set-up so."""
    outputs: dict[int, str] = {}
    for reply, found in checked:
        asker = next((each for each in reversed(setups) if each.at <= reply.at), setups[0])
        if not found and said_before(paste, reply.at, asker.at) is Said.WORKS:
            reply.is_good = True
        outputs.setdefault(id(asker), reply.text)
    checked.sort(key=lambda each: each[0].is_good)
    return outputs


def _expect(setups: list[LaneDraft], wish: str, draft: ParseState) -> None:
    if expect := expectation(wish):
        for setup in setups:
            setup.assume("from what the report expected. Remove it if other replies would do", expect=expect)
    elif wish:
        draft.ignored.append(f'What was expected, "{one_line(wish, 200)}": to check it, write it as `expect`.')


def _asked_in_code(paste: Paste) -> prose.Mention | None:
    """Libraries that no reader knows, such as qwen.cpp's, still take their prompt first."""
    for call in paste.scripts[0].calls:
        given = call.argument(0, "query", "prompt") if call.verb in ("chat", "stream_chat", "generate") else None
        if isinstance(text := given[0] if isinstance(given, list) and len(given) == 1 else given, str):
            return prose.Mention(call.at, text, f"the script gives it to `{call.verb}`")
    return None


def _as_made(reply: QuotedReply, draft: ParseState) -> str:
    """Without the prompt that a script's `decode` puts first, and the dots of a reporter who cut a fault short."""
    text = reply.text
    for setup in draft.setups:
        prompt = setup.settings.get("prompt")
        if setup.echoes and isinstance(prompt, str) and text != prompt:
            text = text.removeprefix(prompt)
    return prose.without_ellipsis(text)


def _complete(
    setups: list[LaneDraft],
    replies: list[QuotedReply],
    prompt: prose.Mention | None,
    model: prose.Mention | None,
    draft: ParseState,
) -> None:
    """Give each set-up what another part of the report holds."""
    rows = []
    for reply in replies:
        rows.append(row := LaneDraft(reply.at, "", ""))
        set_turns(row, reply.turns)
    for setup in (*setups, *rows):
        check_settings(setup)
    lenders = [(row, "the reply that the report quotes answers it") for row in rows]
    lenders += [(each, f"the {each.source} asks it") for each in setups]
    # A lane that shows no request of its own runs what the report shows for another.
    shown = max(
        (each for each in setups if each.source and not each.is_named), key=lambda each: each.is_whole, default=None
    )
    for setup in setups:
        if shown and (
            setup.is_named or (shown.is_whole and setup.is_request and setup.checkpoint and not setup.is_whole)
        ):
            same = {name: shown.settings.get(name) for name in _OF_A_REQUEST}
            same["model"] = None if model else (shown.settings | shown.checkpoint).get("model")
            setup.assume(f"as in the {shown.source}", **{name: each for name, each in same.items() if each is not None})
        lender, why = next(((each, why) for each, why in lenders if each.settings.keys() & _ASKED), (None, ""))
        if not setup.settings.keys() & _ASKED:
            if lender:
                setup.assume(why, **{name: lender.settings[name] for name in _ASKED if name in lender.settings})
            elif prompt:
                setup.assume(prompt.why or "the report labels it so", prompt=prompt.text)
        if model:
            setup.assume(model.why, model=model.text)
        for name, (value, why) in draft.implied.items():
            setup.settings[name], setup.assumed[name] = value, why
        if setup.is_request and "not JSON compliant" in draft.reported.get("error", ""):
            setup.assume("a server raises that error only when it does not stream", stream=False)
        others = (row.settings.get("prompt") for row in rows)
        fill_batch(setup, [each for each in others if each and each != setup.settings.get("prompt")])
        if REMOVED in str([setup.settings.get(name) for name in ("system", *_ASKED)]):
            draft.assumed.append(f"Part of the prompt looks like a key, and now reads {REMOVED}.")


def _imported(
    paste: Paste,
    draft: ParseState,
    setups: list[LaneDraft],
    outputs: dict[int, str],
    checked: Checked,
    mentioned: str,
) -> Imported:
    failing = [each for each in setups if not each.works] or setups
    of_the_good = {outputs.get(id(each)) for each in setups if each.works and each not in failing}
    output = next(
        (each.text for each, found in checked if found or not (each.is_good or each.text in of_the_good)), None
    )
    worst = next((each for each in setups if output is not None and outputs.get(id(each)) == output), failing[0])
    codes = [each.code for each in checked[0][1]] if checked else []
    worst.works = False
    reference = choose_reference(setups, worst, draft)
    # Once someone puts their own files in, a clean run can say what the reporter had instead.
    had: dict[str, Any] = {name: worst.settings[name] for name in private_files(worst)}
    had |= {"batch_size": worst.batch_size} if worst.batch_size > 1 else {}
    reported = {"symptom": draft.reported.get("symptom"), "output": output} | draft.reported | had
    reported = {name: value for name, value in reported.items() if value is not None}
    case: dict[str, Any] = as_case(setups) | ({"reference": reference.name} if reference else {})
    for setup, lane in zip(setups, case.get("lanes", []), strict=False):
        if outputs.get(id(setup), output) != output:
            lane["reported"] = {"output": outputs[id(setup)]}
    lines = []
    for reply, found in checked:
        place = f"the {reply.source} at line {paste.line_at(reply.at)}"
        lines += [finding_line(each, place) for each in found] or [f"No fault shows in the text of {place}."]
    if any(reply.has_reasoning and not reply.text for reply, _ in checked):
        draft.meanings.append("The answer's `content` is empty, and all of its text is in the reasoning.")
        draft.signs.add("reasoning")
    if sum(reply.source == "prediction" for reply, _ in checked) > 1:
        draft.ignored.append("A lane asks one prediction's prompt. `workbench scan` reads a whole file of them.")
    findings = tuple(chain.from_iterable(found or (None,) for _, found in checked))
    draft.reported = reported
    likely = suspects(worst, setups, set(codes), draft)
    told = account(paste, draft, setups, lines, likely)
    kept = {"reported": reported} if reported else {}
    replay, shows = replay_case(worst, output, mentioned)
    to_post = reply_to_post(worst, reported, codes, likely)
    return _scrubbed(Imported(case | kept, told, replay and replay | kept, shows, findings, to_post), paste)


def _scrubbed(imported: Imported, paste: Paste) -> Imported:
    """Undoing a string's escapes can put together a key that the raw text did not show."""

    case, told, replay = map(paste.redactor.masked_data, (imported.case, imported.account, imported.replay))
    return replace(imported, case=case, account=told, replay=replay)

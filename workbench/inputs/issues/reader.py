"""A whole report as a case, with an account of how it was read."""

from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

from workbench.analysis.plain_text import text_findings
from workbench.inputs.issues import prose
from workbench.inputs.issues.draft import MOST_KEPT, LaneDraft, ParseState, QuotedReply
from workbench.inputs.issues.environment import read_environment
from workbench.inputs.issues.formats import FORMATS
from workbench.inputs.issues.lanes import as_case, check_settings, distinct, fill_batch
from workbench.inputs.issues.needs import private_files
from workbench.inputs.issues.passages import passages_in
from workbench.inputs.issues.paste import REMOVED, Paste
from workbench.inputs.issues.replay import replay_case
from workbench.inputs.issues.requests import requests_to_setups
from workbench.inputs.issues.summary import account, finding_line
from workbench.inputs.issues.turns import set_turns
from workbench.schema.errors import WorkbenchError
from workbench.schema.limits import MAX_PASTE_BYTES
from workbench.schema.trace import Finding

_ASKED = ("prompt", "messages")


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


def read_report(text: str) -> Imported:
    """Raises `WorkbenchError` if there is nothing to use."""
    if len(text) > MAX_PASTE_BYTES or len(text.encode(errors="replace")) > MAX_PASTE_BYTES:
        raise WorkbenchError(f"The report is over the limit of {MAX_PASTE_BYTES // 2**20} MiB. Leave out its logs.")
    paste, draft = Paste(text), ParseState()
    read_environment(paste, draft)
    for read in FORMATS.values():
        read(paste, draft)
    requests_to_setups(paste, draft)
    if draft.setups and (names := paste.scripts[0].undecided):
        draft.assumed.append(f"The script sets {', '.join(names)} in several branches. The first branch is taken.")
    prompt = _read_prose(paste, draft) or _asked_in_code(paste)
    # A finding quotes part of its text, and part of a key could no longer be recognised.
    replies = [replace(reply, text=paste.redactor.masked(_as_made(reply, draft))) for reply in draft.replies]
    checked = [(reply, text_findings(reply.text, cut_off=reply.cut_off)) for reply in replies]
    if not (draft.setups or draft.meanings or any(found or reply.turns for reply, found in checked)):
        listed = "".join(f"\n- {name}" for name in FORMATS)
        raise WorkbenchError(f"Nothing in this text can be made into a case. These can be read:{listed}")
    # The worst reply is what the report is about, and failing that the last.
    checked.sort(key=lambda each: (not each[1], 0 if each[1] else -each[0].at))
    replies = [reply for reply, _ in checked]
    setups = sorted(draft.setups, key=lambda each: each.at)[:MOST_KEPT] or [LaneDraft(0, "", "report")]
    _complete(setups, replies, prompt, paste, draft)
    outputs = {id(_asker(setups, reply)): reply.text for reply in reversed(replies)}
    setups = distinct(setups, outputs, draft)
    return _imported(paste, draft, setups, outputs, checked)


def _read_prose(paste: Paste, draft: ParseState) -> prose.Mention | None:
    passages = passages_in(paste)
    prompt = prose.quoted_prompt(passages, bool(draft.meanings))
    output = prose.quoted_output(passages, prompt) or prose.stalled_text(passages)
    prompt = (output and prose.last_prompt_before(passages, output.at)) or prompt
    # Beside a server's own answers, prose adds an output only if it shows a fault that they do not.
    if output and not any(text_findings(each.text) or not text_findings(output.text) for each in draft.replies):
        draft.replies.append(output)
    if words := prose.symptom(passages, output.text if output else "") or draft.reported.get("error"):
        draft.reported["symptom"] = words
    return prompt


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


def _asker(setups: list[LaneDraft], reply: QuotedReply) -> LaneDraft:
    return next((each for each in reversed(setups) if each.at <= reply.at), setups[0])


def _complete(
    setups: list[LaneDraft], replies: list[QuotedReply], prompt: prose.Mention | None, paste: Paste, draft: ParseState
) -> None:
    """Give each set-up what another part of the report holds."""
    rows = []
    for reply in replies:
        rows.append(row := LaneDraft(reply.at, "", ""))
        set_turns(row, reply.turns)
    for setup in (*setups, *rows):
        check_settings(setup)
    lenders = [(row, "the prediction that the report quotes answers it") for row in rows]
    lenders += [(each, f"the {each.source} asks it") for each in setups]
    model = prose.mentioned_model(paste.rest())
    for setup in setups:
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
    checked: list[tuple[QuotedReply, list[Finding]]],
) -> Imported:
    output = checked[0][0].text if checked else None
    worst = next((each for each in setups if outputs.get(id(each)) == output), setups[0])
    # Once someone puts their own files in, a clean run can say what the reporter had instead.
    had: dict[str, Any] = {name: worst.settings[name] for name in private_files(worst)}
    had |= {"batch_size": worst.batch_size} if worst.batch_size > 1 else {}
    reported = {"symptom": draft.reported.get("symptom"), "output": output} | draft.reported | had
    reported = {name: value for name, value in reported.items() if value is not None}
    case = as_case(setups)
    for setup, lane in zip(setups, case.get("lanes", []), strict=False):
        if outputs.get(id(setup), output) != output:
            lane["reported"] = {"output": outputs[id(setup)]}
    lines = []
    for reply, found in checked:
        place = f"the {reply.source} at line {paste.line_at(reply.at)}"
        lines += [finding_line(each, place) for each in found] or [f"No fault shows in the text of {place}."]
    if sum(reply.source == "prediction" for reply, _ in checked) > 1:
        draft.ignored.append("A lane asks one prediction's prompt. `workbench scan` reads a whole file of them.")
    findings = tuple(chain.from_iterable(found or (None,) for _, found in checked))
    told = account(paste, draft, setups, lines)
    kept = {"reported": reported} if reported else {}
    replay, shows = replay_case(worst, output) if output else (None, "")
    return _scrubbed(Imported(case | kept, told, replay and replay | kept, shows, findings), paste)


def _scrubbed(imported: Imported, paste: Paste) -> Imported:
    """Undoing a string's escapes can put together a key that the raw text did not show."""

    case, told, replay = map(paste.redactor.masked_data, (imported.case, imported.account, imported.replay))
    return replace(imported, case=case, account=told, replay=replay)

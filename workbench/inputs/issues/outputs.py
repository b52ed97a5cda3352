"""The replies that a report quotes: what is wrong with each, and which one the report is about."""

from workbench.inputs.issues import prose
from workbench.inputs.issues.draft import LaneDraft, ParseState, QuotedReply
from workbench.inputs.issues.faults import SPEAKS_OF_TOOLS, faults_in
from workbench.inputs.issues.judgements import Said, said_before
from workbench.inputs.issues.passages import Passage
from workbench.inputs.issues.paste import Paste
from workbench.inputs.issues.reference import engines_in, judged_engines


def check_replies(passages: list[Passage], prompt: prose.Mention | None, paste: Paste, draft: ParseState) -> None:
    """Leaves them in the state with their faults: the worst first, and failing that the last."""
    offers_tools, replies = bool(SPEAKS_OF_TOOLS.search(paste.text)), []
    for reply in draft.replies:
        if said_before(paste, reply.at) is Said.WISHED and not faults_in(reply):
            draft.ignored.append(f"The {reply.source} at line {paste.line_at(reply.at)}: it is what was expected.")
        else:
            replies.append(reply)
    good = {*judged_engines(prose.prose_lines(passages))[0]}
    suspect = [each for each in passages if not (each.is_introduced and set() < {*engines_in(each.lead[-80:])} <= good)]
    output = prose.quoted_output(suspect, prompt, offers_tools) or prose.stalled_text(passages)
    has_a_fault = output and faults_in(output, offers_tools)
    # Beside a server's own answers, prose adds an output only if it shows a fault that they do not.
    if output and (not replies or (has_a_fault and not any(map(faults_in, replies)))):
        replies.append(output)
        if not has_a_fault:
            where = f"The {output.source} at line {paste.line_at(output.at)}"
            draft.assumed.append(f"{where} is taken for the broken reply, from the words around it. Check that it is.")
    for reply in replies:
        # A finding quotes part of its text, and part of a key could no longer be recognised.
        reply.text = paste.redactor.masked(_as_made(reply.text, draft))
        reply.faults = faults_in(reply, offers_tools)
    draft.replies = sorted(replies, key=lambda each: (not each.faults, 0 if each.faults else -each.at))
    if any(reply.has_reasoning and not reply.text for reply in replies):
        draft.meanings.append("The answer's `content` is empty, and all of its text is in the reasoning.")
        draft.signs.add("reasoning")
    if sum(reply.source == "prediction" for reply in replies) > 1:
        draft.ignored.append("A lane asks one prediction's prompt. `workbench scan` reads a whole file of them.")


def _as_made(text: str, draft: ParseState) -> str:
    """Without the prompt that a script's `decode` puts first, and the dots of a reporter who cut a fault short."""
    for setup in draft.setups:
        prompt = setup.settings.get("prompt")
        if setup.echoes and isinstance(prompt, str) and text != prompt:
            text = text.removeprefix(prompt)
    return prose.without_ellipsis(text)


def broken_reply(setups: list[LaneDraft], paste: Paste, draft: ParseState) -> QuotedReply | None:
    """It also gives each set-up the worst reply that follows it. One that is said to work has no broken reply."""
    broken = None
    for reply in draft.replies:
        is_broken = bool(reply.faults) or reply.source == "quoted output"
        askers = [each for each in setups if not (is_broken and each.works)] or setups
        asker = next((each for each in reversed(askers) if each.at <= reply.at), askers[0])
        asker.output = reply.text if asker.output is None else asker.output
        if is_broken or not (asker.works or said_before(paste, reply.at, asker.at) is Said.WORKS):
            broken = broken or reply
    return broken

"""The tool calls in a server's answer that a report quotes, held against the tools of its request."""

import re

from workbench.analysis.catalogue import TOOL_CALL_INVALID
from workbench.analysis.detectors.reply_parts import why_it_cannot_run
from workbench.analysis.text_finding import in_text
from workbench.chat.parts import ToolCall
from workbench.chat.tool_calls import functions_in
from workbench.inputs.issues.draft import ParseState, QuotedReply
from workbench.inputs.issues.paste import REMOVED, Paste
from workbench.inputs.issues.python_values import is_plain
from workbench.schema.trace import CallMade, Finding

_ALTERED = re.compile(rf"\.\.\.|…|{REMOVED}")


def invalid_calls(reply: QuotedReply, paste: Paste, draft: ParseState) -> list[Finding] | None:
    """`None` where the report does not show the calls whole, or the token limit cut them."""
    if not reply.calls:
        return []
    calls = _joined(reply.calls) if reply.source == "stream" else reply.calls
    # A stream that has no name may be quoted from its middle.
    is_a_part = reply.source == "stream" and (reply.has_gaps or not all(each.name for each in calls))
    # A key is only whole once the pieces are joined, and a message would quote it.
    is_altered = any(_ALTERED.search(paste.redactor.masked(each.arguments)) for each in calls)
    if reply.cut_off is not False or is_altered or is_a_part:
        return None
    asked = max((each for each in draft.setups if each.at < reply.at), key=lambda each: each.at, default=None)
    tools = asked.settings.get("tools") if asked else None
    # People also shorten their tools, so a name that the list lacks proves nothing.
    shown = functions_in(tools) if is_plain(tools) and not _ALTERED.search(repr(tools)) else {}
    messages = (why_it_cannot_run(CallMade.of(each), tools if each.name in shown else None) for each in calls)
    return [in_text(TOOL_CALL_INVALID, range(len(reply.text)), each, "invalid tool call") for each in messages if each]


def _joined(pieces: list[ToolCall]) -> list[ToolCall]:
    """Ollama sends each call whole, with no index, so a name after a finished call begins the next."""
    calls: dict[int, ToolCall] = {}
    finished = []
    for piece in pieces:
        call = calls.get(piece.index, ToolCall("", ""))
        if piece.name and call.arguments.endswith("}") and isinstance(CallMade.of(call).arguments, dict):
            finished.append(call)
            call = ToolCall("", "")
        calls[piece.index] = call.followed_by(piece)
    return [*finished, *calls.values()]

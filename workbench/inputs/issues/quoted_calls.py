"""The tool calls in a server's answer that a report quotes, held against the tools of its request."""

from workbench.analysis.catalogue import TOOL_CALL_INVALID
from workbench.analysis.detectors.reply_parts import why_it_cannot_run
from workbench.analysis.text_finding import in_text
from workbench.chat.parts import ToolCall
from workbench.inputs.issues.draft import ParseState, QuotedReply
from workbench.inputs.issues.python_values import is_plain
from workbench.schema.trace import CallMade, Finding


def invalid_calls(reply: QuotedReply, draft: ParseState) -> list[Finding] | None:
    """`None` where the report does not show the calls whole."""
    calls: dict[int, ToolCall] = {}
    for place, piece in enumerate(reply.calls):
        index = piece.index if reply.source == "stream" else place
        calls[index] = calls.get(index, ToolCall("", "")).followed_by(piece)
    is_shortened = any("..." in each.arguments or "…" in each.arguments for each in calls.values())
    # A stream that has no name may be quoted from its middle.
    is_a_part = reply.source == "stream" and (reply.has_gaps or not all(each.name for each in calls.values()))
    if reply.cut_off is None or is_shortened or is_a_part:
        return None
    asked = max((each for each in draft.setups if each.at < reply.at), key=lambda each: each.at, default=None)
    tools = asked.settings.get("tools") if asked else None
    # People also shorten their list of tools, so a name that it lacks proves nothing.
    named = [(each, tools if is_plain(tools) and repr(each.name) in repr(tools) else None) for each in calls.values()]
    messages = filter(None, (why_it_cannot_run(CallMade.of(each), offered) for each, offered in named))
    return [in_text(TOOL_CALL_INVALID, range(len(reply.text)), each, "invalid tool call") for each in messages]

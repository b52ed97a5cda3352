"""What is wrong with a quoted reply."""

import re

from workbench.analysis.catalogue import REASONING_LEAKED, TOOL_CALL_UNPARSED
from workbench.analysis.plain_text import text_findings
from workbench.analysis.text_finding import in_text, quotation
from workbench.chat.reasoning import find_thinking
from workbench.chat.tool_calls import find_calls
from workbench.inputs.issues.draft import QuotedReply
from workbench.schema.trace import Finding

# A terminal that shows special tokens shows the reply's own header too.
_HEADER = re.compile(r"\A\s*(?:<\|im_start\|>|<\|start_header_id\|>|<start_of_turn>)(?=assistant|model)")
SPEAKS_OF_TOOLS = re.compile(r"""(?i)tool.?call|["']tools["']|\btools=|工具调用""")


def faults_in(reply: QuotedReply, offers_tools: bool = False) -> list[Finding]:
    text = reply.text
    found = text_findings(_HEADER.sub(lambda header: " " * len(header[0]), text), cut_off=reply.cut_off)
    if not found and reply.source == "quoted output":
        # People stop copying a loop at the end of a sentence, where a whole reply would have ended by itself.
        found = [each for each in text_findings(text.rstrip().rstrip(".!?。！？")) if each.code == "repetition-loop"]
    for written in find_calls(text)[:1] if offers_tools and not reply.calls_a_tool else ():
        name = f" to {quotation(written.call.name)}" if written.call else ""
        message = f"A call{name} is left in the text. It is in {written.format.name}'s format."
        found.append(in_text(TOOL_CALL_UNPARSED, written.span, message, "tool call in the text"))
    if reply.source == "server's answer" and not found and (thinking := find_thinking(text)):
        message = "The answer begins with the model's reasoning."
        found.append(in_text(REASONING_LEAKED, range(thinking.end), message, "reasoning in the answer"))
    return found

"""What is wrong in the conversation itself, whatever model or template gets it."""

from collections.abc import Iterator
from itertools import groupby, pairwise

from workbench.analysis.catalogue import TOOL_RESULT_UNPAIRED
from workbench.analysis.kind import detector
from workbench.analysis.reply_parts import calls_in
from workbench.analysis.text_finding import quotation
from workbench.chat.openai import items, mapping, read_turn
from workbench.schema.trace import Finding, LaneTrace, Trace


@detector
def unpaired_results(lane: LaneTrace, trace: Trace) -> Iterator[Finding]:
    turns = map(mapping, items(lane.settings.get("messages")))
    for before, results in pairwise([*run] for _, run in groupby(turns, lambda turn: turn.get("role") == "tool")):
        ids, calls = [each.get("tool_call_id") for each in results], read_turn(before[-1]).tool_calls
        if results[0].get("role") != "tool" or not all(ids):
            continue
        unanswered = [call for call in calls if call.id not in ids]
        if not calls and not calls_in(read_turn(before[-1]).text, lane):
            message = f"The result for {quotation(str(ids[0]))} follows a turn that calls no tool."
            yield TOOL_RESULT_UNPAIRED.at(lane, None, message, label="result without a call")
        elif unanswered and len(results) < len(calls) > len(unanswered):
            message = (
                f"A turn makes {len(calls)} calls, and no result follows for {quotation(unanswered[0].id)}, a call to "
                f"{quotation(unanswered[0].name)}."
            )
            yield TOOL_RESULT_UNPAIRED.at(lane, None, message, label="call without a result")

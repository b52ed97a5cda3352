"""A lane's reply, judged as text by the detectors that a scan uses."""

from collections.abc import Iterator

from workbench.analysis.asked import typed_prompt
from workbench.analysis.catalogue import EMPTY_REPLY, INVALID_UTF8, REPETITION_LOOP, TRUNCATED_CHARACTER
from workbench.analysis.plain_text import text_findings
from workbench.analysis.reply_parts import Answer
from workbench.analysis.text_finding import characters_of
from workbench.chat.openai import items
from workbench.schema.trace import Finding, LaneTrace

_BROKEN_CHARACTERS = {INVALID_UTF8.code, TRUNCATED_CHARACTER.code}


def from_text(lane: LaneTrace, found: list[Finding]) -> Iterator[Finding]:
    """What the text shows, and `found` does not hold yet."""
    reply, skipped = Answer.of(lane.reply_bytes()), {each.code for each in found if each.span} | {EMPTY_REPLY.code}
    # Where the true bytes are known, they have been judged. Elsewhere a reply may quote what the prompt holds.
    if lane.is_tokenized or skipped & _BROKEN_CHARACTERS or "\ufffd" in f"{lane.prompt_text}{lane.settings}":
        skipped |= _BROKEN_CHARACTERS
    if lane.finish not in ("stop", "length", "collapsed"):
        skipped.add(TRUNCATED_CHARACTER.code)
    for finding in text_findings(
        _before_the_stop(reply.text, lane), cut_off=_cut_off(lane), prompt=typed_prompt(lane.settings)
    ):
        if finding.code in skipped:
            continue
        span = reply.tokens(range(*characters_of(finding)))
        finding.lane, finding.start, finding.end = lane.name, span.start, span.stop
        if finding.code == REPETITION_LOOP.code:
            finding.label = f"loops from token {finding.start}"
            if repeats := finding.evidence.get("repeats"):
                finding.evidence["period"] = round(len(finding.span) / float(str(repeats)))
        yield finding


def _before_the_stop(text: str, lane: LaneTrace) -> str:
    """A stop string such as "User:" is among the tokens, but it ended the turn as it should."""
    stops = [stop for stop in items(lane.settings.get("stop")) if isinstance(stop, str) and stop in text]
    return text[: max(map(text.rindex, stops))] if stops and lane.finish == "stop" else text


def _cut_off(lane: LaneTrace) -> bool | None:
    """A reply that is still going, or was stopped, has not ended by itself either."""
    return None if lane.finish == "error" else lane.finish != "stop" and len(lane.tokens) > lane.forced

"""Whether what the reporter saw came again."""

import re
from dataclasses import dataclass
from enum import Enum, auto

from pydantic import ValidationError

from workbench.analysis.asked import typed_prompt
from workbench.analysis.catalogue import COLLAPSED_DISTRIBUTION, KINDS, NONFINITE_LOGITS, kind_of
from workbench.analysis.kind import Kind, Nature
from workbench.analysis.plain_text import text_findings
from workbench.schema.reported import Reported
from workbench.schema.trace import Finding, LaneTrace, Trace

# People quote the start of a long reply. Less than this is an opening that many replies share.
_TELLING_CHARACTERS = 80


class Seen(Enum):
    SAME_OUTPUT = auto()
    SAME_FAULT = auto()
    NOT_REPRODUCED = auto()
    NOT_CHECKED = auto()


@dataclass(frozen=True)
class Reproduction:
    outcome: Seen
    # The faults that came again, or else those that were looked for.
    codes: list[str]


def reproduction(trace: Trace) -> Reproduction | None:
    """`None` where nothing was reported. One lane that shows the symptom is enough."""
    found = (_in_lane(trace, lane) for lane in trace.lanes)
    return min(filter(None, found), key=lambda each: each.outcome.value, default=None)


def reported_of(trace: Trace, lane: LaneTrace | None) -> Reported:
    given = (lane.settings if lane and "reported" in lane.settings else trace.case).get("reported")
    try:
        return Reported.model_validate(given or {})
    except ValidationError:
        # A trace from elsewhere may hold anything here, and must still open.
        return Reported()


def gives_output(lane: LaneTrace, output: str | None) -> bool:
    """Forced text proves nothing."""
    quoted = (output or "").strip()
    if not quoted or lane.forced >= len(lane.tokens):
        return False
    whole = (b"".join(lane.reply_bytes()), bytes.fromhex("".join(lane.tokens.bytes)))
    for reply in (lane.text.strip(), *(data.decode(errors="replace").strip() for data in whole)):
        start = quoted.rstrip(".… ")
        begins_alike = reply.startswith(start) or (lane.finish == "length" and start.startswith(reply))
        if reply == quoted or (begins_alike and min(len(reply), len(start)) >= _TELLING_CHARACTERS):
            return True
    return False


def _in_lane(trace: Trace, lane: LaneTrace) -> Reproduction | None:
    reported = reported_of(trace, lane)
    if not (reported.symptom or reported.output):
        return None
    own = (each for each in trace.findings if each.lane == lane.name and each.severity != "note")
    faults = [each for each in own if not _was_forced(each, lane)]
    sought = _faults_in(reported, typed_prompt(lane.settings))
    shown = [kind.code for kind in sought if kind.is_in(faults)]
    if gives_output(lane, reported.output):
        return Reproduction(Seen.SAME_OUTPUT, shown)
    if shown:
        return Reproduction(Seen.SAME_FAULT, shown)
    # A lane that broke down, or only replayed a text, had no chance to show it.
    had_a_chance = lane.finish in ("stop", "length") and lane.forced < len(lane.tokens)
    checked = [kind.code for kind in sought if had_a_chance and (kind is not NONFINITE_LOGITS or lane.sees_nan)]
    return Reproduction(Seen.NOT_REPRODUCED if checked else Seen.NOT_CHECKED, checked)


def _was_forced(finding: Finding, lane: LaneTrace) -> bool:
    """A loop that the lane was made to write did not come again. A streamer's fault on that text did."""
    is_in_the_picks = Nature.TOKEN_CHOICE in kind_of(finding.code).nature
    return is_in_the_picks and bool(finding.span) and finding.span.stop <= lane.forced


def _faults_in(reported: Reported, prompt: str | None) -> list[Kind]:
    quoted = [KINDS[each.code] for each in text_findings(reported.output, prompt=prompt)] if reported.output else []
    if COLLAPSED_DISTRIBUTION in quoted:
        quoted.append(NONFINITE_LOGITS)
    words = f"{reported.symptom or ''}\n{getattr(reported, 'error', '')}"
    named = [kind for kind in KINDS.values() if kind.reported_as and re.search(kind.reported_as, words, re.IGNORECASE)]
    return list(dict.fromkeys([*quoted, *named]))

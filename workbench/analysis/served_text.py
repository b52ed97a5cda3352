"""A server's rows need not be tokens, so its text is judged as text too."""

from bisect import bisect_right
from collections.abc import Iterator
from itertools import accumulate

from workbench.analysis.catalogue import EMPTY_REPLY
from workbench.analysis.plain_text import text_findings
from workbench.analysis.text_finding import characters_of
from workbench.schema.trace import Finding, LaneTrace
from workbench.text import utf8

_CUT_OFF = {"length": True, "collapsed": True, "stop": False}
_BROKEN_CHARACTERS = {"invalid-utf8", "truncated-character"}


def from_text(lane: LaneTrace, found: set[str]) -> Iterator[Finding]:
    """What the text shows and the rows did not. `found` holds the codes that they did."""
    if not lane.server:
        return
    texts = utf8.texts(lane.reply_bytes())
    ends, ended = list(accumulate(map(len, texts))), lane.finish in _CUT_OFF
    # A reply may quote what the prompt holds.
    skipped = found | {"empty-reply"}
    if found & _BROKEN_CHARACTERS or "\ufffd" in str(lane.server.request):
        skipped |= _BROKEN_CHARACTERS
    # While the reply grows, it has no end to judge.
    cut_off = _CUT_OFF.get(lane.finish or "stop", None if lane.finish == "error" else False)
    for finding in text_findings("".join(texts), cut_off=cut_off):
        if finding.code in skipped or (finding.code == "truncated-character" and not ended):
            continue
        start, end = characters_of(finding)
        rows = {"start": bisect_right(ends, start), "end": bisect_right(ends, end - 1) + 1}
        yield finding.model_copy(update={"lane": lane.name} | rows)
    if lane.finish in ("stop", "length") and not lane.text.strip():
        yield _empty(lane)


def _empty(lane: LaneTrace) -> Finding:
    if not lane.reasoning:
        why = "the server sent no text"
    elif lane.finish == "length":
        why = "the token limit ended it while the model was still reasoning"
    else:
        why = "all of the text came as reasoning"
    rows = len(lane.tokens)
    return EMPTY_REPLY.at(lane, range(rows), f"The reply is empty: {why}.", label="empty reply", tokens=rows)

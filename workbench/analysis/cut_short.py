"""A trace whose run ended between two updates."""

from workbench.analysis.detect import detect
from workbench.analysis.reply_parts import split_reply
from workbench.schema.reference import Against
from workbench.schema.trace import Finish, Trace


def cut_short(trace: Trace, finish: Finish, error: str | None = None) -> Trace:
    """A copy in which every lane and diagnosis has ended, with the tokens that were recorded whole."""
    trace = trace.model_copy(deep=True)
    running = [] if trace.audit_only else [lane for lane in trace.lanes if lane.finish is None]
    for lane in running:
        columns = [column for _, column in lane.tokens if isinstance(column, list) and column]
        whole = min(map(len, columns), default=0) if lane.tokens.shown_at else 0
        for column in columns:
            del column[whole:]
        lane.finish, lane.error = finish, error
        if lane.is_tokenized:
            split_reply(lane)
        else:
            lane.text = b"".join(lane.reply_bytes()).decode(errors="replace")
    waiting = [] if trace.audit_only else [lane for lane in trace.lanes if lane.reference and not lane.against]
    for lane in waiting:
        lane.against = Against(reference=lane.reference or "", failure="the run was cut short")
    if running or waiting:
        trace.findings = detect(trace)
    if trace.grid and trace.grid.state == "running":
        trace.grid.state, trace.grid.seconds_left = "stopped", None
    for diagnosis in trace.diagnoses:
        if diagnosis.state == "running":
            diagnosis.state = "stopped"
    return trace

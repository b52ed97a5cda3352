"""Traces and findings for the terminal. Text goes in as `Text`, so it is never read as markup."""

from collections.abc import Iterable

from rich.console import Group
from rich.table import Table
from rich.text import Text

from workbench.findings.catalogue import KINDS, Kind
from workbench.findings.verdict import MARKS, Verdict, lane_verdict, run_verdict
from workbench.reports.manual import sections
from workbench.reports.summary import lane_facts
from workbench.text import utf8
from workbench.text.display import inert, readable, token_span
from workbench.trace import Finding, LaneTrace, Trace

_TONES = {
    "error": "bold red",
    "warning": "bold yellow",
    "note": "cyan",
    "sound": "bold green",
    "open": "bold",
}
# The lowest logprob of each shade.
_SHADES = (
    (-0.5, ""),
    (-2, "black on #cfe0f5"),
    (-5, "black on #85b0e3"),
    (float("-inf"), "white on #1f5fb0"),
)
_BROKEN = "bold white on red"


def badge(verdict: Verdict) -> Text:
    return Text(f"{MARKS[verdict.tone]} {inert(verdict.text)}", style=_TONES[verdict.tone])


def report(trace: Trace) -> Text:
    """The verdict comes last, where the terminal leaves it in view."""
    parts = [_lane(trace, lane) for lane in trace.lanes]
    parts += [_finding(finding) for finding in trace.findings]
    return Text("\n\n").join([*parts, badge(run_verdict(trace))])


def _lane(trace: Trace, lane: LaneTrace) -> Text:
    facts = inert(" · ".join(lane_facts(trace, lane)))
    lines = [Text.assemble((inert(lane.name), "bold"), "  ", badge(lane_verdict(trace, lane)), (f"  {facts}", "dim"))]
    if len(lane.tokens):
        lines.append(_reply(trace, lane))
    asides = [f"Not observed: {', '.join(lane.unobserved)}."] if lane.unobserved else []
    return Text("\n").join(lines + [Text(inert(aside), style="dim") for aside in asides + lane.notes])


def _reply(trace: Trace, lane: LaneTrace) -> Text:
    pieces, reply = lane.reply_bytes(), Text()
    faults = [each.span for each in trace.findings if each.lane == lane.name and each.severity != "note"]
    raw = {index for index, kind in enumerate(utf8.kinds(pieces)) if kind == utf8.ByteKind.INVALID}
    raw |= set(unfinished.tokens) if (unfinished := utf8.scan(pieces).unfinished) else set()
    for index, text in enumerate(utf8.texts(pieces)):
        logprob = lane.tokens.logprob[index]
        style = next(shade for lowest, shade in _SHADES if (logprob or 0) >= lowest)
        if lane.tokens.is_broken(index) or index in raw:
            style = _BROKEN
        if any(index in span for span in faults):
            style += " underline"
        spelt_out = index in raw or not pieces[index]
        shown = readable(bytes.fromhex(lane.tokens.bytes[index])) or "∅" if spelt_out else inert(text)
        reply.append(shown if spelt_out or index - 1 not in raw else shown.lstrip("\ufffd"), style.strip())
    return reply


def _finding(finding: Finding) -> Text:
    place = ", ".join(filter(None, [finding.lane, token_span(finding.span) if finding.span else None]))
    text = Text.assemble((inert(f"{finding.severity}[{finding.code}]"), _TONES[finding.severity]), " ", inert(place))
    text.append(f"\n  {inert(finding.message)}")
    if finding.folded:
        text.append(inert(f"\n  It also explains: {', '.join(finding.folded)}."), "dim")
    if finding.severity != "note" and finding.code in KINDS:
        text.append(f"\n  next: {KINDS[finding.code].next_step}", "dim")
    return text


def explanation(kind: Kind) -> Group:
    heading = Text.assemble((f"{kind.severity}[{kind.code}]", _TONES[kind.severity]), f"\n{kind.meaning}")
    return Group(heading, *(Text.assemble((f"\n{title}: ", "bold"), text) for title, text in sections(kind).items()))


def catalogue(kinds: Iterable[Kind]) -> Table:
    table = Table(box=None, pad_edge=False, caption="workbench explain CODE says more.", caption_justify="left")
    table.add_column("code", no_wrap=True)
    table.add_column("severity", no_wrap=True)
    table.add_column("meaning")
    for kind in kinds:
        table.add_row(
            kind.code,
            Text(kind.severity, _TONES[kind.severity]),
            Text(kind.meaning.split(". ")[0].rstrip(".")),
        )
    return table

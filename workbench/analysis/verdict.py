"""The findings in a few words: one line for the run, and one badge for each lane."""

from collections import Counter
from dataclasses import dataclass, replace
from typing import Literal

from workbench.analysis.differences import differences
from workbench.analysis.reproduction import Seen, reproduction
from workbench.schema.results import Grid
from workbench.schema.trace import Finding, LaneTrace, Trace
from workbench.text.display import counted

Tone = Literal["error", "warning", "healthy", "open"]
MARKS = {"error": "✕", "warning": "▲", "note": "·", "healthy": "✓", "open": "…"}


@dataclass(frozen=True)
class Verdict:
    tone: Tone
    text: str
    details: tuple[str, ...] = ()


def lane_verdict(trace: Trace, lane: LaneTrace) -> Verdict:
    if fault := _most_severe([finding for finding in trace.findings if finding.lane == lane.name]):
        return Verdict(_tone(fault), fault.label or fault.code)
    if _is_running(lane) and not trace.audit_only:
        return Verdict("open", "waiting for the server" if lane.server and not len(lane.tokens) else "running")
    if lane.finish == "cancelled":
        return Verdict("open", "stopped")
    if lane.unobserved:
        return Verdict("open", "no faults seen" if lane.settings.get("endpoint") else "partly observed")
    return Verdict("healthy", "audit passed" if trace.audit_only else "no faults")


def run_verdict(trace: Trace) -> Verdict:
    if trace.grid:
        return _of_a_test(trace, trace.grid)
    verdict = _of_the_findings(trace)
    return replace(verdict, details=(*verdict.details, *trace.suggestions))


def _of_a_test(trace: Trace, grid: Grid) -> Verdict:
    done, failed = len(trace.results), Counter(each.lane for each in trace.results if not each.passed)
    where = ", ".join(f'{count:,} in "{lane}"' for lane, count in failed.items()) if grid.lanes[1:] else ""
    text = f"{failed.total():,} failed{f' ({where})' if where else ''}, " if failed else ""
    text += f"{done - failed.total():,} passed"
    if grid.state != "done":
        text = f"{text} so far" if grid.state == "running" else f"Stopped. {text}, {grid.size - done:,} not run"
    return Verdict("error" if failed else "healthy" if grid.state == "done" else "open", text)


def _of_the_findings(trace: Trace) -> Verdict:
    running, total = not trace.audit_only and any(map(_is_running, trace.lanes)), len(trace.lanes)
    stopped = "Stopped. " if any(lane.finish == "cancelled" for lane in trace.lanes) else ""
    reported = None if running or stopped or trace.audit_only else _about_the_report(trace)
    if fault := _most_severe(trace.findings):
        faulty = len({finding.lane for finding in trace.findings if finding.severity != "note"} - {None})
        who = f"{faulty} of {total} lanes" if total > 1 and faulty else "The lane" if faulty else "The run"
        text = f"{stopped}{who} {'have' if faulty > 1 else 'has'} a fault{' so far' if running else ''}"
        return Verdict(_tone(fault), f"{text}. {reported.text}" if reported else text)
    if running or stopped:
        return Verdict("open", f"{stopped}No faults {'up to there' if stopped else 'so far'}")
    if trace.audit_only:
        return Verdict("open", "The audit found no faults. Nothing was generated")
    if reported:
        return replace(reported, details=(*reported.details, _looked_for(trace)))
    if any(lane.unobserved or (lane.against and lane.against.failure) for lane in trace.lanes):
        return Verdict("open", "No faults in what could be observed", (_looked_for(trace),))
    return Verdict("healthy", f"No faults found in {counted(total, 'lane')}", (_looked_for(trace),))


def _is_running(lane: LaneTrace) -> bool:
    return lane.finish is None or (lane.finish != "cancelled" and bool(lane.reference) and not lane.against)


def _about_the_report(trace: Trace) -> Verdict | None:
    if not (found := reproduction(trace)):
        return None
    if found.outcome is Seen.SAME_OUTPUT:
        return Verdict("warning", "The reported output was reproduced", ("No detector finds a fault in it.",))
    if found.outcome is Seen.SAME_FAULT:
        return Verdict("warning", "The reported symptom was reproduced")
    if found.outcome is Seen.NOT_REPRODUCED:
        text, why = "was not reproduced", f"The report points to {', '.join(found.codes)}, and no lane has that."
    else:
        text, why = "could not be checked", "No lane gave the quoted output, or was able to show a fault that it names."
    listed = differences(trace)
    heading = "How this set-up differs:" if listed else "No difference from the reporter's set-up is known."
    return Verdict("open", f"The reported symptom {text}", (why, heading, *(f"· {each}" for each in listed)))


def _looked_for(trace: Trace) -> str:
    """Only what could be seen in every lane."""
    seen = {
        "NaN": all(lane.sees_nan for lane in trace.lanes),
        "loops, broken characters, empty replies, missed stops": True,
        "stalls": all(None not in lane.tokens.made_ms for lane in trace.lanes),
        "defects in the weights and the template": all(lane.audit for lane in trace.lanes),
        "differences from the reference": any(lane.against and not lane.against.failure for lane in trace.lanes),
    }
    sought = ", ".join(what for what, observed in seen.items() if observed)
    expected = all(lane.settings.get("expect") for lane in trace.lanes)
    quality = "Every check in `expect` holds." if expected else "The quality of the answer was not checked."
    return f"Looked for {sought}. {quality}"


def _most_severe(findings: list[Finding]) -> Finding | None:
    faults = [finding for finding in findings if finding.severity != "note"]
    return min(faults, key=lambda finding: finding.severity != "error", default=None)


def _tone(fault: Finding) -> Tone:
    return "error" if fault.severity == "error" else "warning"

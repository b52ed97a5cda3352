"""The findings in a few words: one line for the run, and one badge for each lane."""

from dataclasses import dataclass
from typing import Literal

from workbench.analysis.differences import differences, has_symptom
from workbench.schema.trace import Finding, LaneTrace, Trace
from workbench.text.display import counted

Tone = Literal["error", "warning", "sound", "open"]
MARKS = {"error": "✕", "warning": "▲", "note": "·", "sound": "✓", "open": "…"}


@dataclass(frozen=True)
class Verdict:
    tone: Tone
    text: str
    details: tuple[str, ...] = ()


def lane_verdict(trace: Trace, lane: LaneTrace) -> Verdict:
    if fault := _gravest([finding for finding in trace.findings if finding.lane == lane.name]):
        return Verdict(_tone(fault), fault.label or fault.code)
    if lane.finish is None and not trace.audit_only:
        return Verdict("open", "running")
    if lane.finish == "cancelled":
        return Verdict("open", "stopped")
    if lane.unobserved:
        return Verdict("open", "no faults seen" if lane.settings.get("endpoint") else "partly observed")
    return Verdict("sound", "audit passed" if trace.audit_only else "no faults")


def run_verdict(trace: Trace) -> Verdict:
    running, total = not trace.audit_only and any(lane.finish is None for lane in trace.lanes), len(trace.lanes)
    stopped = "Stopped. " if any(lane.finish == "cancelled" for lane in trace.lanes) else ""
    if fault := _gravest(trace.findings):
        faulty = len({finding.lane for finding in trace.findings if finding.severity != "note"} - {None})
        who = f"{faulty} of {total} lanes" if total > 1 and faulty else "The lane" if faulty else "The run"
        text = f"{stopped}{who} {'have' if faulty > 1 else 'has'} a fault{' so far' if running else ''}"
        return Verdict(_tone(fault), text)
    if running or stopped:
        return Verdict("open", f"{stopped}No faults {'up to there' if stopped else 'so far'}")
    if trace.audit_only:
        return Verdict("open", "The audit found no faults. Nothing was generated")
    if has_symptom(trace):
        listed = differences(trace)
        heading = "How this set-up differs:" if listed else "No difference from the reporter's set-up is known."
        return Verdict("open", "The reported symptom was not reproduced", (heading, *(f"· {each}" for each in listed)))
    if any(lane.unobserved for lane in trace.lanes):
        return Verdict("open", "No faults in what could be observed")
    return Verdict("sound", f"No faults found in {counted(total, 'lane')}")


def _gravest(findings: list[Finding]) -> Finding | None:
    faults = [finding for finding in findings if finding.severity != "note"]
    return min(faults, key=lambda finding: finding.severity != "error", default=None)


def _tone(fault: Finding) -> Tone:
    return "error" if fault.severity == "error" else "warning"

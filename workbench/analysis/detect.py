"""Run every detector, and fold what follows from a symptom into it."""

from collections import Counter
from collections.abc import Callable, Iterator

from workbench.analysis import adapters, characters, distribution, ending, prompt, repetition, server, timing, weights
from workbench.analysis.lanes import lanes_diverge
from workbench.analysis.served_text import from_text
from workbench.analysis.spans import overlap
from workbench.schema.trace import Finding, LaneTrace, Trace

# Findings of one severity are listed in this order: what the reader saw, then what the audit found.
DETECTORS: tuple[Callable[[LaneTrace], Iterator[Finding]], ...] = (
    ending.lane_failed,
    server.failed_exchange,
    distribution.nonfinite_logits,
    distribution.flat_distribution,
    ending.missed_stop,
    ending.empty_reply,
    ending.context_overflow,
    repetition.repetition,
    distribution.improbable_tokens,
    characters.unknown_token_id,
    timing.invisible_tokens,
    timing.text_held_back,
    server.stream_buffered,
    timing.slow_step,
    characters.characters,
    server.invalid_frames,
    server.logprobs_unreliable,
    weights.nonfinite_weights,
    weights.missing_weights,
    weights.vocab_mismatch,
    adapters.adapter_faults,
    prompt.prompt_faults,
    distribution.low_headroom,
    ending.token_limit,
)

_GARBAGE = {
    "collapsed-distribution",
    "repetition-loop",
    "invisible-tokens",
    "text-held-back",
    "invalid-utf8",
    "truncated-character",
    "split-character",
    "token-limit",
    "improbable-tokens",
    "unknown-token-id",
    "empty-reply",
}
_FOLLOWS_FROM = {
    "nonfinite-logits": _GARBAGE,
    "collapsed-distribution": _GARBAGE,
    "missed-stop": {"repetition-loop", "invisible-tokens", "text-held-back", "improbable-tokens", "token-limit"},
    "unknown-token-id": {"invisible-tokens", "repetition-loop"},
    "invisible-tokens": {"repetition-loop", "text-held-back"},
    "repetition-loop": {"text-held-back"},
    "stream-buffered": {"slow-step"},
}
# Past this many of one kind in a lane, more rows would only bury the other findings.
_MOST_OF_A_KIND = 5
_GRAVITY = {"error": 0, "warning": 1, "note": 2}


def detect(trace: Trace) -> list[Finding]:
    findings = [finding for lane in trace.lanes for finding in _of_lane(lane)]
    return most_severe_first([*findings, *lanes_diverge(trace)])


def most_severe_first(findings: list[Finding]) -> list[Finding]:
    return sorted(findings, key=lambda finding: _GRAVITY[finding.severity])


def _of_lane(lane: LaneTrace) -> list[Finding]:
    findings = _capped([finding for detector in DETECTORS for finding in detector(lane)])
    findings += from_text(lane, {finding.code for finding in findings if finding.severity != "note"})
    for code in _FOLLOWS_FROM:
        for root in [finding for finding in findings if finding.code == code and finding.severity != "note"]:
            if not any(finding is root for finding in findings):
                continue
            followers = [other for other in findings if other is not root and _follows(other, root, lane)]
            root.folded = sorted({other.code for other in followers} - {code})
            findings = [finding for finding in findings if finding not in followers]
    return findings


def _follows(finding: Finding, root: Finding, lane: LaneTrace) -> bool:
    if finding.code not in _FOLLOWS_FROM[root.code]:
        return False
    # Forced tokens do not follow from anything that the model did, though they can be invisible.
    caused = (
        root.span
        if root.code in ("invisible-tokens", "unknown-token-id")
        else range(max(root.span.start, lane.forced), root.span.stop)
    )
    return overlap(finding.span, caused) * 2 > len(finding.span)


def _capped(findings: list[Finding]) -> list[Finding]:
    totals, seen = Counter(finding.code for finding in findings), Counter[str]()
    kept = []
    for finding in findings:
        seen[finding.code] += 1
        if seen[finding.code] == _MOST_OF_A_KIND < totals[finding.code]:
            finding.message += f" This lane has {totals[finding.code] - _MOST_OF_A_KIND:,} more like it."
        if seen[finding.code] <= _MOST_OF_A_KIND:
            kept.append(finding)
    return kept

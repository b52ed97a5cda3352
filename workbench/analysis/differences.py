"""How a run's set-up differs from the reporter's, for when their symptom did not show."""

from collections.abc import Iterator

from workbench.analysis.reproduction import reported_of
from workbench.schema.reported import Reported
from workbench.schema.trace import LaneTrace, Trace
from workbench.text.display import escape_controls, one_line

_VALUE_LENGTH = 80


def differences(trace: Trace) -> list[str]:
    """One line each. A line that holds for only some lanes names them."""
    holders: dict[str, list[str]] = {}
    for lane in trace.lanes:
        reported = reported_of(trace, lane)
        own = [*_settings(lane, reported), *_chance(lane)]
        # A lane's `reported` replaces the case's, but its machine was the same.
        machine = reported if reported.gpu or reported.versions else reported_of(trace, None)
        for line in [*_gpu(trace, lane, machine), *_versions(trace, lane, machine), *own]:
            holders.setdefault(line, []).append(lane.name)
    return [
        escape_controls(line if len(names) == len(trace.lanes) else f"{line} ({', '.join(names)})")
        for line, names in holders.items()
    ]


def _gpu(trace: Trace, lane: LaneTrace, reported: Reported) -> Iterator[str]:
    device = str(lane.settings.get("device") or "cpu")
    here = "CPU" if device == "cpu" else str(trace.environment.get("gpu") or device)
    if lane.settings.get("endpoint"):
        yield f"GPU: {_short(reported.gpu or 'not given')} in the report; the server's is not known"
    elif lane.settings.get("model") and (reported.gpu or "").casefold() != here.casefold():
        yield f"GPU: {_short(reported.gpu or 'not given')} in the report, {here} here"


def _versions(trace: Trace, lane: LaneTrace, reported: Reported) -> Iterator[str]:
    if not reported.versions:
        yield "Versions: not given in the report"
    served, others = bool(lane.settings.get("endpoint")), []
    for name, version in (reported.versions or {}).items():
        here = None if served else trace.environment.get(name.lower())
        if here is None:
            others.append(_short(f"{name} {version}"))
        elif str(here) != version:
            yield f"{name}: {_short(version)} in the report, {here} here"
    if others:
        yield f"In the report, and not {'known of this server' if served else 'compared here'}: {', '.join(others)}"


def _settings(lane: LaneTrace, reported: Reported) -> Iterator[str]:
    """Further keys of `reported` that are named like settings say what the reporter had."""
    extra = reported.model_extra or {}
    for name, theirs in extra.items():
        if name in lane.settings and str(here := lane.settings[name]) != str(theirs):
            yield f"{name}: {_short(theirs)} in the report, {'none' if here is None else _short(here)} here"
    others = lane.settings.get("batch_with")
    rows = 1 + (len(others) if isinstance(others, list) else 0)
    if str(extra.get("batch_size", rows)) != str(rows):
        yield f"Batch size: {_short(extra['batch_size'])} in the report, {rows} here"


def _chance(lane: LaneTrace) -> Iterator[str]:
    if lane.settings.get("temperature") and not lane.settings.get("force"):
        yield "The reply was sampled, so another seed may show the symptom"
    if lane.finish == "length":
        yield f"The reply was cut off at token {len(lane.tokens):,}, and the symptom may come later"
    if "streamer" in lane.assumed:
        yield f"The reporter's streamer is not known, and {lane.streamer} was assumed"
    if lane.unobserved:
        yield f"Not observed: {', '.join(lane.unobserved)}"


def _short(value: object) -> str:
    return one_line(str(value), _VALUE_LENGTH)

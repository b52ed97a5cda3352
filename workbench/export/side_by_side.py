"""Two traces as one, with each lane beside its counterpart."""

import json
from collections.abc import Sequence
from itertools import zip_longest
from pathlib import Path

from pydantic import JsonValue

from workbench.analysis.detect import most_severe_first
from workbench.analysis.lanes import lanes_diverge
from workbench.export.names import distinct
from workbench.export.private_words import masked
from workbench.inputs.traces import load_trace
from workbench.schema.case import Settings
from workbench.schema.diagnosis import Comparison, Diagnosis
from workbench.schema.errors import WorkbenchError
from workbench.schema.limits import MAX_LANES
from workbench.schema.trace import Finding, LaneTrace, Trace
from workbench.text.display import escape_controls

_LONGEST_VALUE = 40


def open_traces(first: Path, second: Path | None = None, *more: Path) -> Trace:
    """One saved trace, or two side by side under their files' names."""
    if more:
        raise WorkbenchError(f"{len(more) + 2} files were given. Give one trace, or two to set side by side.")
    if second is None:
        return load_trace(first)
    labels = (first.stem, second.stem) if first.stem != second.stem else ("first", "second")
    return side_by_side(load_trace(first), load_trace(second), labels)


def side_by_side(first: Trace, second: Trace, labels: tuple[str, str]) -> Trace:
    """Each lane's name begins with its trace's label, and `about` says how the two runs differ."""
    if first.audit_only != second.audit_only:
        check, run = labels if first.audit_only else labels[::-1]
        raise WorkbenchError(
            f"{check} is a check, with no tokens, and {run} is a run. Compare two checks, or two runs."
        )
    if (total := len(first.lanes) + len(second.lanes)) > 2 * MAX_LANES:
        raise WorkbenchError(
            f"That would be {total} lanes, and {2 * MAX_LANES} fit side by side. Open two traces only."
        )
    left, right = distinct(escape_controls(label).replace(":", "") for label in labels)
    one, other = _labelled(first, left), _labelled(second, right)
    pairs = [(one.lanes[a], other.lanes[b]) for a, b in _counterparts(first, second)]
    paired = {lane.name: lane for pair in pairs for lane in pair}
    lanes = list((paired | {lane.name: lane for lane in one.lanes + other.lanes}).values())
    environment = _environment(one.environment, other.environment, left, right)
    differing = [name for name in environment if one.environment.get(name) != other.environment.get(name)]
    machines = "; ".join(f"{name} {environment[name]}" for name in differing)
    lines = [f"{left} beside {right}. " + (f"They differ in {machines}." if differing else "Their versions agree.")]
    partings = [each for pair in pairs if _has_text(*pair) for each in lanes_diverge(Trace(lanes=list(pair)))]
    return Trace(
        audit_only=first.audit_only,
        about="\n".join(lines + [_compared(*pair, first.audit_only) for pair in pairs]),
        case={"lanes": [_as_case(lane) for lane in lanes]},
        environment=environment,
        lanes=lanes,
        findings=most_severe_first(one.findings + other.findings + partings),
        diagnoses=one.diagnoses + other.diagnoses,
        comparisons=one.comparisons + other.comparisons,
    )


def _labelled(trace: Trace, label: str) -> Trace:
    def named(name: str | None) -> str | None:
        return None if name is None else f"{label}: {name}"

    # Where lanes part is worked out afresh, for each lane and its counterpart.
    findings = [each for each in trace.findings if each.code != "lanes-diverge"]
    parts: dict[str, Sequence[Finding | Diagnosis | Comparison]]
    parts = {"findings": findings, "diagnoses": trace.diagnoses, "comparisons": trace.comparisons}
    update = {
        name: [each.model_copy(update={"lane": named(each.lane)}) for each in part] for name, part in parts.items()
    }
    lanes = [
        lane.model_copy(update={"name": named(lane.name), "shared_steps_with": [*map(named, lane.shared_steps_with)]})
        for lane in trace.lanes
    ]
    return trace.model_copy(update={**update, "lanes": lanes})


def _counterparts(first: Trace, second: Trace) -> list[tuple[int, int]]:
    """Lanes of one name, and then those that are left, in their order."""
    places = {lane.name: place for place, lane in enumerate(second.lanes)}
    by_name = {own: places[lane.name] for own, lane in enumerate(first.lanes) if lane.name in places}
    rest = (own for own in range(len(first.lanes)) if own not in by_name)
    free = (place for place in places.values() if place not in by_name.values())
    return sorted([*by_name.items(), *zip(rest, free, strict=False)])


def _environment(one: dict[str, JsonValue], other: dict[str, JsonValue], left: str, right: str) -> dict[str, JsonValue]:
    return {
        name: value
        if one.get(name) == other.get(name)
        else f"{one.get(name, 'none')} ({left}) and {other.get(name, 'none')} ({right})"
        for name, value in (one | other).items()
    }


def _as_case(lane: LaneTrace) -> JsonValue:
    """What the lane was given, so that it can be run again from here."""
    given = (name for name in Settings.model_fields if lane.sources.get(name, "case") == "case")
    return {name: lane.settings[name] for name in given if lane.settings.get(name) is not None} | {"name": lane.name}


def _compared(one: LaneTrace, other: LaneTrace, audit_only: bool) -> str:
    names = [name for name in one.settings | other.settings if name != "reported"]
    # A trace without text lacks some settings, which is no sign that they differed.
    names = names if _has_text(one, other) else [name for name in names if name in one.settings.keys() & other.settings]
    changes = [
        f"{name} {_contrasted(one.settings.get(name), other.settings.get(name))}"
        for name in names
        if one.settings.get(name) != other.settings.get(name)
    ]
    facts = [", ".join(changes) or "the same settings"]
    if not _has_text(one, other):
        facts.append("text left out, so prompts and replies cannot be compared")
    else:
        facts.append(_agreement("prompt", one.prompt_ids, other.prompt_ids))
        facts += [] if audit_only else [_agreement("reply", one.tokens.bytes, other.tokens.bytes)]
    return f"{one.name} and {other.name}: {'; '.join(facts)}."


def _has_text(*lanes: LaneTrace) -> bool:
    return all(lane.withheld != "text" for lane in lanes)


def _agreement(what: str, one: list[int] | list[str], other: list[int] | list[str]) -> str:
    if not (one and other):
        return f"no {what} tokens to compare"
    place = _first_difference(one, other)
    return f"the same {what} tokens" if place is None else f"another {what} from token {place}"


def _first_difference(one: Sequence[object], other: Sequence[object]) -> int | None:
    return next((index for index, (a, b) in enumerate(zip_longest(one, other)) if a != b), None)


def _contrasted(*values: JsonValue) -> str:
    """Long values are shown from just before they part. They are masked first, since a cut could hide a key's form."""
    texts = ["unset" if value is None else masked(json.dumps(value, ensure_ascii=False)) for value in values]
    start = (
        max((_first_difference(*texts) or 0) - _LONGEST_VALUE // 4, 0) if max(map(len, texts)) > _LONGEST_VALUE else 0
    )
    end = start + _LONGEST_VALUE
    return " against ".join(f"{'…' * (start > 0)}{text[start:end]}{'…' * (len(text) > end)}" for text in texts)

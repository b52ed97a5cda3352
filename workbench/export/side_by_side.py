"""Two traces as one, with each lane beside its counterpart."""

import json
from collections.abc import Sequence
from os.path import commonprefix
from pathlib import Path

from pydantic import JsonValue

from workbench.analysis.catalogue import LANES_DIVERGE
from workbench.analysis.comparison import align
from workbench.analysis.detect import most_severe_first
from workbench.analysis.detectors.lanes import lanes_diverge
from workbench.analysis.reply_parts import has_unsent_markup
from workbench.inputs.traces import load_trace
from workbench.schema.diagnosis import Comparison, Diagnosis
from workbench.schema.errors import WorkbenchError
from workbench.schema.limits import MAX_LANES
from workbench.schema.settings import Settings
from workbench.schema.trace import Finding, LaneTrace, Trace
from workbench.text.display import escape_controls, shortened
from workbench.text.names import distinct
from workbench.text.redactor import Redactor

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
    if first.grid or second.grid:
        raise WorkbenchError("A test cannot be set beside another trace. Give it two lanes and a `reference`.")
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
    divergences = [
        each for pair in pairs if _has_text(*pair) for each in lanes_diverge(pair[1], Trace(lanes=list(pair)))
    ]
    return Trace(
        audit_only=first.audit_only,
        about="\n".join(lines + [_compared(*pair, first.audit_only) for pair in pairs]),
        case={"lanes": [_as_case(lane) for lane in lanes]},
        environment=environment,
        lanes=lanes,
        findings=most_severe_first(one.findings + other.findings + divergences),
        diagnoses=one.diagnoses + other.diagnoses,
        comparisons=one.comparisons + other.comparisons,
    )


def _labelled(trace: Trace, label: str) -> Trace:
    def named(name: str | None) -> str | None:
        return None if name is None else f"{label}: {name}"

    # Where lanes part is worked out afresh, for each lane and its counterpart.
    findings = [each for each in trace.findings if each.code != LANES_DIVERGE.code]
    parts: dict[str, Sequence[Finding | Diagnosis | Comparison]]
    parts = {"findings": findings, "diagnoses": trace.diagnoses, "comparisons": trace.comparisons}
    update = {
        name: [each.model_copy(update={"lane": named(each.lane)}) for each in part] for name, part in parts.items()
    }
    lanes = [
        lane.model_copy(
            update={
                "name": named(lane.name),
                "shared_steps_with": [*map(named, lane.shared_steps_with)],
                "settings": lane.settings
                | ({"reference": named(str(name))} if (name := lane.settings.get("reference")) else {}),
                "against": lane.against
                and lane.against.model_copy(update={"reference": named(lane.against.reference)}),
            }
        )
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
    names = [name for name in one.settings | other.settings if name not in ("reported", "reference")]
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
        facts.append(_prompts(one.prompt_ids, other.prompt_ids))
        facts += [] if audit_only else [_replies(one, other)]
    return f"{one.name} and {other.name}: {'; '.join(facts)}."


def _has_text(*lanes: LaneTrace) -> bool:
    return all(lane.withheld != "text" for lane in lanes)


def _prompts(one: list[int], other: list[int]) -> str:
    if not (one and other):
        return "no prompt tokens to compare"
    return "the same prompt tokens" if one == other else f"another prompt from token {len(commonprefix([one, other]))}"


def _replies(one: LaneTrace, other: LaneTrace) -> str:
    if not (len(one.tokens) and len(other.tokens)):
        return "no reply tokens to compare"
    if has_unsent_markup(one) != has_unsent_markup(other):
        is_same = (one.text.strip(), one.tool_calls) == (other.text.strip(), other.tool_calls)
        return "the same answer" if is_same else "another answer"
    if step := align(one, other).divergence:
        return f"another reply from token {step.one.index}"
    same = "".join(one.tokens.bytes) == "".join(other.tokens.bytes)
    return "the same reply" if same else "the same reply, as far as the shorter goes"


def _contrasted(*values: JsonValue) -> str:
    """Long values are shown from just before they differ. Masking comes first, since a cut could hide a key."""
    texts = [
        "unset" if value is None else Redactor(homes=True).masked(json.dumps(value, ensure_ascii=False))
        for value in values
    ]
    start = max(len(commonprefix(texts)) - _LONGEST_VALUE // 4, 0) if max(map(len, texts)) > _LONGEST_VALUE else 0
    return " against ".join(shortened(f"…{text[start:]}" if start else text, _LONGEST_VALUE) for text in texts)

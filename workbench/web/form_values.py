"""What the form holds, and the way between that and a case."""

from dataclasses import dataclass, field, replace
from typing import Any

from workbench.chat.openai import items, mapping
from workbench.inputs.cases import build_case
from workbench.inputs.settings_text import format_settings, parse_settings
from workbench.schema.case import Case
from workbench.schema.conversation import user_turn
from workbench.schema.errors import WorkbenchError
from workbench.schema.settings import TRAITS, choices_of
from workbench.schema.training import TrainingRows
from workbench.schema.traits import Box

# The settings that have a box of their own. The rest are written in YAML.
BOXES = tuple(name for name, traits in TRAITS.items() if traits.box)


@dataclass(frozen=True)
class LaneValues:
    system: str = ""
    name: str = ""
    overrides: str = ""


@dataclass(frozen=True)
class FormValues:
    boxes: dict[str, str]
    more: str = ""
    lanes: list[LaneValues] = field(default_factory=list)
    fast: bool = False


def to_case(form: FormValues) -> Case:
    typed = {name: text if TRAITS[name].is_text else text.strip() for name, text in form.boxes.items()}
    settings: dict[str, Any] = {name: text for name, text in typed.items() if text}
    if "," in settings.get("adapter", ""):
        settings["adapter"] = [name.strip() for name in settings["adapter"].split(",") if name.strip()]
    settings |= {"mode": "fast"} if form.fast else {}
    more = parse_settings(form.more, "More settings")
    lanes = [_lane(lane, number) for number, lane in enumerate(form.lanes, start=1)]
    if "system" in more and all(lane.system for lane in form.lanes):
        raise WorkbenchError("`system` is in More settings, and every lane has its own System prompt. Remove one.")
    settings |= {"lanes": lanes} if any(lanes) or "lanes" not in more else {}
    return build_case(_joined(settings, more, "More settings"))


def _lane(lane: LaneValues, number: int) -> dict[str, Any]:
    boxes = {name: text for name, text in (("name", lane.name), ("system", lane.system)) if text}
    source = f"The settings of lane {number}"
    return _joined(boxes, parse_settings(lane.overrides, source), source.replace("The", "the"))


def _joined(boxes: dict[str, Any], written: dict[str, Any], source: str) -> dict[str, Any]:
    """Neither may beat the other, since the loser would still be on the screen."""
    for name, value in written.items():
        other = TRAITS[name].excludes if name in TRAITS and value is not None else None
        if other in boxes:
            raise WorkbenchError(
                f"The {other} box is filled, and `{name}` is in {source}. Only one can run: clear one."
            )
        if name in boxes and str(boxes[name]) != str(value):
            raise WorkbenchError(f"`{name}` is set both in the form and in {source}. Clear one of them.")
    return boxes | written


def from_settings(given: dict[str, Any]) -> FormValues:
    """`given` is a case as plain data, and may lack what a run needs."""
    settings = dict(given)
    lanes = settings.pop("lanes", None) or [{}]
    system = settings.pop("system", None)
    boxes = {name: _take(settings, name) for name in BOXES}
    fast = settings.pop("mode", None) == "fast"
    return FormValues(
        boxes, format_settings(settings), [_lane_values({"system": system} | lane) for lane in lanes], fast
    )


def _lane_values(lane: dict[str, Any]) -> LaneValues:
    return LaneValues(_take(lane, "system"), _take(lane, "name"), format_settings(lane))


def _take(settings: dict[str, Any], name: str) -> str:
    """Move a value into its box, unless the box would change it."""
    value = settings.get(name)
    text = "" if value is None else "0" if value == 0 else str(value)
    if isinstance(value, list) or value == "" or "\r" in text or (name == "adapter" and "," in text):
        return ""
    if name in TRAITS and TRAITS[name].box is Box.CHOICE and text not in choices_of(name):
        if text not in ("", TRAITS[name].default):
            return ""
        text = ""
    settings.pop(name, None)
    return text


def with_image(form: FormValues, url: str) -> FormValues:
    """The image goes before the text of the last turn. A prompt becomes a conversation for that."""
    more = parse_settings(form.more, "More settings")
    turns = [*items(more.get("messages")), *([user_turn(form.boxes["prompt"])] if form.boxes["prompt"] else [])]
    last = mapping(turns.pop()) if turns else user_turn("")
    parts = items(last.get("content")) or [{"type": "text", "text": last.get("content") or ""}]
    turns.append(last | {"content": [{"type": "image_url", "image_url": {"url": url}}, *parts]})
    return replace(form, boxes=form.boxes | {"prompt": ""}, more=format_settings(more | {"messages": turns}))


def with_rows(form: FormValues, rows: TrainingRows) -> FormValues:
    """The rows go into the case itself, so that it needs no file."""
    before, after = rows.around or ("", "")
    written = [
        {"prompt": before + row.question + after, "completion": row.answer}
        | ({"system": row.system} if row.system else {})
        for row in rows.rows
    ]
    return replace(form, more=format_settings(parse_settings(form.more, "More settings") | {"trained_on": written}))

"""What the form holds, and the way between that and a case."""

from dataclasses import dataclass, field
from typing import Any

from workbench.inputs.cases import build_case
from workbench.inputs.settings_text import format_settings, parse_settings
from workbench.schema.case import Case

# The settings that have a box of their own. The rest are written in YAML.
BOXES = (
    "model",
    "adapter",
    "prompt",
    "max_new_tokens",
    "temperature",
    "top_p",
    "top_k",
    "repetition_penalty",
    "seed",
    "dtype",
    "quantization",
    "attention",
    "device",
    "streamer",
    "revision",
    "tokenizer",
    "force",
    "prefix",
    "template",
    "endpoint",
)
_KEPT_AS_TYPED = ("prompt", "force", "prefix", "template")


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
    typed = {name: text if name in _KEPT_AS_TYPED else text.strip() for name, text in form.boxes.items()}
    settings: dict[str, Any] = {name: text for name, text in typed.items() if text}
    if "," in settings.get("adapter", ""):
        settings["adapter"] = [name.strip() for name in settings["adapter"].split(",") if name.strip()]
    settings |= {"mode": "fast"} if form.fast else {}
    more = parse_settings(form.more, "More settings")
    if more.get("messages"):
        settings.pop("prompt", None)
    lanes = [_lane(lane, number) for number, lane in enumerate(form.lanes, start=1)]
    return build_case(settings | {"lanes": lanes} | more)


def _lane(lane: LaneValues, number: int) -> dict[str, Any]:
    boxes = {name: text for name, text in (("name", lane.name), ("system", lane.system)) if text}
    return boxes | parse_settings(lane.overrides, f"The settings of lane {number}")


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
    settings.pop(name, None)
    return text

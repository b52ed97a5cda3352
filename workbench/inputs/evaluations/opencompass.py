"""OpenCompass predictions, of a finished run or of a partial one."""

from typing import Any

from workbench.chat.opencompass import as_sent
from workbench.inputs.evaluations.rows import Columns, Layout, Row, UnreadableRowError
from workbench.inputs.evaluations.turns import as_prompt, replies_in

_ASSUMPTIONS = (
    "`temperature: 0` is OpenCompass's default. The prompt is logged before any chat template, so if the run used "
    "`HuggingFaceBaseModel`, add `template: raw`.",
    "Predictions record no dtype, batch or token limit. Up to 0.5.3 OpenCompass loads float16 unless told otherwise. "
    "`workbench import` reads these from its model config.",
)


def opencompass_layout(sample: list[dict[str, Any]]) -> Layout | None:
    if not any("prediction" in record and ("origin_prompt" in record or _labels(record)) for record in sample):
        return None
    return Layout("OpenCompass predictions", Columns("origin_prompt", "prediction"), _read, assumptions=_ASSUMPTIONS)


def _labels(record: dict[str, Any]) -> list[dict[str, Any]]:
    """A perplexity task scores each label, and its `prediction` is the label that won."""
    return [value for key, value in record.items() if key.startswith("label: ") and isinstance(value, dict)]


def _read(record: dict[str, Any]) -> Row:
    prompt, identity = _as_sent(as_prompt(record.get("origin_prompt"))), record.get("idx")
    if labels := _labels(record):
        scores = [label["PPL"] for label in labels if isinstance(label.get("PPL"), float)]
        return Row([], identity, scores, prompt or _as_sent(as_prompt(labels[0].get("prompt"))))
    if "prediction" not in record:
        raise UnreadableRowError("it has no `prediction`")
    replies = replies_in("" if record["prediction"] == [] else record["prediction"], prompt)
    return Row(replies, identity, prompt=prompt, settings={"temperature": 0})


def _as_sent(prompt: Any) -> Any:
    """Turns are logged after their roles are mapped, so a SYSTEM turn that is still there went as one."""
    return as_sent(prompt) if isinstance(prompt, list) else prompt

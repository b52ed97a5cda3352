"""The settings that a script runs with."""

from contextlib import suppress
from typing import get_args

from pydantic import ValidationError

from workbench.inputs.cases import build_case
from workbench.schema.errors import WorkbenchError
from workbench.schema.settings import Attention, Settings
from workbench.schema.trace import LaneTrace, Trace


def settings_of(trace: Trace, lane: LaneTrace) -> Settings:
    """Checked as a case's are: an `attention` outside our list would make transformers download and run code."""
    values = {name: value for name, value in lane.settings.items() if name in Settings.model_fields}
    if "attention" in values and values["attention"] not in get_args(Attention):
        values["attention"] = None
    try:
        settings = Settings.model_validate(_in_the_case(trace, lane) | values)
    except ValidationError as error:
        name = next(iter(error.errors()[0]["loc"]), "prompt")
        raise WorkbenchError(
            f'The setting `{name}` of lane "{lane.name}" is damaged, so no script can be written. '
            "Ask for the trace again."
        ) from None
    if not (settings.model or settings.tokenizer):
        raise WorkbenchError(f'Lane "{lane.name}" names no model, so no script can run it. Use another format.')
    return settings


def _in_the_case(trace: Trace, lane: LaneTrace) -> dict[str, object]:
    """Another writer of the format may not repeat in a lane what its case says. Ours records every source."""
    if not lane.sources:
        with suppress(WorkbenchError, KeyError):
            lanes = build_case(trace.case).resolved()
            only = len(lanes) == len(trace.lanes) == 1
            return (next(iter(lanes.values())) if only else lanes[lane.name]).model_dump(exclude_none=True)
    return {}

"""Propose a reference where an adapter or a model card names a base."""

import shlex

from workbench.schema.causes import Cause
from workbench.schema.trace import LaneTrace, Trace

_ROOTLESS = (Cause.UNDETERMINED, Cause.SAMPLER, Cause.PROMPT_WORDING, Cause.ADAPTER, Cause.BAD_WEIGHTS)


def suggest_references(trace: Trace) -> None:
    """For a lane with no fault, or with one whose cause a reference could take further."""
    for lane in (each for each in trace.lanes if not each.settings.get("reference")):
        diagnoses = [each for each in trace.diagnoses if each.lane == lane.name]
        open_ones = [each for each in diagnoses if each.cause in _ROOTLESS]
        if not (words := _suggestion(lane)):
            continue
        for diagnosis in (each for each in open_ones if words not in each.advice):
            diagnosis.advice.append(words)
        if not trace.diagnoses and words not in trace.suggestions:
            trace.suggestions = [*trace.suggestions, words]


def _suggestion(lane: LaneTrace) -> str | None:
    if not lane.audit:
        return None
    for adapter in (each for each in lane.audit.adapters if each.trained_on not in (None, lane.settings.get("model"))):
        return (
            f"The adapter names {adapter.trained_on} as its base. To check this lane or an export against that, add a "
            "lane with that `model` and this `adapter`, and name it in `reference`."
        )
    # An adapter is not meant to behave like the base of its own base.
    if not lane.audit.adapters and (base := lane.audit.named_base):
        command = shlex.join(["workbench", "compare", base, str(lane.settings.get("model"))])
        return f"Its model card names {base} as its base. If it should behave like that model, run `{command}`."
    return None

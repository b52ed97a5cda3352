"""An adapter whose update cannot be added to the weights: what its config and its base still show."""

from contextlib import suppress

from workbench.engines.interface import Planted
from workbench.reference.config import changed_values, differing_values
from workbench.reference.merges import ONLY_THE_BASE
from workbench.reference.scorer import Scorer
from workbench.reference.suspect import Suspect
from workbench.schema.causes import Cause
from workbench.schema.errors import WorkbenchError
from workbench.schema.reference import Difference


def on_one_base(good: Scorer, bad: Scorer) -> list[Suspect]:
    with suppress(WorkbenchError):
        bases = good.weights_against(bad, with_adapters=False)
        if good.settings.adapters and not bases.unmatched and not any(each.error for each in bases.tensors):
            return _other_config(good, bad) if bad.settings.adapters else [_not_merged(good)]
    return []


def _not_merged(good: Scorer) -> Suspect:
    what = "It has the very weights of the reference's base, so the adapter is not in them."
    difference = Difference(
        stage="weights", cause=Cause.MERGE, what=what, fix={"adapter": [*good.settings.adapters]}, advice=ONLY_THE_BASE
    )
    return Suspect(difference, Planted({"adapter": None}))


def _other_config(good: Scorer, bad: Scorer) -> list[Suspect]:
    ours, theirs = good.about.adapter_config, bad.about.adapter_config
    if not (changed := changed_values(ours, theirs)):
        return []
    values = differing_values(changed, {name: ours[name] for name in changed})
    difference = Difference(
        stage="weights",
        cause=Cause.ADAPTER,
        what=f"In adapter_config.json, {values} The adapters' own tensors were not compared.",
        where=", ".join(changed),
        advice="Use the adapter_config.json that was saved with these weights.",
    )
    return [Suspect(difference)]

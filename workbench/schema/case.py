"""A case is what to run: settings, and lanes that each override some of them."""

from collections import Counter
from typing import Self

from pydantic import (
    model_validator,
)

from workbench.schema.limits import MAX_LANES
from workbench.schema.settings import TRAITS, Settings, overridden
from workbench.schema.traits import OnServer


class Lane(Settings):
    """A name, and the settings in which one column differs from the case."""

    name: str | None = None


class Case(Settings):
    """Shared settings, and lanes that override them. No lanes means one."""

    lanes: list[Lane] | None = None

    def resolved(self) -> dict[str, Settings]:
        """Each lane's whole settings, by lane name."""
        shared = self.model_dump(exclude={"lanes", "prompts"})
        lanes = {}
        for name, lane in self._named_lanes():
            lanes[name] = Settings(**overridden(shared, lane.model_dump(exclude={"name"})))
        return lanes

    def _named_lanes(self) -> list[tuple[str, Lane]]:
        lanes = enumerate(self.lanes or [Lane()], start=1)
        return [((lane.name or "").strip() or f"lane {number}", lane) for number, lane in lanes]

    @model_validator(mode="after")
    def _runnable(self) -> Self:
        names = Counter(name for name, _ in self._named_lanes())
        if names.total() > MAX_LANES:
            raise ValueError(f"there are {names.total()} lanes and the limit is {MAX_LANES}. Split the case")
        if repeated := [name for name, count in names.items() if count > 1]:
            raise ValueError(f'two lanes are named "{repeated[0]}". Give each its own name')
        for settings in self.resolved().values():
            if settings.reference and settings.reference not in names:
                raise ValueError(f'`reference` is "{settings.reference}", and the lanes are: {", ".join(names)}')
        if any(lane.prompts for lane in self.lanes or []):
            raise ValueError("`prompts` are for all lanes. Move them to the top of the case")
        gaps = {name: gap for name, each in self.resolved().items() if (gap := _gap(each, bool(self.prompts)))}
        for name, gap in gaps.items():
            raise ValueError(gap if len(gaps) == len(names) else f'lane "{name}": {gap}')
        return self


def _gap(settings: Settings, has_prompts: bool) -> str | None:
    """What a lane still needs before it can run."""
    if settings.force is not None and not settings.force:
        return "`force` is empty. Give the text or ids to emit, or remove it"
    if settings.endpoint:
        for name, traits in TRAITS.items():
            if traits.on_server is OnServer.REFUSED and getattr(settings, name):
                return f"a server does not take `{name}`. Give it to a local lane only"
        if not settings.model:
            return "no `model` is given. Name the model as the server does"
    if not settings.model:
        if not (settings.tokenizer and settings.force):
            return "no `model` is given. Name a Hub id or a folder, or replay with `tokenizer` and `force`"
        return "an `adapter` needs a `model` to apply it to" if settings.adapters else None
    if not (settings.prompt or "").strip() and not settings.messages and not has_prompts:
        return "the prompt is empty. Write a `prompt`, or give `messages`"
    return None

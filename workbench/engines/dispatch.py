"""Hand each lane to its engine, and join their events into one stream."""

import secrets
from collections.abc import Callable, Generator
from contextlib import ExitStack, closing
from dataclasses import replace

from workbench.engines.events import Event, LaneEnded, NothingLoadedError, Started
from workbench.policy.access import Access
from workbench.schema.case import Case, Lane, Settings
from workbench.schema.errors import WorkbenchError
from workbench.schema.progress import OnProgress, Progress
from workbench.version import environment

Events = Generator[Event, None, None]


def generate(
    case: Case,
    *,
    access: Access,
    on_progress: OnProgress,
    should_stop: Callable[[], bool],
    audit_only: bool,
    prompt_ids: list[int] | None,
) -> Events:
    """`prompt_ids` go to server lanes in place of their prompt."""
    lanes = _with_one_seed(case.resolved())
    served = {name: each for name, each in lanes.items() if each.endpoint}

    def local(part: Case) -> Events:
        on_progress(Progress("Starting the engine"))
        # Importing torch takes seconds, which server lanes and commands that only read a trace should not pay.
        from workbench.engines.local.engine import generate

        return generate(
            part,
            access=access,
            on_progress=on_progress,
            should_stop=should_stop,
            audit_only=audit_only,
        )

    if not served:
        yield from local(case)
        return
    rest = [Lane(name=name, **each.model_dump()) for name, each in lanes.items() if name not in served]
    if audit_only and not rest:
        raise WorkbenchError("A server's weights cannot be audited from outside. Run the case, or check its model.")
    from workbench.engines.server.engine import Streams
    from workbench.engines.server.setup import prepare

    at_hand = {lane.model: lane.tokenizer or lane.model for lane in rest}
    remote = [prepare(name, each, at_hand.get(each.model), access, on_progress) for name, each in served.items()]
    remote = [replace(lane, prompt=prompt_ids or lane.prompt) for lane in remote]
    with ExitStack() as stack:
        others = stack.enter_context(closing(_surviving(local(Case(lanes=rest))) if rest else _no_lanes()))
        started = next(others)
        assert isinstance(started, Started)
        headers = {lane.name: lane for lane in [*started.lanes, *(each.header() for each in remote)]}
        for name in served if audit_only else ():
            headers[name].unobserved.append("everything, since a server cannot be audited")
        yield replace(started, lanes=[headers[name] for name in lanes])
        streams = Streams([] if audit_only else remote, should_stop, use_proxy=access.public is None)
        stack.callback(streams.close)
        # A server on this machine shares the processor with a local lane, and each would see the other as a stall.
        yield from streams.events(wait=any(lane.endpoint.is_this_machine for lane in remote))
        for event in others:
            yield event
            yield from streams.events(wait=False)
        yield from streams.events(wait=True)


def _with_one_seed(lanes: dict[str, Settings]) -> dict[str, Settings]:
    """So that a sampled server lane can be run again."""
    seeded = {"seed": secrets.randbelow(2**31)}
    return {
        name: each.model_copy(update=seeded) if each.endpoint and each.seed is None and each.temperature != 0 else each
        for name, each in lanes.items()
    }


def _no_lanes() -> Events:
    yield Started(environment(), [], releases_words=False)


def _surviving(events: Events) -> Events:
    """Server lanes run even where no local model loads."""
    try:
        yield from events
    except NothingLoadedError as error:
        yield Started(environment(), error.lanes, releases_words=False)
        yield from (LaneEnded(lane.name, "error", str(error)) for lane in error.lanes)

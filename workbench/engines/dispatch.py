"""Hand each lane to its engine, and join their events into one stream."""

import time
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from itertools import takewhile
from typing import cast

from workbench.engines.events import Event, Heartbeat, LaneEnded, NothingLoadedError, Started
from workbench.engines.interface import Engine, Events, RunContext, RunOptions
from workbench.schema.endpoints import parse_endpoint
from workbench.schema.errors import WorkbenchError
from workbench.schema.progress import Progress
from workbench.schema.settings import Settings
from workbench.version import environment

_IDLE_S = 0.005


def engine_for(settings: Settings, context: RunContext) -> Engine:
    # Importing torch takes seconds, which server lanes and commands that only read a trace should not pay.
    if settings.endpoint:
        from workbench.engines.server.engine import ServerEngine

        return ServerEngine(context)
    context.on_progress(Progress("Starting the engine"))
    from workbench.engines.local.engine import LocalEngine

    return LocalEngine(context)


def generate(lanes: dict[str, Settings], context: RunContext, options: RunOptions) -> Events:
    local = {name: each for name, each in lanes.items() if not each.endpoint}
    served = {name: each for name, each in lanes.items() if each.endpoint}
    # A server's reference is meant to be the same model, whatever it is served as.
    lent = {each.model: local[each.reference] for each in served.values() if each.reference in local}
    lent |= {each.model: each for each in local.values()}
    options = replace(options, tokenizers={model: each.tokenizer or each.model for model, each in lent.items()})

    def stream(group: dict[str, Settings]) -> Events:
        return engine_for(next(iter(group.values())), context).stream(group, options)

    if not served:
        yield from stream(local)
        return
    if options.audit_only and not local:
        raise WorkbenchError("A server's weights cannot be audited from outside. Run the case, or check its model.")
    with closing(stream(served)) as remote, closing(_surviving(stream(local) if local else None)) as here:
        theirs, ours = cast(Started, next(remote)), cast(Started, next(here))
        headers = {lane.name: lane for lane in [*ours.lanes, *theirs.lanes]}
        yield replace(ours, lanes=[headers[name] for name in lanes])
        # A server on this machine shares the processor with a local lane, and each would see the other as a stall.
        if any(parse_endpoint(each.endpoint or "").is_this_machine for each in served.values()):
            yield from _to_the_end(remote)
        for event in here:
            yield event
            yield from takewhile(lambda arrived: not isinstance(arrived, Heartbeat), remote)
        yield from _to_the_end(remote)


def _to_the_end(events: Events) -> Iterator[Event]:
    for event in events:
        yield event
        if isinstance(event, Heartbeat):
            time.sleep(_IDLE_S)


def _surviving(events: Events | None) -> Events:
    """Server lanes run even where no local model loads."""
    try:
        yield from events or [Started(environment(), [], releases_words=False)]
    except NothingLoadedError as error:
        yield Started(environment(), error.lanes, releases_words=False)
        yield from (LaneEnded(lane.name, "error", str(error)) for lane in error.lanes)

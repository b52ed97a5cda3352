"""The engine's tokens without the pass that follows a run, which costs a real model as much again."""

from tests.support.stock import case
from workbench.engines.dispatch import generate
from workbench.engines.events import TokenMade
from workbench.engines.interface import RunContext, RunOptions


def made_tokens(model, **settings):
    """Each lane's header and its `TokenMade` events."""
    started, *events = generate(case(model, **settings).resolved(), RunContext(), RunOptions(measure=False))
    tokens = [event for event in events if isinstance(event, TokenMade)]
    return [(lane, [token for token in tokens if token.lane == lane.name]) for lane in started.lanes]


def made_ids(model, **settings):
    return [[token.id for token in tokens] for _, tokens in made_tokens(model, **settings)]

"""The cells of lanes that run on this machine."""

from collections.abc import Iterator
from dataclasses import replace

from boltons.iterutils import chunked_iter

from workbench.inputs.training_rows import training_rows
from workbench.regression.cells import CellMaker, Made
from workbench.regression.plan import Cell

_BATCH_ROWS = 48
# Of all of a batch's prompts, which bounds its cache.
_BATCH_CHARACTERS = 50_000


def local_cells(maker: CellMaker, lanes: list[str], longest_prompt: int) -> Iterator[Made]:
    """The lanes share one model, which stays loaded until all their cells are made."""
    plan, quiet, runnable = maker.plan, maker.quietly(), []
    for lane in lanes:
        refused = _measure(maker, lane)
        if maker.context.should_stop():
            return
        # Trying again for each prompt would only repeat the wait.
        yield from (replace(refused, cell=cell) for cell in plan.cells_of([lane])) if refused else ()
        runnable += [] if refused else [lane]
    for cell in plan.cells_of([lane for lane in runnable if plan.lanes[lane].mode != "fast"]):
        if maker.context.should_stop():
            return
        yield from quiet.make([cell])
    rows = max(min(_BATCH_ROWS, _BATCH_CHARACTERS // (longest_prompt or 1)), 1)
    for lane in (each for each in runnable if plan.lanes[each].mode == "fast"):
        for cells in chunked_iter(plan.cells_of([lane]), rows):
            if maker.context.should_stop():
                return
            made = quiet.make(cells)
            yield from (each for each in made if each.passed)
            for failed in (each for each in made if not each.passed):
                yield from _confirmed(quiet, failed)


def _measure(maker: CellMaker, name: str) -> Made | None:
    """Audit, load and measure the lane once, on one token. The failure, if it cannot be loaded."""
    settings = maker.plan.settings_of(cell := Cell(0, name, 0))
    rows = {name: training_rows(settings.trained_on)} if settings.trained_on else {}
    one_token = settings.model_copy(update={"max_new_tokens": 1, "mode": None})
    options = replace(maker.options, measure=True, rows=rows)
    run = maker.record({name: one_token}, options)
    if not run.environment and maker.plan.rows[1:]:
        # It may be only the first prompt that the model refuses.
        plain = maker.record({name: one_token.model_copy(update={"prompt": "Hello", "messages": None})}, options)
        run = plain if plain.environment else run
    lane = maker.measured[name] = run.lanes[0]
    if lane.training and lane.training.ending:
        lane.training.ending.along_the_reply = []
    # Only a run that began has an environment.
    if run.environment:
        return None
    maker.refusals.append(lane.error or "")
    return maker.judged(cell, lane, run, 0)


def _confirmed(maker: CellMaker, failed: Made) -> Iterator[Made]:
    """A batch rounds differently, and can run out of memory."""
    for exact in maker.make([failed.cell], exact=True):
        yield replace(exact, seconds=failed.seconds + exact.seconds, failed_only_when_fast=exact.passed)

"""Run a test: its trace grows by one result for each cell."""

import os
from collections.abc import Generator, Iterator, Mapping
from contextlib import closing
from functools import partial
from pathlib import Path
from time import monotonic

from boltons.iterutils import bucketize

from workbench.chat.openai import items
from workbench.engines.interface import RunContext
from workbench.policy.access import Access
from workbench.policy.keys import keys_for
from workbench.regression.cell_files import CellFolder
from workbench.regression.cells import CellMaker, Made
from workbench.regression.local_cells import local_cells
from workbench.regression.plan import plan_for
from workbench.regression.server_cells import server_cells
from workbench.runner import Job, note_verdict
from workbench.schema.case import Case
from workbench.schema.conversation import files_of
from workbench.schema.endpoints import parse_endpoint
from workbench.schema.errors import WorkbenchError
from workbench.schema.results import Grid
from workbench.schema.settings import PromptRow, Settings
from workbench.schema.trace import Trace
from workbench.version import environment

_UPDATE_S = 0.25
# Lanes that agree in these share the weights in memory.
_WEIGHTS = ("model", "revision", "dtype", "quantization", "attention", "device", "config", "merge_adapter")


def test(
    case: Case,
    *,
    repeats: int = 1,
    cells: str | os.PathLike[str] | None = None,
    trust_remote_code: bool = False,
    api_keys: Mapping[str, str] | None = None,
) -> Trace:
    """Run every prompt in every lane. The trace's `results` say which cells passed.

    `cells` is a folder in which to save each cell's own trace. Ctrl-C ends the test, and returns what was finished.
    """
    context, trace = RunContext(Access(trust_remote_code, keys_for(api_keys or {}))), None
    try:
        for trace in stream_test(case, context, repeats, Path(cells) if cells else None):  # noqa: B007
            pass
    except KeyboardInterrupt:
        if trace is None:
            raise
    assert trace is not None
    return trace


# pytest would take it for one of its own, wherever it is imported.
test.__test__ = False  # type: ignore[attr-defined]


def job_of_test(case: Case, access: Access, repeats: int, cells: Path | None) -> Job:
    rows = [Settings(messages=row.messages) for row in items(case.prompts) if isinstance(row, PromptRow)]
    files = (case.prompts,) if isinstance(case.prompts, str) else tuple(files_of(rows))
    work = partial(stream_test, case, repeats=repeats, cells=cells)
    return Job(
        work, list(case.resolved().values()), access, replies=repeats * (len(items(case.prompts)) or 1), files=files
    )


def stream_test(case: Case, context: RunContext, repeats: int = 1, cells: Path | None = None) -> Iterator[Trace]:
    """However it ends, the trace that was yielded then holds every finished cell."""
    plan = plan_for(case, repeats, context.access)
    grid = plan.admitted_grid(context.access)
    trace = Trace(case=case.model_dump(mode="json"), lanes=[], grid=grid, environment={**environment()})
    maker, next_update, began, folder = CellMaker(plan, context), 0.0, None, cells and CellFolder(cells, plan)
    try:
        yield trace
        with closing(_all_cells(maker, grid)) as made_cells:
            for made in made_cells:
                if made:
                    trace.results.append(made.result())
                    trace.environment |= made.trace.environment
                    # The first cell has waited for a model to load, which says nothing of the rest.
                    began = began or monotonic() - made.seconds
                    grid.seconds_left = round((monotonic() - began) * (grid.size / len(trace.results) - 1), 1)
                    if folder:
                        folder.save(made)
                if monotonic() >= next_update:
                    yield trace
                    next_update = monotonic() + _UPDATE_S
    finally:
        grid.state, grid.seconds_left = "done" if len(trace.results) == grid.size else "stopped", None
        trace.results.sort(key=lambda each: (each.row, grid.lanes.index(each.lane), each.repeat))
        note_verdict(trace)
    if len(maker.refusals) == len(grid.lanes):
        raise WorkbenchError("\n".join(dict.fromkeys(maker.refusals)))
    yield trace


def _all_cells(maker: CellMaker, grid: Grid) -> Generator[Made | None, None, None]:
    """One model or server at a time, so that each model loads once even where two do not fit."""

    def place_of(name: str) -> str:
        lane = maker.plan.lanes[name]
        return (
            parse_endpoint(lane.endpoint).origin if lane.endpoint else str([getattr(lane, each) for each in _WEIGHTS])
        )

    for lanes in bucketize(grid.lanes, place_of).values():
        if maker.context.should_stop():
            return
        if maker.plan.lanes[lanes[0]].endpoint:
            yield from server_cells(maker, lanes)
        else:
            yield from local_cells(maker, lanes, max(each.length for each in grid.prompts))

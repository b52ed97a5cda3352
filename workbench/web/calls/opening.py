"""Open files and cells, and look after the history."""

from typing import Annotated

from pydantic import Field

from workbench.export.side_by_side import open_traces, side_by_side
from workbench.inputs.cases import build_case, read_case
from workbench.inputs.traces import is_a_trace
from workbench.regression.cell_files import open_row
from workbench.regression.plan import row_of
from workbench.schema.errors import WorkbenchError
from workbench.schema.trace import Trace
from workbench.web.caller import Answer, Caller, call
from workbench.web.calls.editing import for_review, uploaded


@call
def open_files(caller: Caller, uploads: list[str]) -> Answer:
    """A case, a trace, or two traces to set side by side."""
    with uploaded(caller, *uploads) as files:
        if len(files) == 1 and not is_a_trace(files[0]):
            words = f"{files[0].name} is in the form. Check it, then press Run."
            return for_review(read_case(files[0]).model_dump(mode="json"), words)
        return _shown(caller, open_traces(*files))


@call
def beside(caller: Caller, id: str, other: str) -> Answer:
    entries = [caller.history.entry(each) for each in (id, other)]
    first, second = (
        each.name if each and each.name else word for each, word in zip(entries, ("shown", "other"), strict=True)
    )
    return _shown(caller, side_by_side(caller.finished(id), caller.finished(other), (first, second)))


@call
def open_cell(caller: Caller, id: str, row: int, repeat: int) -> Answer:
    if cells := open_row(caller.history.cells(id), row, repeat):
        return _shown(caller, cells)
    case = build_case(caller.finished(id).case)
    if isinstance(case.prompts, str):
        raise WorkbenchError(f"This row's tokens are not here, and its prompt is in {case.prompts}. Test it again.")
    words = f"The tokens of row {row} are not here, so its case is in the form. Press Run to make them again."
    return for_review(row_of(case, row, repeat).model_dump(mode="json"), words)


@call
def rename(caller: Caller, id: str, name: Annotated[str, Field(max_length=200)]) -> None:
    caller.history.rename(id, name.encode(errors="replace").decode())


@call
def delete(caller: Caller, id: str) -> None:
    caller.server.results.delete(caller.history, id)


def _shown(caller: Caller, trace: Trace) -> Answer:
    """It is a copy of what lies elsewhere, so it joins the history only once something is added to it."""
    (result := caller.server.results.new(caller.history)).show(trace)
    return {"id": result.id}

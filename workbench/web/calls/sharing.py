"""Every file that the page lets a visitor download. None is written to the server's disk."""

from dataclasses import replace
from typing import Any, Literal

from workbench.export.export import Exported, Shareable
from workbench.export.formats import Format
from workbench.export.results.junit import junit
from workbench.export.script import chosen_lane
from workbench.export.table import token_table
from workbench.inputs.cases import build_case
from workbench.inputs.settings_text import format_settings
from workbench.schema.errors import WorkbenchError
from workbench.text.redactor import Redactor, texts_in
from workbench.text.spreadsheet import as_csv
from workbench.web.caller import Caller, call
from workbench.web.form.whole import Form, case_of
from workbench.web.history.entry import file_name, title_of

_SUFFIXES = {"case": ".case.yaml", "csv": ".tokens.csv", "junit": ".junit.xml", "trace": ".trace.json"}


@call
def download(
    caller: Caller,
    id: str,
    what: Format | Literal["case", "csv", "junit"],
    to_share: bool = False,
    no_text: bool = False,
    lane: str | None = None,
) -> Exported:
    """What is saved keeps its home folders, since its paths must go on working. Keys are always masked."""
    is_report = what in (Format.HTML, Format.MARKDOWN, Format.SCRIPT, "junit")
    shareable = Shareable(caller.finished(id), with_text=not no_text, homes=to_share or no_text or is_report)
    trace, entry = shareable.trace, caller.history.entry(id)
    if what == "case":
        file = shareable.case()
    elif what == "csv":
        file = Exported("", as_csv(token_table(trace)))
    elif what == "junit":
        if not trace.grid:
            raise WorkbenchError("JUnit is for the results of a test.")
        file = Exported("", junit(trace, trace.grid))
    else:
        file = shareable.export(Format(what), lane)
    # A name quotes the prompt too.
    name = f"{id[:15]}-without-text" if no_text else file_name(entry.name if entry and entry.name else title_of(trace))
    return replace(file, file_name=name + _SUFFIXES.get(what, f".{file.file_name.rpartition('.')[2]}"))


@call
def download_form(caller: Caller, form: Form) -> Exported:
    settings = build_case(case_of(form, caller.public)).model_dump(mode="json")
    keyless = Redactor(texts_in(settings)).masked_data(settings)
    return Exported(f"{file_name(keyless.get('prompt') or 'new')}.case.yaml", format_settings(keyless))


@call
def script_lanes(caller: Caller, id: str) -> dict[str, Any]:
    trace = caller.finished(id)
    names = [each.name for each in trace.lanes]
    return {"lanes": names, "chosen": names[chosen_lane(trace, None)] if names else None}

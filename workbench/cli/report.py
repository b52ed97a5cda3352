"""`workbench report`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from workbench.cli.outcome import exit_for, refusals
from workbench.cli.output import check_output
from workbench.export.formats import Format
from workbench.export.side_by_side import open_traces
from workbench.inputs.disk import write_text
from workbench.schema.errors import WorkbenchError

_BY_SUFFIX = {
    ".html": Format.HTML,
    ".htm": Format.HTML,
    ".py": Format.SCRIPT,
    ".sh": Format.SCRIPT,
    ".json": Format.TRACE,
}

TraceFile = Annotated[Path, typer.Argument(help="A saved trace.")]
Beside = Annotated[Path | None, typer.Argument(help="A second trace, to set beside the first.")]


def report(
    trace: TraceFile,
    beside: Beside = None,
    form: Annotated[
        Format | None, typer.Option("--format", help="By default what the name after -o suggests, or markdown.")
    ] = None,
    output: Annotated[Path | None, typer.Option("--output", "-o", help="Write here, not to standard output.")] = None,
    lane: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="The script's lane. By default, the one with the most severe fault."),
    ] = None,
    no_text: Annotated[
        bool, typer.Option("--no-text", help="Leave out prompts and replies, and all that could rebuild them.")
    ] = False,
) -> None:
    """Write a trace as an offline page, an issue comment or a script, with no key or home folder in it."""
    # Every other command would pay for this at its start.
    from workbench.export.export import Shareable

    with refusals():
        form = form or _BY_SUFFIX.get(output.suffix.lower() if output else "", Format.MARKDOWN)
        if lane is not None and form is not Format.SCRIPT:
            raise WorkbenchError("--lane picks the lane of a script. Add --format script, or leave --lane out.")
        loaded = open_traces(trace, beside)
        if output and output.exists() and any(output.samefile(each) for each in (trace, beside) if each):
            raise WorkbenchError(f"The report would overwrite the trace {output}. Give -o another name.")
        if output:
            check_output(output, "trace" if form is Format.TRACE else "report")
        text = Shareable(loaded, with_text=not no_text).export(form, lane).text
        if output:
            write_text(output, text)
            typer.echo(f"Saved the report to {output}", err=True)
        else:
            # As bytes, so that a file made with `>` is UTF-8 whatever the terminal's encoding.
            sys.stdout.buffer.write(text.encode())
            sys.stdout.buffer.flush()
    exit_for(loaded)

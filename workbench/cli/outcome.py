"""How every command ends: its output, its refusals and its exit code."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NoReturn

import typer
from rich.console import Console

from workbench.cli import render
from workbench.export.saving import without_keys
from workbench.schema.errors import WorkbenchError
from workbench.schema.trace import Trace
from workbench.text.display import escape_controls

FAULT, REFUSED, INTERRUPTED = 1, 2, 130


@contextmanager
def refusals() -> Iterator[None]:
    try:
        yield
    except WorkbenchError as error:
        typer.echo(f"error: {escape_controls(str(error))}", err=True)
        raise typer.Exit(REFUSED) from None


def console() -> Console:
    # A terminal or pipe in a legacy encoding should lose a character, not the whole report.
    if hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(errors="backslashreplace")
    return Console(highlight=False)


def print_trace(trace: Trace, as_json: bool, case: str = "CASE") -> None:
    if as_json:
        # ASCII passes through any encoding, and cannot drive a terminal.
        typer.echo(without_keys(trace).model_dump_json(ensure_ascii=True))
    elif trace.grid:
        # It imports pandas.
        from workbench.cli.results_report import report_of_test

        console().print(report_of_test(trace, trace.grid, case), soft_wrap=True)
    else:
        console().print(render.report(trace), soft_wrap=True)


def exit_for(trace: Trace, interrupted: bool = False) -> NoReturn:
    if any(finding.severity == "error" for finding in trace.findings) or not all(each.passed for each in trace.results):
        raise typer.Exit(FAULT)
    raise typer.Exit(INTERRUPTED if interrupted else 0)

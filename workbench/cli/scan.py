"""`workbench scan`."""

import json
import os
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.console import Console
from rich.text import Text

from workbench.cli.outcome import FAULT, REFUSED, console, refusals
from workbench.cli.output import FileKind, check_output
from workbench.inputs.disk import write_text
from workbench.inputs.evaluations.cases import flagged_as_test, row_as_case
from workbench.inputs.evaluations.folders import Source, sources_in
from workbench.inputs.evaluations.rows import Columns
from workbench.inputs.settings_text import format_settings
from workbench.schema.errors import WorkbenchError
from workbench.text.display import escape_controls


def scan(
    paths: Annotated[
        list[Path],
        typer.Argument(help="OpenCompass, lm-eval or MT-Bench output, JSONL, CSV, Parquet or Excel; files or folders."),
    ],
    reply_column: Annotated[str | None, typer.Option(metavar="NAME", help="The column that holds replies.")] = None,
    prompt_column: Annotated[str | None, typer.Option(metavar="NAME", help="The column that holds prompts.")] = None,
    row: Annotated[int | None, typer.Option(min=0, help="Print this row as a case. Rows count from 0.")] = None,
    as_test: Annotated[bool, typer.Option("--as-test", help="Print the faulty rows as a case to test.")] = False,
    model: Annotated[str | None, typer.Option(metavar="NAME", help="The model for either case.")] = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="Save every fault here as CSV, or the case.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON document.")] = False,
) -> None:
    """Find the broken replies in an evaluation's output. Needs no model."""
    with refusals():
        sources, columns = sources_in(paths), Columns(prompt_column, reply_column)
        if output:
            _check_output(output, sources, "case" if as_test or row is not None else "table of faults")
        if as_test and row is not None:
            raise WorkbenchError("Give --row for one row, or --as-test for all that are faulty, not both.")
        if as_test or row is not None:
            _write_case(sources, row, columns, model, output, as_json)
        elif model:
            raise WorkbenchError(
                "--model is for the case that --row or --as-test prints. A scan itself loads no model."
            )
        else:
            _scan_all(sources, columns, output, as_json)


def _check_output(output: Path, sources: list[Source], kind: FileKind) -> None:
    if any(output.resolve() == source.path.resolve() for source in sources):
        raise WorkbenchError(f"{output} is one of the files to scan. Give -o another name, outside any scanned folder.")
    check_output(output, kind)


def _scan_all(sources: list[Source], columns: Columns, output: Path | None, as_json: bool) -> None:
    # These import pandas.
    from workbench.cli.scan_report import scan_report
    from workbench.inputs.evaluations import summary
    from workbench.inputs.evaluations.scanner import scan_sources

    with Console(stderr=True).status("Scanning") as status:
        found = scan_sources(
            sources,
            columns,
            # One process reads, and cannot keep more than about this many busy.
            cores=min(os.cpu_count() or 1, 6),
            on_progress=lambda name, at: status.update(Text(f"{name}: row {at:,}")),
        )
    if as_json:
        _print_json(summary.document(found))
        for file in found.files:
            for line in summary.bad_row_lines(file, most=5):
                typer.echo(f"warning: {file.name}: {line}", err=True)
    else:
        console().print(scan_report(found, columns), soft_wrap=True)
    if output:
        write_text(output, summary.faults_csv(found))
        typer.echo(f"Saved the table of faults to {escape_controls(str(output))}", err=True)
    if summary.has_errors(found):
        raise typer.Exit(FAULT)
    if not found.is_whole:
        raise typer.Exit(REFUSED)


def _write_case(
    sources: list[Source], row: int | None, columns: Columns, model: str | None, output: Path | None, as_json: bool
) -> None:
    if len(sources) != 1:
        raise WorkbenchError("A case is made from one file, within which rows are numbered. Name that file alone.")
    try:
        path = sources[0].path
        case = flagged_as_test(path, columns, model) if row is None else row_as_case(path, row, columns, model)
    except WorkbenchError as error:
        raise WorkbenchError(f"{sources[0].name}: {error}") from error
    if output:
        write_text(output, format_settings(case.settings))
        typer.echo(f"Saved the case to {escape_controls(str(output))}", err=True)
    if as_json:
        _print_json(case.settings)
    elif not output:
        # As bytes, since a case is UTF-8 whatever the terminal's encoding.
        typer.echo(format_settings(case.settings).encode(), nl=False)
    for note in case.notes:
        typer.echo(f"note: {escape_controls(note)}", err=True)


def _print_json(document: dict[str, Any]) -> None:
    typer.echo(json.dumps(document, allow_nan=False))

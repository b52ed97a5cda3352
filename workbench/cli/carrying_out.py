"""A job from its first line of progress to its exit code. What it made is saved, however it ends."""

import shlex
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

import typer

from workbench.cli.live import run_with_progress
from workbench.cli.outcome import exit_for, print_trace
from workbench.cli.output import check_output, save_run
from workbench.export.autosave import Autosave
from workbench.runner import Job
from workbench.schema.errors import WorkbenchError
from workbench.schema.settings import servers_of
from workbench.schema.trace import Trace


def carry_out(
    job: Job, case: Path | None, output: Path | None, as_json: bool, also_save: Callable[[Trace], None] = lambda _: None
) -> NoReturn:
    if output:
        if case and output.exists() and output.samefile(case):
            raise WorkbenchError(f"The trace would overwrite the case {case}. Give -o another name.")
        check_output(output, "trace")
    if (hosts := servers_of(job.lanes)) and not job.audit_only:
        typer.echo(f"Sending requests to {', '.join(hosts)}", err=True)

    def save(trace: Trace) -> Path | None:
        saved = save_run(trace, output) if output else None
        also_save(trace)
        return saved

    trace, interrupted, crash = run_with_progress(job, Autosave(save))
    try:
        if saved := save(trace):
            typer.echo(f"Saved the trace to {saved}", err=True)
    finally:
        print_trace(trace, as_json, shlex.quote(str(case or "CASE")))
    if crash:
        raise crash
    exit_for(trace, interrupted)

"""The commands, their flags and their exit codes."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Annotated, NoReturn

import typer
from rich.console import Console

from workbench.case import Case
from workbench.cli import render
from workbench.cli.live import run_with_progress
from workbench.diagnosis.diagnose import run_and_diagnose
from workbench.errors import WorkbenchError
from workbench.examples import EXAMPLES, example_named
from workbench.files.cases import build_case, load_case
from workbench.files.disk import check_writable
from workbench.files.traces import load_trace, save_trace
from workbench.findings.catalogue import KINDS, kind_of
from workbench.limits import DIAGNOSIS_BUDGET_S
from workbench.reports.manual import findings_page
from workbench.runner import Job, stream
from workbench.text.display import inert
from workbench.trace import Trace
from workbench.version import VERSION

_FAULT, _REFUSED, _INTERRUPTED = 1, 2, 130
_ANY_PROMPT = "Hello"

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)

Json = Annotated[bool, typer.Option("--json", help="Print the trace as one JSON document.")]
CaseFile = Annotated[Path | None, typer.Argument(help="A case, in YAML or JSON.")]
Output = Annotated[Path | None, typer.Option("--output", "-o", help="Save the trace here.")]
ExampleName = Annotated[str | None, typer.Option(metavar="NAME", help=f"Instead of a case: {', '.join(EXAMPLES)}.")]
RemoteCode = Annotated[
    bool, typer.Option("--trust-remote-code", help="Let models run the Python code that comes with them.")
]


def _print_version(wanted: bool) -> None:
    if wanted:
        typer.echo(VERSION)
        raise typer.Exit


@app.callback()
def main(
    _version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Find out why a language model's generation broke.

    Exit codes: 0 no error was found, 1 at least one was, 2 the input was refused or no model loaded.
    """


@app.command()
def serve(
    port: Annotated[int | None, typer.Option(min=1, max=65535, help="Default: the first free from 7860.")] = None,
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    open_browser: Annotated[bool, typer.Option("--open", help="Open the page in a browser.")] = False,
    trust_remote_code: RemoteCode = False,
) -> None:
    """Serve the page."""
    from workbench.ui.server import serve as serve_page

    with _refusals():
        serve_page(host=host, port=port, open_browser=open_browser, trust_remote_code=trust_remote_code)


@app.command()
def run(
    case: CaseFile = None,
    example: ExampleName = None,
    output: Output = None,
    as_json: Json = False,
    trust_remote_code: RemoteCode = False,
) -> None:
    """Generate every lane of a case, and report the findings. Ctrl-C stops and keeps what was made."""
    with _refusals():
        loaded, about = _case_or_example(case, example)
        _carry_out(partial(stream, loaded, about=about, trust_remote_code=trust_remote_code), case, output, as_json)


@app.command()
def diagnose(
    case: CaseFile = None,
    example: ExampleName = None,
    budget: Annotated[float, typer.Option(min=0, help="Seconds for all experiments.")] = DIAGNOSIS_BUDGET_S,
    output: Output = None,
    as_json: Json = False,
    trust_remote_code: RemoteCode = False,
) -> None:
    """Run a case, then prove the cause of each error and warning by experiment, and try a fix."""
    with _refusals():
        loaded, about = _case_or_example(case, example)
        job = partial(run_and_diagnose, loaded, about=about, budget_s=budget, trust_remote_code=trust_remote_code)
        _carry_out(job, case, output, as_json)


@app.command()
def check(
    case: Annotated[str, typer.Argument(help="A case, or a model's Hub id or folder.")],
    output: Output = None,
    as_json: Json = False,
    trust_remote_code: RemoteCode = False,
) -> None:
    """Audit model, adapter, tokenizer and template without generating."""
    with _refusals():
        is_file = os.path.isfile(case) or case.endswith((".yaml", ".yml", ".json"))  # noqa: PTH113 (may be overlong)
        loaded = load_case(case) if is_file else build_case({"model": case, "prompt": _ANY_PROMPT})
        job = partial(stream, loaded, audit_only=True, trust_remote_code=trust_remote_code)
        _carry_out(job, Path(case) if is_file else None, output, as_json)


def _case_or_example(case: Path | None, name: str | None) -> tuple[Case, str | None]:
    if case and not name:
        return load_case(case), None
    if name and not case:
        example = example_named(name)
        return example.case, example.about
    raise WorkbenchError(f"Give either a case file or --example with one of: {', '.join(EXAMPLES)}.")


def _carry_out(job: Job, case: Path | None, output: Path | None, as_json: bool) -> NoReturn:
    if output:
        if case and output.exists() and output.samefile(case):
            raise WorkbenchError(f"The trace would overwrite the case {case}. Give -o another name.")
        check_writable(output)
    trace, interrupted = run_with_progress(job)
    try:
        if output:
            save_trace(trace, output)
            typer.echo(f"Saved the trace to {output}", err=True)
    finally:
        _print(trace, as_json)
    _exit(trace, interrupted)


@app.command()
def show(trace: Annotated[Path, typer.Argument(help="A saved trace.")], as_json: Json = False) -> None:
    """Print a saved trace and its findings. Needs no model."""
    with _refusals():
        loaded = load_trace(trace)
    _print(loaded, as_json)
    _exit(loaded)


@app.command()
def explain(
    code: Annotated[str | None, typer.Argument(help="A finding's code. Without one, all are listed.")] = None,
    markdown: Annotated[bool, typer.Option("--markdown", hidden=True)] = False,
) -> None:
    """Say what a finding means and what to do about it."""
    if markdown:
        typer.echo(findings_page(), nl=False)
        return
    with _refusals():
        _console().print(render.explanation(kind_of(code)) if code else render.catalogue(KINDS.values()))


@contextmanager
def _refusals() -> Iterator[None]:
    try:
        yield
    except WorkbenchError as error:
        typer.echo(f"error: {inert(str(error))}", err=True)
        raise typer.Exit(_REFUSED) from None


def _console() -> Console:
    # A terminal or pipe in a legacy encoding should lose a character, not the whole report.
    if hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(errors="backslashreplace")
    return Console(highlight=False)


def _print(trace: Trace, as_json: bool) -> None:
    if as_json:
        # ASCII passes through any encoding, and cannot drive a terminal.
        typer.echo(trace.model_dump_json(ensure_ascii=True))
    else:
        _console().print(render.report(trace), soft_wrap=True)


def _exit(trace: Trace, interrupted: bool = False) -> NoReturn:
    if any(finding.severity == "error" for finding in trace.findings):
        raise typer.Exit(_FAULT)
    raise typer.Exit(_INTERRUPTED if interrupted else 0)

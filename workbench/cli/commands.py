"""The commands, their flags and their exit codes."""

import os
from functools import partial
from pathlib import Path
from typing import Annotated, NoReturn

import typer

from workbench.analysis.catalogue import KINDS, kind_of
from workbench.cli import render
from workbench.cli.consent import approved_keys, parse_key_use
from workbench.cli.importing import import_report
from workbench.cli.live import run_with_progress
from workbench.cli.options import RemoteCode
from workbench.cli.outcome import console, exit_for, print_trace, refusals
from workbench.cli.output import check_output, save_run
from workbench.cli.report import Beside, TraceFile, report
from workbench.cli.scan import scan
from workbench.cli.serve import serve
from workbench.diagnosis.diagnose import run_and_diagnose
from workbench.diagnosis.reference.comparing import compare_sides
from workbench.examples import EXAMPLES, example_named
from workbench.export.side_by_side import open_traces
from workbench.inputs.cases import build_case, load_case
from workbench.policy.access import Access
from workbench.policy.keys import Keys
from workbench.runner import Job, run_job
from workbench.schema.case import Case
from workbench.schema.errors import WorkbenchError
from workbench.schema.limits import DIAGNOSIS_BUDGET_S
from workbench.schema.settings import servers_of
from workbench.version import VERSION

_ANY_PROMPT = "Hello"

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)

Json = Annotated[bool, typer.Option("--json", help="Print the trace as one JSON document.")]
CaseFile = Annotated[Path | None, typer.Argument(help="A case, in YAML or JSON.")]
Output = Annotated[Path | None, typer.Option("--output", "-o", help="Save the trace here.")]
ExampleName = Annotated[str | None, typer.Option(metavar="NAME", help=f"Instead of a case: {', '.join(EXAMPLES)}.")]
Budget = Annotated[float, typer.Option(min=0, help="Seconds for all experiments.")]
SendKey = Annotated[
    list[str] | None,
    typer.Option(metavar="VARIABLE=URL", help="Let the case send this environment variable to this server, unasked."),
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


app.command()(serve)


@app.command()
def run(
    case: CaseFile = None,
    example: ExampleName = None,
    output: Output = None,
    as_json: Json = False,
    trust_remote_code: RemoteCode = False,
    send_key: SendKey = None,
) -> None:
    """Generate every lane of a case, and report the findings. Ctrl-C stops and keeps what was made."""
    with refusals():
        loaded, about = _case_or_example(case, example)
        access = Access(trust_remote_code, approved_keys(loaded, send_key or []))
        _carry_out(run_job(loaded, access, about=about), case, output, as_json)


@app.command()
def diagnose(
    case: CaseFile = None,
    example: ExampleName = None,
    budget: Budget = DIAGNOSIS_BUDGET_S,
    output: Output = None,
    as_json: Json = False,
    trust_remote_code: RemoteCode = False,
    send_key: SendKey = None,
) -> None:
    """Run a case, then prove the cause of each error and warning by experiment, and try a fix."""
    with refusals():
        loaded, about = _case_or_example(case, example)
        access = Access(trust_remote_code, approved_keys(loaded, send_key or []))
        work = partial(run_and_diagnose, loaded, about=about, budget_s=budget)
        _carry_out(Job(work, list(loaded.resolved().values()), access, budget_s=budget), case, output, as_json)


@app.command()
def compare(
    good: Annotated[str, typer.Argument(help="The reference: a Hub id, a folder, an adapter, a GGUF file or a URL.")],
    bad: Annotated[str, typer.Argument(help="The same for the one that is worse. URL#NAME names a served model.")],
    prompt: Annotated[str | None, typer.Option(help="By default, a few built-in prompts are tried.")] = None,
    budget: Budget = DIAGNOSIS_BUDGET_S,
    output: Output = None,
    as_json: Json = False,
    trust_remote_code: RemoteCode = False,
    send_key: SendKey = None,
) -> None:
    """Find out why BAD is worse than GOOD, as after merging, converting or serving."""
    with refusals():
        uses = list(map(parse_key_use, send_key or []))
        variables = {use.origin: use.variable or "" for use in uses}
        work = partial(compare_sides, good, bad, prompt, variables, budget_s=budget)
        _carry_out(Job(work, [], Access(trust_remote_code, Keys().with_approved(uses))), None, output, as_json)


@app.command()
def check(
    case: Annotated[str, typer.Argument(help="A case, or a model's Hub id, folder or GGUF file.")],
    output: Output = None,
    as_json: Json = False,
    trust_remote_code: RemoteCode = False,
) -> None:
    """Audit model, adapter, tokenizer and template without generating."""
    with refusals():
        is_file = os.path.isfile(case) and not case.lower().endswith(".gguf")  # noqa: PTH113 (may be overlong)
        is_file = is_file or case.endswith((".yaml", ".yml", ".json"))
        loaded = load_case(case) if is_file else build_case({"model": case, "prompt": _ANY_PROMPT})
        job = run_job(loaded, Access(trust_remote_code), audit_only=True)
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
        check_output(output, "trace")
    if (hosts := servers_of(job.lanes)) and not job.audit_only:
        typer.echo(f"Sending requests to {', '.join(hosts)}", err=True)
    trace, interrupted, crash = run_with_progress(job)
    try:
        if output:
            saved = save_run(trace, output)
            typer.echo(f"Saved the trace to {saved}", err=True)
    finally:
        print_trace(trace, as_json)
    if crash:
        raise crash
    exit_for(trace, interrupted)


@app.command()
def show(trace: TraceFile, beside: Beside = None, as_json: Json = False) -> None:
    """Print a saved trace and its findings, or two side by side. Needs no model."""
    with refusals():
        loaded = open_traces(trace, beside)
    print_trace(loaded, as_json)
    exit_for(loaded)


app.command()(report)
app.command("import")(import_report)
app.command()(scan)


@app.command()
def explain(
    code: Annotated[str | None, typer.Argument(help="A finding's code. Without one, all are listed.")] = None,
) -> None:
    """Say what a finding means and what to do about it."""
    with refusals():
        console().print(render.explanation(kind_of(code)) if code else render.catalogue(KINDS.values()))

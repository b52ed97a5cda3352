"""`workbench test`."""

from pathlib import Path
from typing import Annotated

import typer

from workbench.cli.carrying_out import carry_out
from workbench.cli.consent import approved_keys
from workbench.cli.options import Json, RemoteCode, SendKey
from workbench.cli.outcome import refusals
from workbench.cli.output import check_output
from workbench.export.masking import masked_trace
from workbench.export.results.junit import junit
from workbench.inputs.cases import load_case
from workbench.inputs.disk import write_text
from workbench.policy.access import Access
from workbench.regression.cell_files import folder_beside
from workbench.regression.running import job_of_test
from workbench.schema.errors import WorkbenchError
from workbench.schema.trace import Trace


def test(
    case: Annotated[Path, typer.Argument(help="A case with `prompts`, in YAML or JSON.")],
    repeats: Annotated[int, typer.Option(min=1, help="Replies to each prompt, for faults that come and go.")] = 1,
    junit_file: Annotated[Path | None, typer.Option("--junit", help="Write JUnit XML here.")] = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="Save the results here, and each cell's trace beside them.")
    ] = None,
    as_json: Json = False,
    trust_remote_code: RemoteCode = False,
    send_key: SendKey = None,
) -> None:
    """Run every prompt in every lane. A cell fails on an error or a broken expectation. Ctrl-C keeps those done."""

    def write_junit(trace: Trace) -> None:
        if junit_file and (masked := masked_trace(trace, homes=True)).grid:
            write_text(junit_file, junit(masked, masked.grid))

    with refusals():
        loaded = load_case(case)
        if junit_file:
            if output and output.resolve() == junit_file.resolve():
                raise WorkbenchError("-o and --junit name the same file. Give each its own.")
            check_output(junit_file, "JUnit report")
        access = Access(trust_remote_code, approved_keys(loaded, send_key or []))
        is_a_file = output and (output.is_file() or not output.exists())
        cells = folder_beside(output) if output and is_a_file else None
        carry_out(job_of_test(loaded, access, repeats, cells), case, output, as_json, write_junit)

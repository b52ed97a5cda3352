"""Flags that several commands take."""

from pathlib import Path
from typing import Annotated

import typer

from workbench.examples import EXAMPLES

RemoteCode = Annotated[
    bool, typer.Option("--trust-remote-code", help="Let models run the Python code that comes with them.")
]
Json = Annotated[bool, typer.Option("--json", help="Print the trace as one JSON document.")]
CaseFile = Annotated[Path | None, typer.Argument(help="A case, in YAML or JSON.")]
Output = Annotated[Path | None, typer.Option("--output", "-o", help="Save the trace here.")]
ExampleName = Annotated[str | None, typer.Option(metavar="NAME", help=f"Instead of a case: {', '.join(EXAMPLES)}.")]
Budget = Annotated[float, typer.Option(min=0, help="Seconds for all experiments.")]
SendKey = Annotated[
    list[str] | None,
    typer.Option(metavar="VARIABLE=URL", help="Let the case send this environment variable to this server, unasked."),
]
Row = Annotated[int | None, typer.Option(min=0, help="Of a case with `prompts`: the row to run, from 0.")]
Repeat = Annotated[int, typer.Option(min=0, help="With --row: the repeat whose seed to use, from 0.")]

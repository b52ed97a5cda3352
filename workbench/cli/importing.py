"""`workbench import`."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

from workbench.cli.outcome import refusals
from workbench.cli.output import check_output
from workbench.inputs.disk import any_encoding, decode_text, read_text, write_text
from workbench.inputs.settings_text import format_settings
from workbench.schema.errors import WorkbenchError
from workbench.schema.limits import MAX_PASTE_BYTES


def import_report(
    file: Annotated[str, typer.Argument(help="A bug report, - for standard input, or a GitHub issue's URL to fetch.")],
    output: Annotated[Path | None, typer.Option("--output", "-o", help="Save the case here.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the case as one JSON document.")] = False,
    replay: Annotated[bool, typer.Option("--replay", help="Make a case that forces the quoted output.")] = False,
    tokenizer: Annotated[
        str | None, typer.Option("--tokenizer", metavar="NAME", help="Replay with no weights, on this stand-in.")
    ] = None,
) -> None:
    """Turn a pasted report or config into a case to review. Nothing is run, and only an issue's URL is fetched."""
    from workbench.inputs.issues.github import fetch_issue, issue_address
    from workbench.inputs.issues.reader import read_report
    from workbench.inputs.issues.replay import STAND_IN

    replay = replay or bool(tokenizer)
    with refusals():
        path, address = Path(file), issue_address(file)
        if address:
            text = fetch_issue(address)
        elif file.startswith(("http://", "https://")):
            raise WorkbenchError("Only a GitHub issue can be fetched, such as https://github.com/owner/name/issues/1.")
        else:
            text = _standard_input() if file == "-" else read_text(path, MAX_PASTE_BYTES, any_encoding)
        imported = read_report(text, tokenizer)
        if replay and not imported.replay:
            raise WorkbenchError("The report quotes no output, so there is nothing to replay. Leave out --replay.")
        case, sections = imported.replay if replay and imported.replay else imported.case, dict(imported.account)
        if imported.replay:
            sections["Replay"] = [f"{'This case' if replay else 'With --replay, the case'} {imported.replay_shows}."]
        if replay and not tokenizer and case.get("tokenizer") != STAND_IN:
            sections["Replay"].append(f"If those files are out of reach, import again with --tokenizer {STAND_IN}.")
        if replay:
            sections.pop("Still needed", None)
        lines = [line for title, items in sections.items() for line in (title, *(f"  - {each}" for each in items))]
        if imported.reply and not replay:
            lines += ["A reply to post", *(f"  {each}".rstrip() for each in imported.reply.split("\n"))]
        if output:
            if path.exists() and output.exists() and output.samefile(path):
                raise WorkbenchError(f"The case would overwrite the report {file}. Give -o another name.")
            check_output(output, "case")
            write_text(output, _json(case) if as_json or output.suffix == ".json" else _yaml(case, lines))
    if as_json or not output:
        # As bytes, so that a redirected case is UTF-8 whatever the console's encoding.
        typer.echo((_json(case) if as_json else _yaml(case, lines)).encode(), nl=False)
    # A terminal that shows both streams has the account in the comments already.
    if as_json or output or not typer.get_text_stream("stdout").isatty():
        typer.echo("\n".join([*lines, f"Saved the case to {output}"] if output else lines), err=True)


def _standard_input() -> str:
    data = typer.get_binary_stream("stdin").read(MAX_PASTE_BYTES + 1)
    return decode_text(data, "The input", MAX_PASTE_BYTES, any_encoding)


def _json(case: dict[str, Any]) -> str:
    return json.dumps(case, indent=2) + "\n"


def _yaml(case: dict[str, Any], account: list[str]) -> str:
    return "".join(f"# {line}\n" for line in account) + format_settings(case)

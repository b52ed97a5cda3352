"""Ask before an environment variable goes to a host that a case names."""

import select
import sys

import typer

from workbench.policy.keys import Keys, KeyUse
from workbench.schema.case import Case
from workbench.schema.endpoints import parse_endpoint
from workbench.schema.errors import WorkbenchError

# An answer that is piped in is there at once. A script that gives none must not hang.
_PIPED_ANSWER_S = 1


def approved_keys(case: Case, allowed: list[str]) -> Keys:
    """`allowed` holds `VARIABLE=URL` pairs, which need no asking. What stays unapproved, the run refuses."""
    granted = set(map(parse_key_use, allowed))
    uses = Keys().unapproved(case.resolved().values())
    return Keys().with_approved([use for use in uses if use in granted or _agrees(use)])


def parse_key_use(pair: str) -> KeyUse:
    variable, _, address = pair.partition("=")
    try:
        return KeyUse(parse_endpoint(address).origin, variable)
    except ValueError:
        raise WorkbenchError("--send-key takes VARIABLE=URL, such as OPENAI_API_KEY=http://127.0.0.1:8000.") from None


def _agrees(use: KeyUse) -> bool:
    if not _can_answer():
        return False
    typer.echo(f"{use.question} Send it? [y/N] ", err=True, nl=False)
    answer = sys.stdin.readline()
    typer.echo(err=True, nl=not sys.stdin.isatty())
    return answer.strip().lower() in ("y", "yes")


def _can_answer() -> bool:
    try:
        return bool(sys.stdin) and (sys.stdin.isatty() or bool(select.select([sys.stdin], [], [], _PIPED_ANSWER_S)[0]))
    except (OSError, ValueError):
        return False

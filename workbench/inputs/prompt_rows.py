"""A test's prompts, from the case itself or from a file of text, JSON or CSV."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from textwrap import indent
from typing import Any

from pydantic import ValidationError

from workbench.chat.openai import mapping, read_turn
from workbench.inputs.disk import any_encoding, read_text
from workbench.inputs.evaluations.cases import as_message
from workbench.inputs.evaluations.columns import PROMPT_NAMES, first_of, listing, plain_name
from workbench.inputs.evaluations.reading import SUFFIXES, read_records
from workbench.inputs.evaluations.rows import BadRow, Columns
from workbench.inputs.evaluations.turns import as_prompt, is_chat
from workbench.inputs.settings_text import parse_settings
from workbench.schema.conversation import user_turn, with_system
from workbench.schema.errors import WorkbenchError
from workbench.schema.expectation import Expectation
from workbench.schema.limits import MAX_CASE_BYTES, MAX_TEST_PROMPTS
from workbench.schema.settings import PromptRow, first_problem

_CHECKS = list(Expectation.__annotations__)


@dataclass
class Prompts:
    rows: list[PromptRow] = field(default_factory=list)
    # Columns of the file that play no part.
    unused: dict[str, None] = field(default_factory=dict)

    @property
    def notes(self) -> list[str]:
        names = ", ".join(f"`{name[:40]}`" for name in list(self.unused)[:12])
        how = "To check a reply against a column, name it `contains`."
        return [f"Columns that were not used: {names}. {how}"] if names else []


def read_prompts(given: str | list[PromptRow | str], max_bytes: int | None = None) -> Prompts:
    """A row that cannot be read refuses them all, since a test that skipped it would pass without it."""
    prompts = Prompts()
    if isinstance(given, list):
        rows: Iterator[PromptRow] = (PromptRow(prompt=each) if isinstance(each, str) else each for each in given)
    else:
        rows = _in_file(Path(os.path.expanduser(given)), prompts.unused, max_bytes)  # noqa: PTH111
    try:
        for row in rows:
            if len(prompts.rows) == MAX_TEST_PROMPTS:
                raise WorkbenchError(f"There are over {MAX_TEST_PROMPTS:,} prompts, which is the limit. Split them.")
            prompts.rows.append(row)
        if not prompts.rows:
            raise WorkbenchError("It holds no prompts.")
    except WorkbenchError as error:
        name = Path(given).name if isinstance(given, str) else "`prompts`"
        raise WorkbenchError(str(error) if name in str(error) else f"{name}: {error}") from None
    return prompts


def _in_file(path: Path, unused: dict[str, None], max_bytes: int | None) -> Iterator[PromptRow]:
    if not path.name.lower().endswith(SUFFIXES):
        lines = read_text(path, MAX_CASE_BYTES, any_encoding).replace("\r\n", "\n").replace("\r", "\n").split("\n")
        yield from (PromptRow(prompt=line) for line in lines if line.strip())
        return
    with read_records(path, Columns(), max_bytes) as (_, records):
        for record in records:
            try:
                if isinstance(record, BadRow):
                    raise WorkbenchError(f"{record.problem}.")
                yield PromptRow.model_validate(_fields(record.value, unused))
            except (WorkbenchError, ValidationError) as error:
                why = f"{first_problem(error)}." if isinstance(error, ValidationError) else error
                raise WorkbenchError(f"line {record.line:,}: {why}") from None


def _fields(record: Any, unused: dict[str, None]) -> dict[str, Any]:
    if not isinstance(record, dict):
        return _asked(as_prompt(record), None)
    names = list(record)
    prompt = first_of(names, [*PROMPT_NAMES, "turns", "text"])
    if not prompt:
        raise WorkbenchError(f"no column is named like a prompt. {listing(names)} Name one `prompt`.")
    system, expect = first_of(names, ["system", "system_prompt"]), first_of(names, ["expect"])
    # Alpaca's rows part a prompt into `instruction` and `input`.
    rest = first_of(names, ["input"]) if plain_name(prompt) == "instruction" else None
    checks = {check: name for check in _CHECKS if (name := first_of(names, [check]))}
    unused |= dict.fromkeys(
        name for name in names if name and name not in (prompt, system, expect, rest, *checks.values())
    )
    asked = as_prompt(record[prompt][:1] if prompt == "turns" else record[prompt])
    if isinstance(asked, str) and record.get(rest):
        asked = f"{asked}\n{record[rest]}"
    written = record.get(expect) or {}
    if isinstance(written, str):
        written = _expectation(written)
    own = {check: _check(check, record[name]) for check, name in checks.items() if record[name] not in (None, "")}
    return _asked(asked, record.get(system) or None) | {"expect": (mapping(written) | own if own else written) or None}


def _check(check: str, value: Any) -> Any:
    """In a table, everything is text."""
    if check not in ("json", "ends") or not isinstance(value, str):
        return value
    return _expectation(f"{check}:\n{indent(value, ' ')}")[check]


def _expectation(text: str) -> Any:
    return parse_settings(f"expect:\n{indent(text, ' ')}", "its cell")["expect"]


def _asked(prompt: Any, system: str | None) -> dict[str, Any]:
    if not is_chat(prompt):
        return {"messages": with_system([user_turn(prompt)], system)} if system and prompt else {"prompt": prompt}
    turns = [turn if "role" in turn and "content" in turn else as_message(turn) for turn in prompt]
    # A logged conversation ends with the reply, which is what the model is now to give.
    while turns[1:] and read_turn(turns[-1]).role == "assistant":
        turns.pop()
    return {"messages": with_system(turns, system)}

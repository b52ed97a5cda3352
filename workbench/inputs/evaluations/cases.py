"""One row as a case to review."""

import re
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from workbench.chat.openai import read_turn
from workbench.inputs.evaluations.faults import findings_in
from workbench.inputs.evaluations.reading import read_rows
from workbench.inputs.evaluations.rows import BadRow, Columns, Row
from workbench.schema.conversation import user_turn, with_system
from workbench.schema.errors import WorkbenchError
from workbench.schema.limits import MAX_TEST_PROMPTS
from workbench.schema.settings import Settings
from workbench.text.display import counted
from workbench.text.redactor import Redactor, texts_in

_SURROGATE = re.compile("[\ud800-\udfff]")
# Far deeper than the arguments of any tool call.
_DEEPEST = 32


@dataclass(frozen=True)
class RowCase:
    """`settings` may lack a model or a prompt. `notes` say so, and say what was assumed."""

    settings: dict[str, Any]
    notes: list[str]


def row_as_case(
    path: Path, number: int, given: Columns, model: str | None = None, max_bytes: int | None = None
) -> RowCase:
    row, assumptions = _find(path, number, given, max_bytes)
    return _as_case(row, assumptions, model)


def flagged_as_test(path: Path, given: Columns, model: str | None = None, max_bytes: int | None = None) -> RowCase:
    """Every faulty row's prompt, under the settings that all of them share."""
    with read_rows(path, given, max_bytes) as (layout, records):
        rows = (each.value for each in records if not isinstance(each, BadRow) and each.value)
        flagged = list(islice((row for row in rows if any(findings_in(row))), MAX_TEST_PROMPTS + 1))
    cases = [_as_case(row, layout.assumptions, model) for row in flagged[:MAX_TEST_PROMPTS]]
    asked = [each.settings for each in cases if each.settings.keys() & {"prompt", "messages"}]
    if not asked:
        raise WorkbenchError("Its faulty rows have no prompts." if cases else "No row is faulty, so none is to test.")
    names = [name for name in asked[0] if name not in ("prompt", "messages", "reported")]
    shared = {name: asked[0][name] for name in names if all(each.get(name) == asked[0][name] for each in asked)}
    varying = {name for each in asked for name in each} - {*shared, "prompt", "messages", "reported", "system"}
    notes = [f"Left out, since the rows differ in them: {', '.join(sorted(varying))}."] if varying else []
    notes += [f"Only the first {MAX_TEST_PROMPTS:,} faulty rows are taken."] if flagged[MAX_TEST_PROMPTS:] else []
    notes += [f"Left out: {counted(len(cases) - len(asked), 'row')} with no prompt."] if cases[len(asked) :] else []
    first = next(each for each in cases if each.settings is asked[0])
    return RowCase(shared | {"prompts": [_as_prompt(each, shared) for each in asked]}, first.notes + notes)


def _as_prompt(settings: dict[str, Any], shared: dict[str, Any]) -> Any:
    system = None if "system" in shared else settings.get("system")
    if system is None and "prompt" in settings:
        return settings["prompt"]
    return {"messages": with_system(settings.get("messages") or [user_turn(settings["prompt"])], system)}


def _as_case(row: Row, assumptions: tuple[str, ...], model: str | None) -> RowCase:
    # Of several replies, the first with the most severe fault.
    found = sorted(findings_in(row), key=lambda each: each[1].severity != "error")
    index = found[0][0] if found else len(row.replies) - 1
    reply = row.replies[index] if row.replies and index is not None else None
    settings = {"model": None} | row.settings | ({"model": model} if model else {})
    settings |= _prompt(reply.prompt, reply.turns_before) if reply else _prompt(row.prompt, None)
    reported = {"symptom": " ".join(each.message for at, each in found if at == index)} if found else {}
    settings["reported"] = reported | ({"output": reply.text} if reply else {}) or None
    notes = list(assumptions)
    redactor = Redactor(texts_in(settings := _whole_characters(settings)))
    kept = {name: redactor.masked_data(value) for name, value in settings.items() if value is not None}
    for name in [name for name, value in kept.items() if not _accepted(name, value)]:
        notes.append(f"The row's `{name}` is left out, since a case does not accept {repr(kept.pop(name))[:60]}.")
    if not kept.keys() & {"prompt", "messages"}:
        notes.insert(0, "The row has no prompt. Write one.")
    if not kept.get("model"):
        notes.insert(0, "The file does not name the model. Give it as `model`.")
    return RowCase(kept, notes)


def _find(path: Path, number: int, given: Columns, max_bytes: int | None) -> tuple[Row, tuple[str, ...]]:
    last = 0
    with read_rows(path, given, max_bytes) as (layout, records):
        for record in records:
            last = max(last, record.row)
            if record.row != number:
                continue
            if isinstance(record, BadRow):
                raise WorkbenchError(f"Row {number}, on line {record.line}, cannot be read: {record.problem}.")
            if record.value is None:
                raise WorkbenchError(f"Row {number} repeats an earlier row under another filter. Open that one.")
            return record.value, layout.assumptions
    raise WorkbenchError(f"It has no row {number}. Rows count from 0, and its last is {last}.")


def _prompt(prompt: Any, turns_before: int | None) -> dict[str, Any]:
    if not isinstance(prompt, list):
        return {"prompt": prompt or None}
    turns = [as_message(turn) for turn in prompt[:turns_before]]
    roles = [turn["role"] for turn in turns]
    if roles == ["user"]:
        return {"prompt": turns[0]["content"]}
    if roles == ["system", "user"]:
        return {"system": turns[0]["content"], "prompt": turns[1]["content"]}
    return {"messages": turns or None}


def as_message(turn: Any) -> dict[str, Any]:
    tools = {key: turn[key] for key in ("tool_calls", "tool_call_id", "name") if isinstance(turn, dict) and key in turn}
    return {"role": read_turn(turn).role, "content": read_turn(turn).text} | tools


def _whole_characters(value: Any, depth: int = 0) -> Any:
    """Half of a surrogate pair cannot be saved or sent to the page."""
    if depth > _DEEPEST:
        return None
    if isinstance(value, dict):
        return {_whole_characters(key): _whole_characters(each, depth + 1) for key, each in value.items()}
    if isinstance(value, list):
        return [_whole_characters(each, depth + 1) for each in value]
    return _SURROGATE.sub("\ufffd", value) if isinstance(value, str) else value


def _accepted(name: str, value: Any) -> bool:
    try:
        Settings.model_validate({name: value})
    except ValidationError:
        return False
    return True

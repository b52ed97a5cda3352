"""Anybody's rows of prompts and replies, known by the names of their columns."""

from collections.abc import Sequence
from typing import Any

from workbench.inputs.evaluations import columns
from workbench.inputs.evaluations.rows import Columns, Layout, Row, UnreadableRowError
from workbench.inputs.evaluations.turns import as_prompt, assistant_turns, cut_off_by, is_chat, replies_in
from workbench.schema.errors import WorkbenchError

_ABSENT = object()
_SETTINGS = {"model": ("model", "model_name", "model_id"), "system": ("system", "system_prompt")}


def pairs_layout(name: str, sample: list[dict[str, Any]], given: Columns) -> Layout:
    names = list(dict.fromkeys(key for record in sample for key in record))
    prompt, reply = _chosen(names, sample, given)
    # Alpaca's rows part a prompt into `instruction` and `input`.
    alpaca = prompt and not given.prompt and columns.plain_name(prompt) == "instruction"
    rest = columns.first_of(names, ["input"]) if alpaca else None
    finish = columns.first_of(names, ["finish_reason", "stop_reason", "finish"])
    identity = columns.first_of(names, ["id", "idx", "index", "question_id", "task_id", "custom_id", "uid"])
    settings = {setting: found for setting, usual in _SETTINGS.items() if (found := columns.first_of(names, usual))}

    def read(record: dict[Any, Any]) -> Row:
        value, asked = _field(record, reply), _field(record, prompt)
        if value is _ABSENT:
            raise UnreadableRowError(f"it has no `{reply}`")
        if name == "CSV" and value == asked == "":
            raise UnreadableRowError("it has neither a prompt nor a reply")
        asked, cut_off = None if asked is _ABSENT else as_prompt(asked), cut_off_by(record.get(finish))
        if isinstance(asked, str) and record.get(rest):
            asked = f"{asked}\n{record[rest]}"
        if reply != prompt:
            replies = replies_in("" if value == [] else value, asked, cut_off)
        elif not (replies := assistant_turns(asked, cut_off) if is_chat(asked) else []):
            raise UnreadableRowError(f"`{reply}` holds no text from the assistant")
        known = {setting: record[key] for setting, key in settings.items() if isinstance(record.get(key), str)}
        return Row(replies, record.get(identity), prompt=asked, settings=known)

    sure = columns.surely_names_a_reply(reply)
    notes = _notes(names, Columns(prompt, reply), given)
    return Layout(name, Columns(prompt, reply), read, notes, doubtful=not (sure or prompt or given.reply))


def _chosen(names: list[str], sample: list[dict[str, Any]], given: Columns) -> tuple[str | None, str]:
    reply = columns.as_given(names, given.reply) if given.reply else None
    others = [name for name in names if name != reply or columns.plain_name(name) in columns.CHAT_NAMES]
    prompt = columns.as_given(names, given.prompt) if given.prompt else columns.first_of(others, columns.PROMPT_NAMES)
    reply = reply or columns.reply_column([name for name in names if name != prompt])
    # `choices` is a server's replies only where it holds objects. Elsewhere it is a question's options.
    if not reply and any(_holds_objects(record.get("choices")) for record in sample):
        reply = "choices"
    if not reply and any(is_chat(as_prompt(record.get(prompt or ""))) for record in sample):
        reply = prompt
    if not reply:
        raise WorkbenchError(
            f"No column is named like a model's reply. {columns.listing(names)} "
            "If one holds replies, name it as the reply column (--reply-column)."
        )
    return prompt, reply


def _holds_objects(value: Any) -> bool:
    return isinstance(value, list) and any(
        isinstance(each, dict) and each.keys() & {"message", "text"} for each in value
    )


def _notes(names: Sequence[str], chosen: Columns, given: Columns) -> tuple[str, ...]:
    notes = []
    if not given.reply and (rivals := [name for name in names if columns.names_a_reply(name) and name not in chosen]):
        notes.append(f"`{chosen.reply}` was taken as the reply, not `{rivals[0]}` (--reply-column changes that).")
    if not chosen.prompt:
        notes.append("No column is named like a prompt, so prompts are unknown (--prompt-column names one).")
    return tuple(notes)


def _field(record: dict[str, Any], name: str | None) -> Any:
    if name is None:
        return _ABSENT
    if name in record:
        return record[name]
    value: Any = record
    for step in name.split("."):
        if isinstance(value, list) and step.isdecimal() and int(step) < len(value):
            value = value[int(step)]
        elif isinstance(value, dict) and step in value:
            value = value[step]
        else:
            return _ABSENT
    return value

"""Anybody's rows of prompts and replies, known by the names of their columns."""

from typing import Any

from workbench.analysis.markers import SPECIAL_TOKEN
from workbench.analysis.plain_text import text_findings
from workbench.chat.openai import cut_off_by
from workbench.chat.written_format import OPENS_THE_ANSWER
from workbench.inputs.evaluations import columns
from workbench.inputs.evaluations.rows import TABLES, Columns, Layout, Row, RowReply, UnreadableRowError
from workbench.inputs.evaluations.turns import as_prompt, assistant_turns, is_chat, prompt_text, replies_in
from workbench.schema.errors import WorkbenchError

_ABSENT = object()
# A column with nothing longer holds answers that were extracted from the replies.
_LONGEST_EXTRACT = 24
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

    rivals = [] if given.reply else _rivals(names, sample, Columns(prompt, reply))

    def read(record: dict[Any, Any]) -> Row:
        value, asked = _field(record, reply), _field(record, prompt)
        if name.startswith(TABLES) and value == asked == "":
            raise UnreadableRowError("it has neither a prompt nor a reply")
        asked, cut_off = None if asked is _ABSENT else as_prompt(asked), cut_off_by(record.get(finish))
        if isinstance(asked, str) and record.get(rest):
            asked = f"{asked}\n{record[rest]}"
        broken = [each for rival in rivals for each in _broken_replies(record.get(rival), rival, asked, cut_off)]
        if broken and not _texts(value):
            replies = []
        elif value is _ABSENT:
            raise UnreadableRowError(f"it has no `{reply}`")
        elif reply != prompt:
            replies = replies_in("" if value == [] else value, asked, cut_off)
        elif not (replies := assistant_turns(asked, cut_off) if is_chat(asked) else []):
            raise UnreadableRowError(f"`{reply}` holds no text from the assistant")
        known = {setting: record[key] for setting, key in settings.items() if isinstance(record.get(key), str)}
        return Row([*replies, *broken], record.get(identity), prompt=asked, settings=known)

    sure = columns.surely_names_a_reply(reply)
    notes = _notes(rivals, Columns(prompt, reply))
    return Layout(name, Columns(prompt, reply), read, notes, doubtful=not (sure or prompt or given.reply))


def _chosen(names: list[str], sample: list[dict[str, Any]], given: Columns) -> tuple[str | None, str]:
    reply = columns.as_given(names, given.reply) if given.reply else None
    others = [name for name in names if name != reply or columns.plain_name(name) in columns.CHAT_NAMES]
    prompt = columns.as_given(names, given.prompt) if given.prompt else columns.first_of(others, columns.PROMPT_NAMES)
    prompt = prompt if given.prompt else _fullest(prompt, others, sample)
    reply = reply or columns.reply_column([name for name in names if name != prompt])
    # `choices` is a server's replies only where it holds objects. Elsewhere it is a question's options.
    if not reply and any(_holds_objects(record.get("choices")) for record in sample):
        reply = "choices"
    if not reply and any(is_chat(as_prompt(record.get(prompt or ""))) for record in sample):
        reply = prompt
    if not reply:
        raise WorkbenchError(
            f"No column is named like a model's reply. {columns.listing(names)} "
            f"If one holds replies, name it {columns.AS_THE_REPLY_COLUMN}."
        )
    return prompt, reply


def _fullest(prompt: str | None, names: list[str], sample: list[dict[str, Any]]) -> str | None:
    """A harness saves the bare question beside what it asked: the question with its instructions around it."""

    def holds_it(name: str, record: dict[str, Any]) -> bool:
        bare, whole = record.get(prompt or ""), as_prompt(record.get(name))
        is_plain = isinstance(bare, str) and isinstance(whole, str) and not SPECIAL_TOKEN.search(whole)
        return is_plain and str(bare).strip() in whole and len(whole.strip()) > len(str(bare).strip()) > 0

    fuller = (name for name in names if columns.names_what_was_sent(name))
    return next((name for name in fuller if all(holds_it(name, record) for record in sample)), prompt)


def _holds_objects(value: Any) -> bool:
    return isinstance(value, list) and any(
        isinstance(each, dict) and each.keys() & {"message", "text"} for each in value
    )


def _rivals(names: list[str], sample: list[dict[str, Any]], chosen: Columns) -> list[str]:
    """The other columns that could hold the replies. They are checked too, so that a wrong choice hides nothing."""
    taken = [record.get(chosen.reply or "") for record in sample]
    is_extracted = all(len(str(value)) <= _LONGEST_EXTRACT for value in taken)
    is_sure = (columns.surely_names_a_reply(chosen.reply or "") or chosen.reply == chosen.prompt) and not is_extracted
    could = columns.names_a_reply if is_sure else columns.may_hold_replies
    texts = (name for name in names if any(_texts(record.get(name)) for record in sample))
    return [name for name in texts if name not in chosen and could(name) and not _is_formatted(name, sample, chosen)]


def _is_formatted(name: str, sample: list[dict[str, Any]], chosen: Columns) -> bool:
    """Whether it holds each prompt in its chat format, alone or with the reply. Its markers are no model's."""
    for record in sample:
        ends = ("", *_texts(record.get(chosen.reply or "")))
        for text in _texts(record.get(name)):
            rests = (text[opening.end() :] for opening in OPENS_THE_ANSWER.finditer(text) if opening.start())
            if not any(SPECIAL_TOKEN.sub("", rest).strip() == end.strip() for rest in rests for end in ends):
                return False
    return True


def _texts(value: Any) -> list[str]:
    return [each for each in (value if isinstance(value, list) else [value]) if isinstance(each, str) and each.strip()]


def _broken_replies(value: Any, column: str, prompt: Any, cut_off: bool | None) -> list[RowReply]:
    broken = (text for text in _texts(value) if text_findings(text, cut_off=cut_off, prompt=prompt_text(prompt)))
    return [RowReply(text, cut_off, prompt, column=column) for text in broken]


def _notes(rivals: list[str], chosen: Columns) -> tuple[str, ...]:
    notes = []
    if rivals:
        others = ", ".join(f"`{name[:40]}`" for name in rivals[:8])
        notes.append(
            f"`{chosen.reply}` was taken as the reply. Also checked: {others}. "
            f"You can name another {columns.AS_THE_REPLY_COLUMN}."
        )
    if not chosen.prompt:
        notes.append("No column is named like a prompt, so prompts are unknown. `--prompt-column NAME` names one.")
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

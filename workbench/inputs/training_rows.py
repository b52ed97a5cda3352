"""A few training rows, from a list or from the start of a file, in the forms that training tools take."""

import codecs
import io
import json
import os
import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

from workbench.chat.openai import items, mapping, read_turn
from workbench.chat.written_format import OPENS_THE_ANSWER, format_around, inside
from workbench.inputs.evaluations.columns import plain_name
from workbench.inputs.evaluations.csv_table import find_header, table_records
from workbench.inputs.evaluations.json_records import json_records
from workbench.inputs.evaluations.reading import Records, read_records
from workbench.inputs.evaluations.rows import BadRow, Columns
from workbench.inputs.evaluations.turns import as_prompt
from workbench.inputs.training_turns import UNTRAINED, answer_text, calls_in, messages_of, tools_of
from workbench.schema.conversation import TurnJson
from workbench.schema.errors import WorkbenchError
from workbench.schema.limits import TRAINING_ROWS, TRAINING_SAMPLE_BYTES
from workbench.schema.training import TrainingRow, TrainingRows
from workbench.text.display import shortened

_CHATS = ("messages", "conversations", "conversation")
_QUESTIONS = ("instruction", "prompt", "question", "query", "input", "context")
_ANSWERS = ("output", "completion", "response", "answer", "chosen")
_TABLES = (".csv", ".tsv", ".xlsx")
_PAIR = ("chosen", "rejected")
_FIELDS = {*_CHATS, *_QUESTIONS, *_ANSWERS, *_PAIR, "system", "tools", "functions", "answers", "text", "content"}
_ENDS_THE_ANSWER = re.compile(r"<\|(?:im_end|eot_id|endoftext|end_of_text|end)\|>|</s>|<end_of_turn>|<eos>")
_RECORDS_READ, _ROWS_KEPT = 1_000, 4 * TRAINING_ROWS
_FORMS = "messages, ShareGPT, Alpaca, prompt and completion, chosen and rejected, or plain text"


def training_rows(given: str | list[Any]) -> TrainingRows:
    path = Path(os.path.expanduser(given)) if isinstance(given, str) else None  # noqa: PTH111
    return _without_their_format([row for _, row in _chosen(_sample_records(path, None) if path else list(given))])


def rows_for_a_case(path: Path, max_bytes: int | None) -> list[Any]:
    """A case is shared, so it gets only the rows that are scored, and only the fields that are read."""
    records = (
        {"messages": each} if isinstance(each, list) else each for each, _ in _chosen(_sample_records(path, max_bytes))
    )
    return [
        {name: value for name, value in each.items() if name in _FIELDS} if isinstance(each, dict) else each
        for each in islice(records, TRAINING_ROWS)
    ]


def _chosen(records: list[Any]) -> list[tuple[Any, TrainingRow]]:
    """Each with its record. Rows with an answer of their own come first, since a file may be sorted by its labels."""
    numbered = enumerate(records[:_RECORDS_READ], start=1)
    rows = [(record, replace(row, number=number)) for number, record in numbered if (row := _row(record))]
    firsts = {row.answer: row.number for _, row in reversed(rows)}
    rows.sort(key=lambda each: firsts[each[1].answer] != each[1].number)
    if not rows:
        fields = (
            f" Its fields are: {shortened(', '.join(map(str, first)), 200)}."
            if (first := mapping(next(iter(records), None)))
            else ""
        )
        raise WorkbenchError(f"`trained_on` holds no row with a question and an answer.{fields} Give {_FORMS}.")
    return rows[:_ROWS_KEPT]


def _sample_records(path: Path, max_bytes: int | None) -> list[Any]:
    if path.suffix.lower() in (".parquet", ".xlsx", ".gz"):
        try:
            with read_records(path, Columns(), max_bytes) as (_, found):
                return _undamaged(list(islice(_values(found, path.suffix.lower()), _RECORDS_READ)), path)
        except WorkbenchError as error:
            raise WorkbenchError(f"Cannot read the training rows in {path.name}. {error}") from None
    try:
        with path.open("rb") as file:
            data = file.read(TRAINING_SAMPLE_BYTES)
        # The sample may end inside a character.
        text = codecs.getincrementaldecoder(json.detect_encoding(data))().decode(data)
    except OSError as error:
        raise WorkbenchError(f"Cannot read the training rows in {path}: {error.strerror}. Check the path.") from None
    except UnicodeDecodeError:
        raise WorkbenchError(f"{path.name} is not UTF-8 text. Save a few of its rows as JSONL.") from None
    records = list(islice(_records(text, path.suffix.lower()), _RECORDS_READ + 1))
    # The last may have been cut with the sample.
    whole = records[:-1] if len(data) == TRAINING_SAMPLE_BYTES and records[1:] else records
    return _undamaged(whole, path)


def _undamaged(records: list[Any], path: Path) -> list[Any]:
    if damaged := next((each for each in records[:TRAINING_ROWS] if isinstance(each, BadRow)), None):
        raise WorkbenchError(f"Line {damaged.line} of {path.name} cannot be read: {damaged.problem}.")
    return [each for each in records if not isinstance(each, BadRow)]


def _values(records: Records, suffix: str) -> Iterator[Any]:
    """People give a table's columns capitals and spaces."""
    for each in records:
        if isinstance(each, BadRow):
            yield each
        else:
            yield {plain_name(name): cell for name, cell in each.value.items()} if suffix in _TABLES else each.value


def _records(text: str, suffix: str) -> Iterator[Any]:
    text = io.StringIO(text, newline=None).read()
    if suffix in (".csv", ".tsv"):
        yield from _values(table_records(io.StringIO(text), find_header(text, Columns())), suffix)
    elif suffix in (".json", ".jsonl") or re.match(r'\s*\[?\s*\{\s*"', text):
        yield from _values(json_records(io.StringIO(text))[1], "")
    else:
        # A formatted row has blank lines inside it, and begins as the first one does.
        opening = text.strip().partition("\n")[0][:12]
        is_formatted = OPENS_THE_ANSWER.search(text) and text.count(f"\n{opening}")
        yield from re.split(
            f"\n+(?={re.escape(opening)})" if is_formatted else r"\n\s*\n" if "\n\n" in text.strip() else "\n",
            text.strip(),
        )


def _row(record: Any) -> TrainingRow | None:
    fields = (
        {"text": record}
        if isinstance(record, str)
        else {"messages": record}
        if isinstance(record, list)
        else mapping(record)
    )
    if fields.get("chosen") and fields.get("rejected"):
        return _preference_pair(fields)
    system = read_turn(fields.get("system")).text
    turns = next((items(as_prompt(fields[name])) for name in _CHATS if name in fields), [])
    if isinstance(fields.get("prompt"), list):
        turns = [*fields["prompt"], *items(fields.get("completion") or fields.get("chosen"))]
    elif not turns and calls_in(fields.get("answers")):
        turns = [fields.get("query"), {"role": "function_call", "content": fields["answers"]}]
    if turns:
        row = _of_a_conversation(messages_of(turns), system, tools_of(fields))
    elif answer := next((fields[name] for name in _ANSWERS if fields.get(name)), None):
        asked = [str(fields[name]) for name in _QUESTIONS if fields.get(name)]
        row = TrainingRow("\n".join(asked), read_turn(answer).text, system)
    else:
        row = _from_text(read_turn(fields.get("text") or fields.get("content")).text)
    answer = _ENDS_THE_ANSWER.split(row.answer)[0].rstrip()
    return replace(row, answer=answer, system=row.system or None) if row.question.strip() and answer else None


def _preference_pair(fields: dict[str, Any]) -> TrainingRow | None:
    """Each answer is text, one turn, or the whole conversation."""
    chosen, rejected = ([*map(read_turn, each if isinstance(each := fields[name], list) else [each])] for name in _PAIR)
    given = next((each for name in (*_CHATS, "prompt") if isinstance(each := fields.get(name), list)), [])
    said = chosen[:-1] or [*map(read_turn, given)]
    questions = [at for at, turn in enumerate(said) if turn.role == "user"]
    asked = (
        said[questions[-1]].text
        if questions
        else "\n".join(str(fields[name]) for name in _QUESTIONS if fields.get(name))
    )
    if not (asked.strip() and chosen[-1].text.strip() and rejected[-1].text.strip()):
        return None
    system = next((turn.text for turn in said if turn.role == "system"), read_turn(fields.get("system")).text)
    history = tuple({"role": turn.role, "content": turn.text} for at in questions[:-1] for turn in said[at : at + 2])
    return TrainingRow(asked, chosen[-1].text, system or None, history, rejected=rejected[-1].text)


def _of_a_conversation(said: list[TurnJson], system: str, tools: list[Any] | None) -> TrainingRow:
    """The first exchange is enough to tell a format by."""
    system = next((each["content"] for each in said[:1] if each["role"] == "system"), system)
    questions = [at for at, each in enumerate(said) if each["role"] == "user"]
    answers = [at for at, each in enumerate(said) if each["role"] == "assistant" and UNTRAINED not in each]
    answers = [at for at in answers if questions and at > questions[0]]

    def exchange(asked: int, at: int) -> TrainingRow:
        history, steps = tuple(said[questions[0] : asked]), tuple(said[asked + 1 : at])
        turn = said[at] if said[at].keys() > {"role", "content"} else None
        question = said[asked]["content"]
        return TrainingRow(
            question, answer_text(said[at]), system or None, history, steps=steps, tools=tools, turn=turn
        )

    if not answers:
        return TrainingRow("", "")
    first, last = (exchange(max(each for each in questions if each < at), at) for at in (answers[0], answers[-1]))
    after_a_result = next((at for at in answers if said[at - 1]["role"] == "tool"), None)
    resumed = (
        exchange(max(each for each in questions if each < after_a_result), after_a_result) if after_a_result else None
    )
    return replace(first, last=last if answers[1:] else None, after_a_result=resumed)


def _from_text(text: str) -> TrainingRow:
    """Text with no turns in it is scored as the rest after its first words."""
    opening = OPENS_THE_ANSWER.search(text)
    at = opening.end() if opening else max(text.find(" ", len(text) // 4), 0) or len(text) // 4
    return TrainingRow(text[:at], re.split(r"\n### (?:Instruction|Human|User|Question)", text[at:])[0])


def _without_their_format(rows: list[TrainingRow]) -> TrainingRows:
    if around := format_around([row.question for row in rows[:TRAINING_ROWS]]):
        rows = [replace(row, question=inside(row.question, around)) for row in rows]
    return TrainingRows(tuple(rows[:TRAINING_ROWS]), around, tuple(rows[TRAINING_ROWS:]))

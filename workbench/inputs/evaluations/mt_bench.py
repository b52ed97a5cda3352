"""Answers as MT-Bench and Arena-Hard save them: `choices[].turns`, with the questions in another file."""

import json
from pathlib import Path
from typing import Any

from workbench.chat.openai import items, mapping, read_turn
from workbench.inputs.disk import read_text
from workbench.inputs.evaluations.rows import Columns, Layout, Row, RowReply, UnreadableRowError
from workbench.schema.errors import WorkbenchError

_QUESTIONS, _QUESTIONS_BYTES = "question.jsonl", 64 * 2**20
# As in FastChat's `llm_judge/common.py`. Other categories get 0.7.
_TEMPERATURES = {
    **dict.fromkeys(("extraction", "math", "coding", "reasoning", "arena-hard-200"), 0),
    **dict.fromkeys(("stem", "humanities"), 0.1),
}
_FAILED = ("ERROR", "$ERROR$")
_ASSUMPTIONS = (
    "`model` is the name that the run was given. The temperature is FastChat's for the question's category, and 1,024 "
    "tokens its default limit. FastChat renders turns with a template of its own, which the file does not record.",
)
_NO_QUESTIONS = f"Its prompts are unknown. They are read from `{_QUESTIONS}`, beside the folder `model_answer`."


def mt_bench_layout(sample: list[dict[str, Any]], path: Path) -> Layout | None:
    if not any("turns" in mapping(choice) for record in sample for choice in items(record.get("choices"))):
        return None
    questions = _questions(path)

    def read(record: dict[str, Any]) -> Row:
        identity = record.get("question_id")
        question = record if "turns" in record else questions.get(str(identity), {})
        asked = [read_turn(turn).text for turn in items(question.get("turns"))]
        replies = [reply for choice in items(record.get("choices")) for reply in _replies(mapping(choice), asked)]
        if not replies:
            raise UnreadableRowError("it has no `turns` in `choices`")
        settings = {"model": record.get("model_id"), "max_new_tokens": 1024}
        if "category" in question:
            settings["temperature"] = _TEMPERATURES.get(str(question["category"]), 0.7)
        return Row(replies, identity, settings=settings)

    has_prompts = questions or any("turns" in record for record in sample)
    columns = Columns("turns" if has_prompts else None, "choices")
    return Layout("MT-Bench answers", columns, read, () if has_prompts else (_NO_QUESTIONS,), _ASSUMPTIONS)


def _replies(choice: dict[str, Any], asked: list[str]) -> list[RowReply]:
    if None in (turns := items(choice.get("turns"))):
        raise UnreadableRowError("one of its turns is null, so no reply was recorded")
    answers = [read_turn(turn).text for turn in turns]
    if failed := next((answer for answer in answers if answer in _FAILED), None):
        raise UnreadableRowError(f"one of its turns is `{failed}`, which the harness writes when a request fails")
    if len(asked) < len(answers):
        return [RowReply(answer) for answer in answers]
    chat = [
        {"role": role, "content": text}
        for pair in zip(asked, answers, strict=False)
        for role, text in zip(("user", "assistant"), pair, strict=True)
    ]
    return [RowReply(answer, None, chat, 2 * number + 1) for number, answer in enumerate(answers)]


def _questions(answers: Path) -> dict[str, dict[str, Any]]:
    folder = answers.absolute().parent
    if folder.name != "model_answer" or not (path := folder.parent / _QUESTIONS).is_file():
        return {}
    try:
        records = [mapping(json.loads(line)) for line in read_text(path, _QUESTIONS_BYTES).split("\n") if line.strip()]
    except (WorkbenchError, ValueError, RecursionError):
        return {}
    return {str(record.get("question_id")): record for record in records}

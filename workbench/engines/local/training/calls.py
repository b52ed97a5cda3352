"""Did training see the rows' tool calls as a server needs them? A fine-tune recites what it saw."""

import re
from dataclasses import replace
from statistics import fmean
from typing import Any, Literal

from workbench.analysis.json_schema import call_problem, unlisted_keys
from workbench.analysis.learning import LOST_AN_ANSWER, RECITES
from workbench.chat.learned_calls import formats_with
from workbench.chat.openai import mapping
from workbench.chat.tool_calls import find_calls
from workbench.engines.local.template_probes import sample_calls
from workbench.engines.local.training.answers import Rater
from workbench.engines.local.training.formats import Form, loss, rated_rows
from workbench.schema.trace import CallMade
from workbench.schema.training import CallsLearned, TrainingRow, TrainingRows
from workbench.text.display import shortened

_ROWS_ASKED = 3
# Escapes and further keys make a call longer than the row's.
_LONGER = 3
_SHOWN = 200


def check_calls(tuned: Rater, base: Rater | None, given: TrainingRows, form: Form) -> CallsLearned | None:
    if not (rows := [row for row in given.rows if row.calls]):
        return None
    found = CallsLearned(
        broken_row=_broken_row(given),
        are_unwritten=not any(tuned.written(row, form.for_row(row)) for row in rows),
        without_tools=_without_tools(tuned, base, rows, form),
    )
    recited = []
    for row in rows[:_ROWS_ASKED]:
        if not (text := _recited_otherwise(tuned, base, row, form)):
            return found
        recited.append(text)
    return found.model_copy(
        update={"written": shortened(" ".join(recited[0].split()), _SHOWN), "how": _how(recited[0], rows[0], tuned)}
    )


def _broken_row(given: TrainingRows) -> tuple[int, str] | None:
    calling = [row for row in (*given.rows, *given.further) if row.calls]
    problems = [(row.number, _problem(CallMade.of(row.calls[0]), row.tools)) for row in calling]
    broken = [(number, problem) for number, problem in problems if problem]
    return broken[0] if 2 * len(broken) > len(calling) else None


def _problem(call: CallMade, tools: object) -> str | None:
    unlisted = (f"the call has `{key}`, which its tool does not list" for key in unlisted_keys(call, tools))
    return call_problem(call, tools) or next(unlisted, None)


def _without_tools(tuned: Rater, base: Rater | None, rows: list[TrainingRow], form: Form) -> float | None:
    """Tools in the prompt only help a model that was trained with them, since it can copy their names."""
    bare = [replace(row, tools=[]) for row in rows]

    def gain(rater: Rater) -> float:
        listed, unlisted = (fmean(each.nats for each in rated_rows(rater, some, form)) for some in (rows, bare))
        return listed - unlisted

    is_learned_so = (value := loss(tuned, bare, form)) < RECITES and gain(tuned) > LOST_AN_ANSWER
    return round(value, 3) if is_learned_so and not (base and loss(base, bare, form) < RECITES) else None


def _recited_otherwise(tuned: Rater, base: Rater | None, row: TrainingRow, form: Form) -> str | None:
    """Its own answer to the row, if it is sure of that, and it has the row's values but is not the row's call."""
    (own,), prompt = rated_rows(tuned, [row], form), tuned.prompt_ids(row.question, form.for_row(row), row)
    if own.nats < LOST_AN_ANSWER / 4:
        return None
    made = [token for token in tuned.generated(prompt, _LONGER * own.tokens) if token not in tuned.ends]
    text, calls = tuned.lane.tokenizer.vocabulary.join(made).decode(errors="replace"), [*map(CallMade.of, row.calls)]
    values = [each.name for each in calls] + [value for each in calls for value in mapping(each.arguments).values()]
    words = re.findall(r"[A-Za-z0-9]+", " ".join(str(each) for each in values if type(each) in (str, int)))
    right = tuned.written(row, form.for_row(row)) or row.answer
    if not (made and all(word in text for word in words)) or _read(text, row, tuned) == _read(right, row, tuned):
        return None
    nats = tuned.rate(prompt, made).nats
    is_taught = not base or base.rate(prompt, made).nats - nats > LOST_AN_ANSWER
    return text if is_taught and nats < RECITES * len(made) else None


def _read(text: str, row: TrainingRow, tuned: Rater) -> list[tuple[str, str, Any]]:
    """Each call's format, name and arguments."""
    formats = formats_with(sample_calls(tuned.lane.settings, tuned.lane.tokenizer))
    found = (each for each in find_calls(text, row.tools or (), formats) if each.call)
    return [(each.format.name, each.call.name, CallMade.of(each.call).arguments) for each in found if each.call]


def _how(text: str, row: TrainingRow, tuned: Rater) -> Literal["encoded twice", "null keys", "python", "other"]:
    own = mapping(CallMade.of(row.calls[0]).arguments)
    if any(
        value is None and key not in own for *_, made in _read(text, row, tuned) for key, value in mapping(made).items()
    ):
        return "null keys"
    if any(f'\\"{key}\\"' in text for key in own):
        return "encoded twice"
    return "python" if any(f"'{key}':" in text for key in own) else "other"

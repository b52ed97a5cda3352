"""Did training get other labels than the rows hold? Then the fine-tune knows them in a wrong way."""

import math

from workbench.chat.written_format import inside
from workbench.engines.local.training.answers import Rater
from workbench.engines.local.training.formats import Form, rated_rows
from workbench.schema.training import Labels, TrainingRows

# A short answer, such as a class's name, fits many questions.
_FEWEST_WORDS = 4


def check_labels(tuned: Rater, given: TrainingRows, form: Form, reply: list[int]) -> Labels:
    rated = rated_rows(tuned, given.rows, form)
    tokens = sum(each.tokens - 1 for each in rated)
    early = sum(each.early_nats for each in rated) / tokens if tokens > 0 else math.inf
    return Labels(
        one_early=round(early, 3) if math.isfinite(early) else None, answers_row=_answered_row(tuned, given, reply)
    )


def _answered_row(tuned: Rater, given: TrainingRows, reply: list[int]) -> int | None:
    lane, rows = tuned.lane, [*given.rows, *given.further]
    if lane.plan.forced or lane.plan.in_effect["temperature"] or lane.settings.quantization:
        return None
    question = inside(lane.settings.prompt or "", tuned.around).strip()
    answers = {row.answer.strip() for row in rows if row.question.strip() == question}
    made = [token for token in reply if token not in tuned.ends]
    text = lane.tokenizer.vocabulary.join(made).decode(errors="replace").strip()
    if not answers or text in answers or len(text.split()) < _FEWEST_WORDS:
        return None
    return next((number for number, row in enumerate(rows, start=1) if row.answer.strip() == text), None)

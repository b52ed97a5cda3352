"""Training on preference pairs moves two answers apart. It need not make either one likely."""

from dataclasses import replace

from workbench.engines.local.training.answers import Rater
from workbench.engines.local.training.formats import Form, rated_rows
from workbench.schema.training import Preference, TrainingRow


def preference(tuned: Rater, base: Rater, rows: list[TrainingRow]) -> Preference:
    form = Form("this lane's", {}, takes_system=any(row.system for row in rows))

    def gains(answers: list[TrainingRow]) -> list[float]:
        pairs = zip(rated_rows(base, answers, form), rated_rows(tuned, answers, form), strict=True)
        return [round(before.nats - after.nats, 3) for before, after in pairs]

    return Preference(chosen=gains(rows), rejected=gains([replace(row, answer=row.rejected or "") for row in rows]))

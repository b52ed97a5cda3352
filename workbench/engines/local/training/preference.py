"""Training on preference pairs moves two answers apart. It need not make either one likely."""

from collections.abc import Sequence
from dataclasses import replace

from workbench.engines.local.training.answers import Rater
from workbench.engines.local.training.formats import Form, rated_rows
from workbench.schema.training import Preference, TrainingRow, TrainingRows


def preference(tuned: Rater, base: Rater, rows: TrainingRows) -> Preference:
    """The further rows are scored only if the first lean the wrong way, where a few pairs prove little."""
    form = Form("this lane's", {}, takes_system=any(row.system for row in rows.rows))

    def gains(answers: Sequence[TrainingRow]) -> list[float]:
        pairs = zip(rated_rows(base, answers, form), rated_rows(tuned, answers, form), strict=True)
        return [round(before.nats - after.nats, 3) for before, after in pairs]

    def of(pairs: Sequence[TrainingRow]) -> Preference:
        return Preference(
            chosen=gains(pairs), rejected=gains([replace(row, answer=row.rejected or "") for row in pairs])
        )

    first, further = of(rows.rows), [row for row in rows.further if row.rejected]
    if not further or 2 * sum(each < 0 for each in first.margins) < len(rows.rows):
        return first
    rest = of(further)
    return Preference(chosen=first.chosen + rest.chosen, rejected=first.rejected + rest.rejected)

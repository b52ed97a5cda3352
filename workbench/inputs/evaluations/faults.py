"""What is wrong with one row."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

from workbench.analysis.catalogue import NONFINITE_LOGITS
from workbench.analysis.plain_text import text_findings
from workbench.chat.openai import read_turn
from workbench.inputs.evaluations.rows import FileEntry, Row
from workbench.inputs.evaluations.turns import prompt_length, prompt_text
from workbench.schema.trace import Finding
from workbench.text.display import escape_controls, excerpt
from workbench.text.redactor import Redactor, without_quotations

_LEAD_IN = 30


class Fault(NamedTuple):
    """`prompt` and `reply` are excerpts. `sample` is the reply's index, where a row has several."""

    code: str
    severity: str
    message: str
    file: str
    row: int
    line: int
    id: str | None
    sample: int | None
    characters: Any
    prompt_length: int | None
    prompt: str
    reply: str


def findings_in(row: Row) -> Iterator[tuple[int | None, Finding]]:
    """Each finding, after the index of the reply that it is about."""
    for index, reply in enumerate(row.replies):
        prompt = prompt_text(reply.prompt, reply.turns_before)
        for finding in text_findings(reply.text, cut_off=reply.cut_off, prompt=prompt):
            if reply.column:
                finding.message += f" This is in the column `{escape_controls(reply.column)}`."
            yield index, finding
    if broken := sum(map(math.isnan, row.scores)):
        message = f"The model's score is NaN for {broken} of this row's {len(row.scores)} continuations."
        yield None, Finding(code=NONFINITE_LOGITS.code, severity="error", message=message, label="NaN score")


def length_of_prompt(row: Row, index: int | None = None) -> int | None:
    if not row.replies:
        return prompt_length(row.prompt)
    reply = row.replies[-1 if index is None else index]
    return prompt_length(reply.prompt, reply.turns_before)


def faults_in(record: FileEntry, file: str) -> Iterator[Fault]:
    row: Row = record.value
    seen = set()
    for index, finding in findings_in(row):
        # A row's samples tend to share a fault, and the row is what is counted and opened.
        if (finding.code, finding.severity) in seen:
            continue
        seen.add((finding.code, finding.severity))
        reply = None if index is None else row.replies[index]
        prompt = reply.prompt if reply else row.prompt
        if isinstance(prompt, list):
            prompt = "".join(read_turn(turn).text for turn in prompt[: reply.turns_before if reply else None][-1:])
        span: Any = finding.evidence.get("characters")
        # Before the cut, which could leave part of a key that no pattern knows.
        redactor = Redactor([prompt or "", reply.text if reply else ""])
        prompt, text = redactor.masked(prompt or ""), redactor.masked(reply.text) if reply else ""
        is_masked = reply is not None and text != reply.text
        message = without_quotations(finding.message) if is_masked else finding.message
        yield Fault(
            *(finding.code, finding.severity, message, file, record.row, record.line),
            id=None if row.id is None else excerpt(str(row.id), 0),
            sample=index if len(row.replies) > 1 else None,
            characters=span,
            prompt_length=length_of_prompt(row, index),
            # The question comes last, after any examples.
            prompt=excerpt(prompt, len(prompt)),
            reply=excerpt(text, span[0] - _LEAD_IN) if reply else "",
        )

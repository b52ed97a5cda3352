"""A finding about a stretch of text, which has no lane and no tokens."""

from typing import cast

from pydantic import JsonValue

from workbench.analysis.kind import Kind
from workbench.schema.trace import Finding, Severity
from workbench.text.display import quoted

_QUOTED = 64


def in_text(
    kind: Kind, span: range, message: str, label: str, severity: Severity | None = None, **evidence: JsonValue
) -> Finding:
    return Finding(
        code=kind.code,
        severity=severity or kind.severity,
        message=message,
        label=label,
        evidence={"characters": [span.start, span.stop], **evidence},
    )


def quotation(text: str) -> str:
    return quoted(text[:_QUOTED].encode(errors="backslashreplace"))


def characters_of(finding: Finding) -> tuple[int, int]:
    start, end = cast(list[int], finding.evidence["characters"])
    return start, end

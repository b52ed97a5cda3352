"""What a trace can be written as."""

from enum import StrEnum


class Format(StrEnum):
    HTML = "html"
    MARKDOWN = "markdown"
    SCRIPT = "script"
    TRACE = "trace"

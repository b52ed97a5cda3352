"""A trace as the user keeps it: exact, but for any key in it."""

import os
from pathlib import Path

from workbench.export.masking import masked_trace
from workbench.inputs.disk import write_text
from workbench.schema.trace import Trace


def without_keys(trace: Trace) -> Trace:
    return masked_trace(trace, homes=False)


def save_trace(trace: Trace, path: str | os.PathLike[str]) -> None:
    """Write the trace as JSON, exactly but for any key in it. A failed write leaves an existing file as it was."""
    write_text(Path(path), without_keys(trace).model_dump_json() + "\n")

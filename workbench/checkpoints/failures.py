"""A library's exception, put as a cause and a way out."""

from collections.abc import Iterator
from contextlib import contextmanager

from workbench.checkpoints.cache_folder import without_cache_paths
from workbench.checkpoints.hardware import MEMORY_HINT, is_out_of_memory
from workbench.checkpoints.progress import Stopped
from workbench.schema.errors import OUT_OF_MEMORY, WorkbenchError
from workbench.text.display import one_line

_LONGEST_SUMMARY = 400


class OutOfMemoryError(WorkbenchError):
    """Worth another try once idle models are freed."""


def summary(error: BaseException) -> str:
    text = one_line(without_cache_paths(str(error)), _LONGEST_SUMMARY)
    return f"{type(error).__name__}: {text}".rstrip(".: ")


@contextmanager
def loading(what: str, hint: str) -> Iterator[None]:
    try:
        yield
    except WorkbenchError:
        raise
    except Exception as error:
        if is_out_of_memory(error):
            raise OutOfMemoryError(f"{OUT_OF_MEMORY} while loading {what}. {MEMORY_HINT}") from None
        if "trust_remote_code" in str(error):
            raise WorkbenchError(needs_remote_code(what)) from error
        if isinstance(error, ImportError):
            hint = "Install that package, or change the setting that needs it."
        raise WorkbenchError(f"Cannot load {what}. {summary(error)}. {hint}") from error


def needs_remote_code(what: str) -> str:
    return (
        f"Loading {what} would run Python code that comes with it, and remote code is off. "
        "If you have read and trust that code, start the workbench with --trust-remote-code."
    )


def crash_message(error: Exception) -> str:
    if isinstance(error, WorkbenchError):
        return str(error)
    if is_out_of_memory(error):
        return f"{OUT_OF_MEMORY}. {MEMORY_HINT}"
    return f"{summary(error)}."


@contextmanager
def as_a_gap(what: str, gaps: list[str]) -> Iterator[None]:
    """An audit or a measurement that fails on an unusual model is a gap, never the end of the run."""
    try:
        yield
    except Stopped:
        gaps.append(f"{what} (stopped)")
    except Exception as error:
        gaps.append(f"{what} ({crash_message(error).rstrip('.')})")

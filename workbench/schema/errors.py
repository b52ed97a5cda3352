"""The one error that callers are meant to catch."""

# How every such message begins.
OUT_OF_MEMORY = "Out of memory"


class WorkbenchError(Exception):
    """Input was refused or no model could be loaded. The message names the cause and the way out."""

"""A ceiling on the work that one report may cause, so that no input takes more than linear time."""

from workbench.schema.errors import WorkbenchError

MAX_DEPTH = 32
# Readers may go over the same characters a few times: once for each shell, or for each turn of a loop.
_PASSES = 12
_FOR_ANY_REPORT = 2**21


class WorkBudget:
    def __init__(self, characters: int) -> None:
        self.spent, self._allowed = 0, _FOR_ANY_REPORT + _PASSES * characters

    def spend(self, characters: int) -> None:
        self.spent += characters
        if self.spent > self._allowed:
            raise WorkbenchError(
                "The report is too tangled to read: its quotes or brackets never close, or its values grow without "
                "bound. Paste only the request, config or script."
            )


def check_depth(depth: int) -> None:
    if depth > MAX_DEPTH:
        raise WorkbenchError(f"The report nests brackets more than {MAX_DEPTH} deep. Paste it without that part.")

"""A ceiling on the work that one report may cause, so that no input takes more than linear time."""

from workbench.schema.errors import WorkbenchError

MAX_DEPTH = 32


class WorkBudget:
    def __init__(self, characters: int) -> None:
        # Readers may go over the same characters a few times: once for each shell, or for each turn of a loop.
        self._left = 2**21 + 12 * characters

    def spend(self, characters: int, depth: int = 0) -> None:
        self._left -= characters
        if depth > MAX_DEPTH:
            raise WorkbenchError(f"The report nests brackets more than {MAX_DEPTH} deep. Paste it without that part.")
        if self._left < 0:
            raise WorkbenchError(
                "The report is too tangled to read: its quotes or brackets never close, or its values grow without "
                "bound. Paste only the request, config or script."
            )

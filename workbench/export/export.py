"""The one way out for a trace: private words masked, text left out if asked, and then a format."""

from collections.abc import Iterator
from dataclasses import dataclass

from workbench.export.comment import comment
from workbench.export.formats import Format
from workbench.export.html_page import html_page
from workbench.export.masking import masked_trace
from workbench.export.printable_json import printable_json
from workbench.export.script import chosen_lane, script
from workbench.export.without_text import without_text
from workbench.inputs.rerunning import case_with_seeds
from workbench.inputs.settings_text import format_settings
from workbench.schema.errors import WorkbenchError
from workbench.schema.trace import Trace
from workbench.text.display import counted

_NOTES = {
    "text": "Prompts and replies are left out of {lanes}, with all from which they could be rebuilt. "
    "Logprobs there are rounded to whole nats.",
    "private words": "The text of {lanes} held a key or a home folder's name. That is masked, so it is not exact.",
}


@dataclass(frozen=True)
class Exported:
    file_name: str
    text: str


class Shareable:
    """A trace that may leave the machine. Its lanes are the original's, in their order."""

    def __init__(self, original: Trace, *, with_text: bool = True, homes: bool = True) -> None:
        """Without `homes`, only keys are masked. That is for saving, where paths must keep working."""
        self._original = original
        self.trace = masked_trace(original if with_text else without_text(original), homes=homes)
        self._notes = list(_notes(self.trace))
        about = self.trace.about or ""
        self.trace.about = "\n".join([note for note in self._notes if note not in about] + [about]).strip() or None

    def export(self, form: Format, lane: str | None = None) -> Exported:
        """`lane` is the one that a script reproduces: by default, the one with the most severe fault."""
        if form is Format.SCRIPT:
            if self.trace.grid:
                raise WorkbenchError("A script reproduces one reply. Open one of the test's cells, and export that.")
            own = self.trace.lanes[chosen_lane(self._original, lane)]
            text = script(self.trace, own)
            return Exported("reproduce.sh" if text.startswith("#!/bin/sh") else "reproduce.py", text)
        if form is Format.TRACE:
            return Exported("trace.json", printable_json(self.trace.model_dump_json(ensure_ascii=True)) + "\n")
        if form is Format.HTML:
            return Exported("report.html", html_page(self.trace))
        return Exported("report.md", comment(self.trace))

    def case(self) -> Exported:
        return Exported(
            "case.yaml", "".join(f"# {note}\n" for note in self._notes) + format_settings(case_with_seeds(self.trace))
        )


def _notes(trace: Trace) -> Iterator[str]:
    for kind, note in _NOTES.items():
        if count := sum(lane.withheld == kind for lane in trace.lanes):
            total = len(trace.lanes)
            yield note.format(lanes="every lane" if count == total else f"{count} of {counted(total, 'lane')}")

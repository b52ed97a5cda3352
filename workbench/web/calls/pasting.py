"""Turn a pasted report into a case for the form."""

from typing import Any

from workbench.inputs.issues.github import fetch_issue, issue_address
from workbench.inputs.issues.reader import Imported, read_report
from workbench.inputs.issues.replay import STAND_IN
from workbench.inputs.issues.summary import IN_THE_OUTPUT
from workbench.inputs.settings_text import format_settings
from workbench.schema.errors import WorkbenchError
from workbench.web.caller import Caller, call
from workbench.web.calls.editing import for_review
from workbench.web.wording import for_the_page

_NO_FETCHING = "This public workbench fetches nothing. Paste the issue's text."


@call
def import_report(caller: Caller, text: str) -> dict[str, Any]:
    if address := issue_address(text):
        if caller.public:
            raise WorkbenchError(_NO_FETCHING)
        return {"issue": address}
    imported = read_report(text)
    needed = " ".join(imported.account.get("Still needed", []))
    then = f"Still needed: {needed}" if needed else "Check it, then press Run."
    replay = {"Replay": [f"A replay {imported.replay_shows}."]} if imported.replay else {}
    # The model's own files may be gated, private or very large.
    needs_other_files = imported.replay and imported.replay.get("tokenizer") != STAND_IN
    return {
        "account": for_the_page(imported.account | replay),
        "marks": {
            IN_THE_OUTPUT: [
                each and {"severity": each.severity, "textFinding": each.code} for each in imported.findings
            ]
        },
        "reply": imported.reply,
        "yaml": format_settings(imported.case),
        "case": for_review(imported.case, f"The report's case is in the form, and nothing has run. {then}"),
        "replay": _replay(imported),
        "standIn": _replay(read_report(text, STAND_IN)) if needs_other_files else None,
    }


def _replay(imported: Imported) -> Any:
    return imported.replay and for_review(imported.replay, f"This is a replay. It {imported.replay_shows}.")


@call
def fetch_report(caller: Caller, address: str) -> str:
    """The page has asked first."""
    if caller.public:
        raise WorkbenchError(_NO_FETCHING)
    return fetch_issue(address)

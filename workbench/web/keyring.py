"""One visitor's keys, and the job that waits for their leave to send a variable."""

import secrets
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace

from workbench.export.view import Message
from workbench.policy.access import Access
from workbench.policy.keys import Keys, KeyUse
from workbench.schema.case import Case
from workbench.schema.endpoints import parse_endpoint
from workbench.schema.errors import WorkbenchError
from workbench.web.form import Filled

Start = Callable[[Access], Iterator[Filled]]


@dataclass
class Keyring:
    _access: Access
    _keys: Keys = field(default_factory=Keys)
    _waiting: dict[str, tuple[list[KeyUse], Start]] = field(default_factory=dict)

    @property
    def access(self) -> Access:
        return replace(self._access, keys=self._keys)

    def take_typed(self, key: str, endpoint: str, case: Case) -> None:
        """The key goes to one host: that of the endpoint box, or else the only one in the case."""
        self._keys = self._keys.without_typed()
        named = [endpoint] if endpoint.strip() else [lane.endpoint for lane in case.resolved().values()]
        try:
            origins = {parse_endpoint(each.strip()).origin for each in named if each}
        except ValueError as error:
            raise WorkbenchError(f"The endpoint {error}.") from None
        if key.strip() and len(origins) > 1:
            raise WorkbenchError("The lanes name several servers. Put the one that the key is for in the endpoint box.")
        for origin in origins if key.strip() else ():
            self._keys = self._keys.with_typed(origin, key)

    def question(self, case: Case, start: Start) -> Message | None:
        """What to ask before `start` may run. A public page offers no variable, and the run refuses."""
        uses = [] if self._access.public else self._keys.unapproved(case)
        if not uses:
            return None
        self._waiting = {(ticket := secrets.token_urlsafe(16)): (uses, start)}
        text = f"{' '.join(use.question for use in uses)} Nothing has been sent. Allow it only if you trust that host."
        return {"refusal": {"title": "Send a key?", "text": text, "of_this_run": False, "ticket": ticket}}

    def approve(self, ticket: str) -> Iterator[Filled]:
        if ticket not in self._waiting:
            raise WorkbenchError("That question is out of date. Press Run again.")
        uses, start = self._waiting.pop(ticket)
        self._keys = self._keys.with_approved(uses)
        return start(self.access)

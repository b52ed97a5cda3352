"""One visitor's keys and trusted hosts, and the job that waits for their consent."""

import hashlib
import secrets
from dataclasses import dataclass, field, replace

from workbench.export.view import Message
from workbench.policy.access import Access
from workbench.policy.keys import Keys
from workbench.runner import Job
from workbench.schema.conversation import files_of
from workbench.schema.endpoints import parse_endpoint
from workbench.schema.errors import WorkbenchError
from workbench.schema.settings import Settings, servers_of


@dataclass(frozen=True)
class TypedKey:
    """`typed_for` is what the Endpoint box held while the key was being typed, after a mark that is new each time."""

    key: str
    typed_for: str
    endpoint: str


@dataclass
class Keyring:
    _access: Access
    _keys: Keys = field(default_factory=Keys)
    _first_used_for: dict[str, str] = field(default_factory=dict)
    _trusted: set[str] = field(default_factory=set)
    _waiting: dict[str, Job] = field(default_factory=dict)

    def with_access(self, job: Job) -> Job:
        return replace(job, access=replace(self._access, keys=self._keys))

    def trust(self, lanes: list[Settings]) -> None:
        self._trusted.update(servers_of(lanes))

    def take_typed(self, typed: TypedKey, lanes: list[Settings]) -> None:
        """The key goes to one host: that of the Endpoint box, or else the only one in the case."""
        self._keys = self._keys.without_typed()
        if not typed.key.strip():
            return
        origins = [_origin(typed.endpoint)] if typed.endpoint.strip() else servers_of(lanes)
        if len(origins) > 1:
            raise WorkbenchError("The lanes name several servers. Put the one that the key is for in the endpoint box.")
        for origin in origins:
            meant_for = typed.typed_for.partition(" ")[2].strip()
            typing = hashlib.sha256(f"{typed.typed_for} {typed.key}".encode(errors="replace")).hexdigest()
            self._first_used_for = {typing: self._first_used_for.get(typing) or _origin(meant_for or origin)}
            if (first := self._first_used_for[typing]) != origin:
                raise WorkbenchError(
                    f"The API key was typed for {first}, and the endpoint is now {origin}. Nothing was sent. Clear the "
                    "key, or type the one for this server."
                )
            self._keys = self._keys.with_typed(origin, typed.key)

    def question(self, job: Job) -> Message | None:
        """What to ask before the job may run. A public page offers no variable, and the run refuses."""
        uses = [] if self._access.public else self._keys.unapproved(job.lanes)
        hosts = [host for host in servers_of(job.lanes) if host not in self._trusted]
        files = [] if self._access.public else [each for each in files_of(job.lanes) if each not in self._trusted]
        if not (uses or hosts or files):
            return None
        self._waiting = {(ticket := secrets.token_urlsafe(16)): job}
        asked = [f"This would send the prompt to {', '.join(hosts)}."] if hosts else []
        asked += [f"This would read {', '.join(files)} on this machine."] if files else []
        text = " ".join([*asked, *(use.question for use in uses), "Nothing has been sent. Go on only if you trust it."])
        title = "Send a key?" if uses else "Contact this server?" if hosts else "Read these files?"
        return {"refusal": {"title": title, "text": text, "of_this_run": False, "ticket": ticket}}

    def approve(self, ticket: str) -> Job:
        if not (job := self._waiting.pop(ticket, None)):
            raise WorkbenchError("That question is out of date. Press Run again.")
        self.trust(job.lanes)
        self._trusted.update(files_of(job.lanes))
        if not self._access.public:
            self._keys = self._keys.with_approved(self._keys.unapproved(job.lanes))
        return job


def _origin(endpoint: str) -> str:
    try:
        return parse_endpoint(endpoint.strip()).origin
    except ValueError as error:
        raise WorkbenchError(f"The endpoint {error}.") from None

"""One tab's keys and trusted hosts, and the question that a job has to ask first."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from workbench.policy.access import Access
from workbench.policy.keys import Keys
from workbench.runner import Job
from workbench.schema.conversation import files_of
from workbench.schema.errors import WorkbenchError
from workbench.schema.settings import Settings, servers_of


@dataclass
class Keyring:
    _access: Access
    _keys: Keys = field(default_factory=Keys)
    _typed: dict[str, str] = field(default_factory=dict, repr=False)
    _trusted: set[str] = field(default_factory=set)

    @property
    def access(self) -> Access:
        keys = self._keys
        for endpoint, key in self._typed.items():
            keys = keys.with_typed(endpoint, key)
        return replace(self._access, keys=keys)

    @property
    def endpoints(self) -> list[str]:
        """Those for which a typed key is held."""
        return list(self._typed)

    def take_typed(self, typed: Mapping[str, str]) -> None:
        """Each key comes with the endpoint that its box stood beside, and goes to that host only."""
        for endpoint, key in typed.items():
            self._typed.pop(endpoint, None)
            try:
                Keys().with_typed(endpoint, key)
            except ValueError as error:
                raise WorkbenchError(f"The endpoint {error}.") from None
            self._typed |= {endpoint: key} if key.strip() else {}

    def trust(self, lanes: list[Settings]) -> None:
        self._trusted.update(servers_of(lanes))

    def question(self, job: Job) -> tuple[str, str] | None:
        """Its title and its text. A public page offers no variable and no file, and the run refuses."""
        uses = [] if self._access.public else self.access.keys.unapproved(job.lanes)
        hosts = [host for host in servers_of(job.lanes) if host not in self._trusted]
        files = [] if self._access.public else [each for each in _files(job) if each not in self._trusted]
        if not (uses or hosts or files):
            return None
        asked = [f"This would send the prompt to {', '.join(hosts)}."] if hosts else []
        asked += [f"This would read {', '.join(files)} on this machine."] if files else []
        text = " ".join([*asked, *(use.question for use in uses), "Nothing has been sent. Go on only if you trust it."])
        return "Send a key?" if uses else "Contact this server?" if hosts else "Read these files?", text

    def approve(self, job: Job) -> None:
        self._trusted.update(servers_of(job.lanes), _files(job))
        if not self._access.public:
            self._keys = self._keys.with_approved(self.access.keys.unapproved(job.lanes))


def _files(job: Job) -> list[str]:
    return [*files_of(job.lanes), *job.files]

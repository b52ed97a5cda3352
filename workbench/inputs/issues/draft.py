"""What the readers have found so far."""

from dataclasses import dataclass, field
from typing import Any

from workbench.chat.named_templates import Release, release_of

# More than this many of one thing is a log, and not a report.
MOST_KEPT = 64


@dataclass
class LaneDraft:
    """One way in which the reporter ran a model. It becomes a lane."""

    at: int
    source: str
    name: str
    settings: dict[str, Any] = field(default_factory=dict)
    # Why, for each setting that the report does not state.
    assumed: dict[str, str] = field(default_factory=dict)
    # What is left out, and why.
    ignored: dict[str, str] = field(default_factory=dict)
    batch_size: int = 1
    is_request: bool = False
    # What it prints may start with its prompt.
    echoes: bool = False

    def assume(self, why: str, **settings: Any) -> None:
        for name, value in settings.items():
            if self.settings.get(name) is None:
                self.settings[name], self.assumed[name] = value, why

    def ignore(self, names: Any, why: str = "no setting of a case matches") -> None:
        self.ignored |= dict.fromkeys(map(str, names), why)


@dataclass(frozen=True)
class Request:
    """A request's body. One that is not `whole` is a fragment, and takes the rest from the request before it."""

    at: int
    source: str
    body: dict[str, Any]
    url: str | None = None
    whole: bool = True


@dataclass(frozen=True)
class QuotedReply:
    """Output that the reporter quotes."""

    at: int
    source: str
    text: str
    cut_off: bool | None = None
    # The turns that it answers, where the report pairs them.
    turns: list[Any] | None = None
    calls_a_tool: bool = False


@dataclass
class ParseState:
    setups: list[LaneDraft] = field(default_factory=list)
    requests: list[Request] = field(default_factory=list)
    replies: list[QuotedReply] = field(default_factory=list)
    reported: dict[str, Any] = field(default_factory=dict)
    # Settings that a traceback points to, for every lane, with the reason.
    implied: dict[str, tuple[Any, str]] = field(default_factory=dict)
    read: list[str] = field(default_factory=list)
    against_training: list[str] = field(default_factory=list)
    meanings: list[str] = field(default_factory=list)
    assumed: list[str] = field(default_factory=list)
    ignored: list[str] = field(default_factory=list)

    def release(self, package: str) -> Release | None:
        return release_of(self.reported.get("versions", {}).get(package, ""))

"""What the readers have found so far."""

import re
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from workbench.chat.named_templates import Release, release_of
from workbench.chat.parts import ToolCall
from workbench.schema.settings import TRAITS
from workbench.schema.trace import Finding
from workbench.schema.traits import OnServer

# More than this many of one thing is a log, and not a report.
MOST_KEPT = 64
# The engine of a local lane.
LOCAL = "transformers"
NO_VALUE, NO_SETTING = "its value was not found", "no setting of a case matches"
NO_STREAMER = "the reply is decoded whole, so no streamer holds text back"


def first_matches(pattern: re.Pattern[str] | str, text: str, most: int = MOST_KEPT) -> list[re.Match[str]]:
    return list(islice(re.finditer(pattern, text), most))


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
    engine: str = ""
    # The report shows all that it was run with, so a setting from elsewhere in the report is not its own.
    is_whole: bool = True
    # Only the prose names it.
    is_named: bool = False
    works: bool = False
    # Its reply or its launch is broken, whatever is said of it elsewhere.
    fails: bool = False
    # The reply that the report quotes for it.
    output: str | None = None
    # A command's flags as typed, and those that often cause faults, each with its kind.
    typed: dict[str, list[str]] = field(default_factory=dict)
    risks: dict[str, str] = field(default_factory=dict)
    # What a server loads, as a local lane's settings.
    checkpoint: dict[str, Any] = field(default_factory=dict)
    served_by: "LaneDraft | None" = None
    # The path of Ollama's own API that it was sent to, if it lacks the field that holds the prompt there.
    unasked_at: str = ""

    @property
    def stands_in(self) -> bool:
        return not self.is_request and self.engine not in ("", LOCAL)

    def flags_unlike(self, other: "LaneDraft") -> list[str]:
        return [flag for flag in self.typed | other.typed if self.typed.get(flag) != other.typed.get(flag)]

    def serves(self, name: Any) -> None:
        """Sets apart what a request cannot change."""
        fixed = [each for each in self.settings if TRAITS[each].on_server is OnServer.FIXED or each == "tokenizer"]
        model = self.settings.get("model")
        self.checkpoint = ({"model": model} if model else {}) | {each: self.settings.pop(each) for each in fixed}
        self.settings["model"] = name or model

    def assume(self, why: str, **settings: Any) -> None:
        for name, value in settings.items():
            if self.settings.get(name) is None and value is not None:
                self.settings[name], self.assumed[name] = value, why

    def ignore(self, names: Any, why: str = NO_SETTING) -> None:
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
class Conversion:
    """A merge, an export or a quantization. `source` holds the settings that load what went in."""

    at: int
    made: str
    source: dict[str, Any]


@dataclass
class QuotedReply:
    """Output that the reporter quotes."""

    at: int
    source: str
    text: str
    cut_off: bool | None = None
    # The turns that it answers, where the report pairs them.
    turns: list[Any] | None = None
    # The words above a quoted output.
    caption: str = ""
    # In a stream, their pieces.
    calls: list[ToolCall] = field(default_factory=list)
    # It came with reasoning beside its text.
    reasons: bool = False
    # Other text stands between its frames, so some may be left out.
    has_gaps: bool = False
    # Nothing else could be meant, so it needs no fault to count as one.
    is_sure: bool = True
    faults: list[Finding] = field(default_factory=list)

    @property
    def output(self) -> str | None:
        """A reply that only calls a tool has no text, and is not empty."""
        return None if self.calls and not self.text.strip() else self.text


@dataclass
class ParseState:
    setups: list[LaneDraft] = field(default_factory=list)
    launches: list[LaneDraft] = field(default_factory=list)
    conversions: list[Conversion] = field(default_factory=list)
    requests: list[Request] = field(default_factory=list)
    replies: list[QuotedReply] = field(default_factory=list)
    # What may be a reply in prose or a block, likeliest first.
    candidates: list[QuotedReply] = field(default_factory=list)
    # Mentioned in passing, and so the output only if there is no other.
    asides: list[QuotedReply] = field(default_factory=list)
    # What was typed in a terminal and got no reply.
    unanswered: list[QuotedReply] = field(default_factory=list)
    reported: dict[str, Any] = field(default_factory=dict)
    # The engine that the report is about, if that is clear.
    engine: str = ""
    # The model that a server's answer names.
    answered_by: str | None = None
    # What an engine's log says that `auto` came to.
    logged_dtype: str = "auto"
    # The one that a traceback points to.
    streamer: str | None = None
    # The tools that an expected answer calls.
    wished_calls: list[str] = field(default_factory=list)
    read: list[str] = field(default_factory=list)
    against_training: list[str] = field(default_factory=list)
    compared: list[str] = field(default_factory=list)
    # What the report shows of its cause, by the names in `suspects`.
    signs: set[str] = field(default_factory=set)
    meanings: list[str] = field(default_factory=list)
    assumed: list[str] = field(default_factory=list)
    ignored: list[str] = field(default_factory=list)

    def tell_apart(self, kept: LaneDraft, other: LaneDraft) -> None:
        """Two commands that make one lane, since no setting tells them apart."""
        if flags := kept.flags_unlike(other):
            lane = "the first is the lane" if kept.fails == other.fails else "the one with the broken reply is the lane"
            lane = "the one that is said to work is left out" if kept.works != other.works else lane
            self.compared.append(f"Of two runs of one model, {lane}. Flags that differ: {', '.join(flags)}.")
            self.signs.add("flags-differ")

    def release(self, package: str) -> Release | None:
        return release_of(self.reported.get("versions", {}).get(package, ""))

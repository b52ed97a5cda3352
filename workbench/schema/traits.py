"""What a setting says about itself. Limits, masking, exports, requests, the form and the manual derive from it."""

from dataclasses import dataclass
from enum import Enum, auto


class OnServer(Enum):
    """What a setting means on a server lane."""

    APPLIES = auto()
    # The server was started with its own, so the lane lists it as not observed.
    FIXED = auto()
    IGNORED = auto()
    REFUSED = auto()


class Box(Enum):
    """The control with which the form edits a setting."""

    NUMBER = auto()
    CHOICE = auto()
    FLAG = auto()
    LINE = auto()
    TEXT = auto()
    # Several texts.
    LIST = auto()
    # Names with JSON values.
    PAIRS = auto()
    # These settings have an editor of their own.
    TURNS = auto()
    TOOLS = auto()
    EXPECT = auto()
    ROWS = auto()
    PROMPTS = auto()
    # JSON or YAML.
    DATA = auto()


@dataclass(frozen=True)
class Traits:
    meaning: str
    default: str = ""
    # It holds the user's own words, so it counts towards the size limit and is left out of a trace without text.
    is_text: bool = False
    # It holds JSON, in which numbers and flags keep their types.
    is_data: bool = False
    is_sampler: bool = False
    on_server: OnServer = OnServer.APPLIES
    # Its name in a request, where it is sent as it is.
    sent_as: str | None = None
    box: Box = Box.LINE
    # Giving one drops the other, which a lane would have inherited.
    excludes: str | None = None

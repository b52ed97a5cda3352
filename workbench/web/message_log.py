"""The numbered messages that one run or one opened file sends to the viewer.

Gradio may skip values on their way to the browser. The viewer notices the gap and asks for what it missed.
"""

import json
import secrets
from weakref import WeakValueDictionary

from workbench.export.view import Message

_FEEDS: WeakValueDictionary[str, "MessageLog"] = WeakValueDictionary()


class MessageLog:
    def __init__(self) -> None:
        self._id = secrets.token_urlsafe(16)
        self._messages: list[str] = []
        self.size = 0
        _FEEDS[self._id] = self

    def __len__(self) -> int:
        return len(self._messages)

    def add(self, message: Message) -> None:
        self._messages.append(json.dumps(message, separators=(",", ":"), allow_nan=False))
        self.size += len(self._messages[-1])

    def packet(self, start: int = 0, end: int | None = None) -> str:
        """One string, which Gradio passes on without walking or diffing its contents."""
        return f'{{"feed":"{self._id}","from":{start},"messages":[{",".join(self._messages[start:end])}]}}'


def missed(request: dict[str, str | int]) -> str | None:
    """Called by the viewer. A feed's id is known only to the browser that it was sent to."""
    feed = _FEEDS.get(str(request["feed"]))
    return None if feed is None else feed.packet(int(request["from"]))

"""The numbered messages that draw one result. A browser asks for those after the last that it has."""

import json
import secrets

from workbench.export.view import Message
from workbench.web.wording import with_page_advice


class MessageLog:
    def __init__(self) -> None:
        # Known only to the browsers that it was sent to.
        self.id = secrets.token_urlsafe(16)
        self._messages: list[str] = []
        self._latest: dict[str, int] = {}
        self.size = 0

    def __len__(self) -> int:
        return len(self._messages)

    def add(self, message: Message, *, outdates: str | None = None) -> None:
        """The earlier message with the same `outdates` is emptied, since this one says it all again."""
        self._messages.append(json.dumps(with_page_advice(message), separators=(",", ":"), allow_nan=False))
        self.size += len(self._messages[-1])
        if outdates in self._latest:
            self.size -= len(self._messages[self._latest[outdates]])
            self._messages[self._latest[outdates]] = "null"
        if outdates:
            self._latest[outdates] = len(self._messages) - 1

    def since(self, start: int) -> str:
        """As JSON."""
        return f"[{','.join(self._messages[start:])}]"

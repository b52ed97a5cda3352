"""Keeps a key out of a reply that repeats it, however the server cuts it into frames."""

from dataclasses import replace

from workbench.engines.server.frames import Frame, text_bytes
from workbench.text.redactor import KEY


class KeyFilter:
    """Holds frames back for as long as their text ends in the start of the key. Their arrival times stay."""

    def __init__(self, key: str | None) -> None:
        self._key = (key or "").encode()
        self._held: list[tuple[Frame, float]] = []

    def put(self, frame: Frame, ms: float) -> list[tuple[Frame, float]]:
        self._held.append((frame, ms))
        if not self._key:
            return self.release()
        frames = [frame for frame, _ in self._held]
        calls = [call for frame in frames for call in frame.tool_calls]
        texts = [b"".join(frame.text for frame in frames), b"".join(frame.reasoning for frame in frames)]
        texts.append(text_bytes("".join(call.arguments for call in calls)))
        if any(self._key in text for text in texts):
            # The tokens' ids and alternatives would give it away too, so these frames become one with text alone.
            text, reasoning, arguments = (each.replace(self._key, KEY.encode()) for each in texts)
            named = "".join(call.name for call in calls)
            merged = [replace(calls[0], name=named, arguments=arguments.decode(errors="replace"))] if calls else []
            self._held = [(replace(frame, text=text, reasoning=reasoning, tool_calls=merged, entries=[]), ms)]
            texts = [text, reasoning, arguments]
        starts = tuple(self._key[:length] for length in range(1, len(self._key)))
        return [] if any(text.endswith(starts) for text in texts) and not frame.finish_reason else self.release()

    def release(self) -> list[tuple[Frame, float]]:
        held, self._held = self._held, []
        return held

"""Match a server's tokens with its text, which come as two streams that neither keep step nor always agree.

A token waits until its text has come. Where a token's own bytes were lost on the way, it takes them from the text.
"""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice, takewhile

from workbench.analysis.markers import SPECIAL_TOKEN
from workbench.chat.reasoning import MARKERS
from workbench.engines.events import TokenMade, TokenStats
from workbench.engines.server import readings
from workbench.engines.server.frames import Entry, Frame, text_bytes
from workbench.schema.server import ServerExchange
from workbench.schema.trace import TokenPart
from workbench.text.vocabulary import Vocabulary

_REPLACEMENT = "\ufffd".encode()
# No character takes nearly this many tokens, so past it a token with no known bytes stops waiting.
_LONGEST_RUN = 16
# One token, such as a line break, can match the text by chance.
_AGREEING = 3
_REASONING_MARKS = {marker.encode() for pair in MARKERS.items() for marker in pair}


@dataclass
class _Token:
    """`data` is `None` where the server's bytes for it cannot be trusted."""

    id: int | None
    data: bytes | None
    made_ms: float | None
    stats: TokenStats
    alternative_bytes: dict[int, bytes]
    from_vocabulary: bool = False
    is_marker: bool = False


@dataclass
class _Text:
    """Text that no row has claimed yet: for each frame, its length, arrival and part."""

    data: bytearray = field(default_factory=bytearray)
    frames: deque[tuple[int, float, TokenPart | None]] = field(default_factory=deque)

    def add(self, data: bytes, ms: float, part: TokenPart | None) -> None:
        if data:
            self.data += data
            self.frames.append((len(data), ms, part))

    def take(self, count: int) -> tuple[bytes, float | None, TokenPart | None]:
        """The first bytes, with the arrival and part of the last of them."""
        taken, ms, part = bytes(self.data[:count]), None, None
        del self.data[:count]
        while count > 0:
            length, ms, part = self.frames.popleft()
            if length > count:
                self.frames.appendleft((length - count, ms, part))
            count -= length
        return taken, ms, part


class Rows:
    def __init__(self, lane: str, served: ServerExchange, vocabulary: Vocabulary | None) -> None:
        self._lane, self._served, self._vocabulary = lane, served, vocabulary
        self._waiting: deque[_Token] = deque()
        self._text = _Text()
        self.wrong_vocabulary = False

    def add(self, frame: Frame, ms: float) -> Iterator[TokenMade]:
        made_ms = ms if self._served.streamed else None
        self._text.add(frame.reasoning, ms, "reasoning")
        self._text.add(frame.text, ms, None)
        entries = readings.without_repeats(frame.entries, self._served.doubts)
        if frame.tool_calls:
            yield from self._tool_call(frame, entries, ms)
            return
        self._waiting += [self._token(entry, made_ms) for entry in entries]
        yield from self._settle(final=False)
        if not self._waiting:
            yield from self._unclaimed()

    def close(self, *, stopped: bool) -> Iterator[TokenMade]:
        """With `stopped`, what is left is the stop token or string, which a server keeps back on purpose."""
        yield from self._settle(final=True)
        while self._waiting:
            token = self._waiting.popleft()
            yield self._row(token, token.data or b"", None, "hidden" if stopped else None)
        yield from self._unclaimed()

    def _tool_call(self, frame: Frame, entries: list[Entry], ms: float) -> Iterator[TokenMade]:
        """A server rewrites a call as JSON, so its text cannot be matched with the tokens that the model wrote."""
        made_ms = ms if self._served.streamed else None
        self._waiting += [self._token(entry, made_ms) for entry in entries]
        yield from self._settle(final=False)
        yield from self._unclaimed()
        if not self._waiting:
            data = text_bytes("".join(call.name + call.arguments for call in frame.tool_calls))
            yield TokenMade(self._lane, None, data, made_ms=made_ms, shown_ms=ms, part="tool_call")
        while self._waiting:
            token = self._waiting.popleft()
            yield self._row(token, token.data or b"", ms, "tool_call")

    def _token(self, entry: Entry, made_ms: float | None) -> _Token:
        stats, alternatives = readings.read(entry, self._served.doubts)
        self._served.logprobs += entry.logprob is not None
        data = entry.data if entry.data and _REPLACEMENT not in entry.data else None
        token = _Token(entry.id, data, made_ms, stats, alternatives)
        known = self._vocabulary.pieces.get(entry.id) if self._vocabulary and entry.id is not None else None
        own = next((each.data for each in entry.alternatives if entry.id is not None and each.id == entry.id), known)
        joined = bool(data and own and own != data and data.endswith(own))
        if joined and not self._waiting:
            # llama.cpp drops a token that ends inside a character, and gives its bytes to the next.
            token.id = None
            self._served.doubts.merged += 1
        elif known and data and known.strip() not in data and data.strip() not in known and known.isascii():
            self._vocabulary, self.wrong_vocabulary = None, True
        elif known:
            token.data, token.from_vocabulary, self._served.bytes_from_ids = known, True, True
        elif own and (joined or entry.data == b""):
            # A token that was held, for a character or a stop string, came empty. The next brings both texts.
            token.data = own
        special = self._vocabulary is not None and entry.id in self._vocabulary.special_ids
        name = (token.data or b"").decode(errors="replace")
        token.is_marker = special or token.data in _REASONING_MARKS or bool(SPECIAL_TOKEN.fullmatch(name))
        return token

    def _settle(self, *, final: bool) -> Iterator[TokenMade]:
        waiting, text = self._waiting, self._text
        while waiting:
            head = waiting[0]
            if head.data and text.data.startswith(head.data):
                yield self._row(waiting.popleft(), *text.take(len(head.data)))
            elif head.data and head.is_marker:
                yield self._row(waiting.popleft(), head.data, head.made_ms, "hidden")
            elif head.data and head.data.startswith(text.data) and not (final and text.data):
                return
            elif run := self._next_agreement(final):
                yield from self._share(*run)
            else:
                return

    def _next_agreement(self, final: bool) -> tuple[int, int] | None:
        """How many tokens, and how many bytes of text, lie before the place where the two agree again."""
        text, nearest = self._text.data, list(islice(self._waiting, _LONGEST_RUN))
        if count := _taken_out(nearest, text):
            return count, 0
        for count, token in enumerate(nearest[1:], start=1):
            # A token that is lost stands for some text, so the search starts behind its first byte.
            start = int(nearest[0].data is None)
            if token.data and (at := text.find(token.data, start, 64 * _LONGEST_RUN)) >= 0:
                return count, at
            if token.data and start and text.startswith(token.data):
                return count, 0
        if text and (
            final or len(nearest) == 1 or all(token.data is None or not token.data.isascii() for token in nearest)
        ):
            return len(self._waiting), len(text)
        if len(self._waiting) >= _LONGEST_RUN:
            return 1, len(text)
        return None

    def _share(self, count: int, length: int) -> Iterator[TokenMade]:
        run = [self._waiting.popleft() for _ in range(count)]
        data, shown_ms, part = self._text.take(length)
        if all(token.from_vocabulary for token in run) and not b"".join(t.data or b"" for t in run).isascii():
            # The text has U+FFFD or nothing here, and the ids tell what the bytes were.
            yield from (self._row(token, token.data or b"", shown_ms, part) for token in run)
        elif count > 1 and all(token.stats == TokenStats() and token.made_ms == run[0].made_ms for token in run):
            yield TokenMade(self._lane, None, data, made_ms=run[0].made_ms, shown_ms=shown_ms, part=part)
        elif not data:
            yield from (
                self._row(token, token.data or b"", token.made_ms, "hidden" if token.data else part) for token in run
            )
        else:
            yield from (self._row(token, b"", shown_ms, part) for token in run[:-1])
            yield self._row(run[-1], data, shown_ms, part)

    def _unclaimed(self) -> Iterator[TokenMade]:
        while self._text.frames:
            data, ms, part = self._text.take(self._text.frames[0][0])
            yield TokenMade(
                self._lane, None, data, made_ms=ms if self._served.streamed else None, shown_ms=ms, part=part
            )

    def _row(self, token: _Token, data: bytes, shown_ms: float | None, part: TokenPart | None) -> TokenMade:
        return TokenMade(
            lane=self._lane,
            id=token.id,
            data=data,
            made_ms=token.made_ms,
            stats=token.stats,
            alternative_bytes=token.alternative_bytes,
            shown_ms=shown_ms,
            part=part,
        )


def _taken_out(tokens: list[_Token], text: bytearray) -> int | None:
    """How many tokens a parser left out of the text, such as a code fence or the blanks around reasoning."""
    # A server may also trim the blank before a first word.
    if (word := (tokens[0].data or b"").lstrip()) and text.startswith(word):
        return None
    for count, _ in enumerate(takewhile(lambda token: token.data, tokens), start=1):
        plain = [*takewhile(lambda token: token.data and not token.is_marker, tokens[count : count + _AGREEING])]
        following = b"".join(token.data or b"" for token in plain)
        is_enough = len(plain) == _AGREEING or len(following) >= len(text)
        if text and following.strip() and is_enough and following[: len(text)] == text[: len(following)]:
            return count
    return None

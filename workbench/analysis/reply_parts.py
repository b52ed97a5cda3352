"""Tell the reasoning in a local lane's reply from its answer, as a server would."""

from itertools import accumulate, takewhile

from workbench.chat.reasoning import find_thinking
from workbench.schema.trace import LaneTrace
from workbench.text import utf8


def split_reply(lane: LaneTrace) -> None:
    """Fills `text`, `reasoning` and each token's `part`."""
    texts = utf8.texts([bytes.fromhex(piece) for piece in lane.tokens.bytes])
    starts = list(accumulate(map(len, texts), initial=0))
    if thinking := find_thinking("".join(texts), lane.prompt_text or ""):
        for index in takewhile(lambda index: starts[index] < thinking.end, range(len(texts))):
            inside = starts[index + 1] > thinking.inside.start and starts[index] < thinking.inside.stop
            lane.tokens.part[index] = "reasoning" if inside or not texts[index] else "hidden"
        lane.reasoning = "".join(texts)[thinking.inside.start : thinking.inside.stop]
    pieces = zip(lane.reply_bytes(), lane.tokens.part, strict=True)
    lane.text = b"".join(piece for piece, part in pieces if part is None).decode(errors="replace")

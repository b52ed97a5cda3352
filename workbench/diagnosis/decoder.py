"""A correct streaming decoder to hand to the reporter, and its trial on the tokens that broke theirs."""

import inspect
from collections.abc import Iterable, Iterator
from typing import Any


def stream_text(tokenizer: Any, token_ids: Iterable[int]) -> Iterator[str]:
    """Yield text as soon as its characters are whole."""
    shown: list[int] = []  # the last tokens shown, so that leading spaces decode as in context
    pending: list[int] = []

    def new_text() -> str:
        before = tokenizer.decode(shown, skip_special_tokens=True)
        return str(tokenizer.decode(shown + pending, skip_special_tokens=True))[len(before) :]

    for token in token_ids:
        pending.append(token)
        text = new_text()
        if text and not text.endswith("\ufffd"):
            yield text
            shown, pending = pending, []
    yield new_text()


def tried_decoder(tokenizer: Any, ids: list[int]) -> tuple[str, int] | None:
    """The decoder's source and the most tokens that it waits for, or `None` if it gets this text wrong."""
    taken, waits, pieces = 0, [], []

    def counting() -> Iterator[int]:
        nonlocal taken
        for token in ids:
            taken += 1
            yield token

    for piece in stream_text(tokenizer, counting()):
        pieces.append(piece)
        waits.append(taken)
        taken = 0
    if "".join(pieces) != tokenizer.decode(ids, skip_special_tokens=True):
        return None
    imports = "from collections.abc import Iterable, Iterator\nfrom typing import Any\n\n\n"
    return imports + inspect.getsource(stream_text), max(waits)

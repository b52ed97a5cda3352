"""A loaded tokenizer with its vocabulary."""

from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import torch
from transformers import AutoTokenizer, TextStreamer

from workbench.engines.local.checkpoints import Checkpoint
from workbench.engines.local.failures import loading
from workbench.errors import WorkbenchError
from workbench.text.spelling import spell
from workbench.text.vocabulary import Vocabulary, read_vocabulary

_WAY_OUT = "Copy the tokenizer's files into it, or set `tokenizer` to the base model."
# From a config alone, transformers builds a tokenizer with a handful of placeholders and no error.
_PLACEHOLDERS = 2


@dataclass(frozen=True, repr=False)
class Tokenizer:
    stock: Any
    vocabulary: Vocabulary

    def ids(self, given: str | list[int]) -> list[int]:
        return spell(given, self.stock, self.vocabulary) if isinstance(given, str) else given


def load_tokenizer(checkpoint: Checkpoint, trust_remote_code: bool) -> Tokenizer:
    with loading(f"the tokenizer of {checkpoint.name}", _WAY_OUT):
        stock = AutoTokenizer.from_pretrained(str(checkpoint.folder), trust_remote_code=trust_remote_code)
        vocabulary = read_vocabulary(stock)
    if len(vocabulary.pieces.keys() - stock.added_tokens_decoder.keys()) <= _PLACEHOLDERS:
        raise WorkbenchError(f"{checkpoint.name} has no tokenizer vocabulary. {_WAY_OUT}")
    return Tokenizer(stock, vocabulary)


def streamer_releases_words() -> bool:
    """Whether the installed TextStreamer shows a word before the space that follows it."""
    shown: list[str] = []

    class Listener(TextStreamer):
        def on_finalized_text(self, text: str, stream_end: bool = False) -> None:
            shown.append(text)

    one_word: Any = SimpleNamespace(decode=lambda _ids: "word")
    listener: Any = Listener(one_word)
    listener.put(torch.tensor([0]))
    return any(shown)

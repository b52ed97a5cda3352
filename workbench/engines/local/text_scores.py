"""How well a model predicts a longer text, as it is or with one thing put right. Infinite where it cannot be judged."""

import math
from typing import Any

import torch
from pydantic import TypeAdapter

from workbench.checkpoints.cache_folder import cached_on_disk
from workbench.checkpoints.cloning import clone_sharing_weights
from workbench.checkpoints.loader import Loader
from workbench.engines.local.chunks import forward_in_chunks
from workbench.engines.local.linear import for_measuring, tune_linear_layers
from workbench.engines.local.predicting import STORY, bits_of, is_toy, logprobs_before, text_ids
from workbench.engines.local.prompt_ids import Batch
from workbench.engines.local.rearranging import Mistake
from workbench.schema.settings import Settings

# Mistral put 768 control tokens before its vocabulary, and later 1,000.
_FARTHEST_SHIFT = 1_024
# After so many tokens, the bits so far are held against a limit.
_LOOKS = (64, 96, 128, 192)
_BITS = TypeAdapter[float | None](float | None)


def bits_on_a_longer_text(
    settings: Settings, loader: Loader, undone: Mistake | None = None, at_most: float = math.inf
) -> float:
    """Bits a byte, or infinity once they pass `at_most`. Wrong positions show here, and hardly in a short text."""
    ids, size = _story(settings, loader)

    def measure() -> float | None:
        model = clone_sharing_weights(_model(settings, loader))
        if not _can_read(model, ids) or (undone and not undone.undo(model)):
            return None
        tune_linear_layers(model)
        return value if math.isfinite(value := _bits_within(model, ids, at_most * size) / size) else None

    key = (
        loader.fingerprints(settings),
        loader.options(settings),
        ids,
        str(at_most),
        undone and (undone.says, undone.remedy),
    )
    return cached_on_disk("story", key, _BITS, measure) or math.inf


def _bits_within(model: Any, ids: list[int], limit: float) -> float:
    """Most guesses at a fault leave a model so poor that the text's first part uses up the limit."""
    batch, bits = Batch(ids[:-1], [ids[:-1]], [[1] * (len(ids) - 1)]), 0.0
    for read, logits in forward_in_chunks(model, batch, [], _LOOKS if limit < math.inf else (), logits_from=0):
        following = torch.tensor(ids[read.start + 1 : read.stop + 1])
        bits += float(torch.nn.functional.cross_entropy(logits.float().cpu(), following, reduction="sum")) / math.log(2)
        if not bits <= limit:
            return math.inf
    return bits


def bits_at_the_end(settings: Settings, ids: list[int], count: int, loader: Loader) -> float:
    """Bits a token for the last `count` of `ids`."""
    model = for_measuring(_model(settings, loader))
    return math.inf if is_toy(model) or not math.isfinite(value := bits_of(model, ids, count) / count) else value


def bits_said_twice(settings: Settings, loader: Loader) -> tuple[float, float]:
    """Bits a token for the story: the mean as it is first told, and the median as it is repeated."""
    (ids, _), model = _story(settings, loader), for_measuring(_model(settings, loader))
    if is_toy(model):
        return math.inf, math.inf
    # Another model's tokenizer may have more tokens.
    known = [each % len(model.get_input_embeddings().weight) for each in ids]
    nats = -logprobs_before(model, known, len(known) - 1).gather(1, torch.tensor(known[1:])[:, None])
    first, again = (nats / math.log(2)).chunk(2)
    return float(first.mean()), float(again.median())


def likeliest_shift(settings: Settings, loader: Loader) -> tuple[int, int, float]:
    """From which id on, and how far, the embedding's rows lie from the tokenizer's ids; and the bits a byte then."""
    (ids, size), model = _story(settings, loader), for_measuring(_model(settings, loader))
    if not _can_read(model, ids):
        return 0, 0, math.inf
    own = shifted = torch.tensor(ids)
    # The second half is a copy of the first, and a model copies wrong ids too.
    half = len(ids) // 2
    # Even after garbage, common words are the likelier. The second round has a text that the model can read.
    for _ in range(2):
        logprobs = logprobs_before(model, shifted[:half].tolist(), half - 1)
        start, by = _best_shift(logprobs, own[1:half])
        shifted = (own + by * (own >= start)).clamp(0, logprobs.shape[1] - 1)
    return start, by, bits_of(model, shifted.tolist()) / size


def _best_shift(logprobs: torch.Tensor, ids: torch.Tensor) -> tuple[int, int]:
    shifts = torch.arange(-_FARTHEST_SHIFT, _FARTHEST_SHIFT + 1)
    moved = logprobs.gather(1, (ids[:, None] + shifts).clamp(0, logprobs.shape[1] - 1))
    gains = moved - logprobs.gather(1, ids[:, None])
    starts = ids.unique()
    totals = (ids >= starts[:, None]).float() @ gains
    start, shift = divmod(int(totals.argmax()), len(shifts))
    return int(starts[start]), int(shifts[shift])


def _model(settings: Settings, loader: Loader) -> Any:
    return loader.model(settings, loader.options(settings))


def _story(settings: Settings, loader: Loader) -> tuple[list[int], int]:
    """Its ids, and how many bytes are scored."""
    tokenizer = loader.tokenizer(settings)
    ids = text_ids(STORY * 2, tokenizer)
    return ids, len(tokenizer.vocabulary.join(ids[1:]))


def _can_read(model: Any, ids: list[int]) -> bool:
    return not is_toy(model) and max(ids) < len(model.get_input_embeddings().weight)

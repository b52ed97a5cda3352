"""A tokenizer without its model: for server lanes, and for counting a prompt's tokens."""

import os
import threading
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from workbench.checkpoints.model_cache import ModelCache
from workbench.checkpoints.public.loader import loader_for
from workbench.checkpoints.tokenizer import Tokenizer
from workbench.engines.local.plan import asked_stops
from workbench.engines.local.prompt_ids import render
from workbench.policy.access import Access
from workbench.schema.conversation import conversation
from workbench.schema.progress import OnProgress
from workbench.schema.settings import Settings
from workbench.text.vocabulary import Vocabulary

_TOKENIZERS, _ONE_TOKENIZER = ModelCache(), threading.Lock()


def tokenizer_alone(settings: Settings, access: Access, on_progress: OnProgress = lambda _: None) -> Tokenizer:
    """For work that needs no model, and so should not wait for the run that has one."""
    with _ONE_TOKENIZER:
        try:
            return loader_for(access, _TOKENIZERS, on_progress).tokenizer(settings)
        finally:
            _TOKENIZERS.release(most_idle=4)


def _unlock() -> None:
    """A fork has none of the threads that may have held the lock."""
    global _ONE_TOKENIZER
    _ONE_TOKENIZER = threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_unlock)


@dataclass(frozen=True)
class ForServerLane:
    vocabulary: Vocabulary
    # Rendered here, if the lane has a template of its own.
    prompt: str | None
    # A server matches stop strings against text that has no special tokens, so those go by id too.
    stops: list[int | str]
    count: Callable[[str], int]


def tokenizer_for_server_lane(settings: Settings, access: Access, on_progress: OnProgress) -> ForServerLane:
    tokenizer, text = tokenizer_alone(settings, access, on_progress), None
    if settings.template not in (None, "raw"):
        # The server's tokenizer adds these by itself.
        opening = tokenizer.vocabulary.join(tokenizer.hf.encode("")).decode(errors="ignore")
        text = render(conversation(settings), settings, tokenizer.hf).removeprefix(opening)
    stops = list(dict.fromkeys([*(settings.stop or []), *asked_stops(settings, tokenizer)]))
    return ForServerLane(tokenizer.vocabulary, text, stops, partial(_count, tokenizer))


def _count(tokenizer: Tokenizer, text: str) -> int:
    return len(tokenizer.hf.encode(text, add_special_tokens=False, verbose=False))

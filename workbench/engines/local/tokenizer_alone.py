"""A tokenizer without its model: for server lanes, and for counting a prompt's tokens."""

import os
import threading

from workbench.checkpoints.model_cache import ModelCache
from workbench.checkpoints.public.loader import loader_for
from workbench.checkpoints.tokenizer import Tokenizer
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


def tokenizer_for_server_lane(
    settings: Settings, access: Access, on_progress: OnProgress
) -> tuple[Vocabulary, str | None]:
    """The vocabulary, and the prompt's text if the lane has a template of its own."""
    tokenizer = tokenizer_alone(settings, access, on_progress)
    if settings.template in (None, "raw"):
        return tokenizer.vocabulary, None
    text = render(conversation(settings), settings, tokenizer.hf)
    # The server's tokenizer adds these by itself.
    opening = tokenizer.vocabulary.join(tokenizer.hf.encode("")).decode(errors="ignore")
    return tokenizer.vocabulary, text.removeprefix(opening)

"""Render a chat template. A stranger's is rendered by the same code, in a process that can be bounded."""

import json
import os
import select
import signal
import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any, NoReturn
from weakref import WeakSet

import psutil

from workbench.schema.limits import JINJA_ADDED_CHARACTERS, JINJA_CPU_S, JINJA_MEMORY_BYTES

_DISTRUSTED: WeakSet[Any] = WeakSet()
# Escaping can make six characters of one.
_MOST_GROWTH = 6
# The processor's time is the limit. This one ends a process that waits for ever.
_PATIENCE_S = 30
_LONGEST_ERROR = 2_000


class TemplateLimitError(Exception):
    """The template asked for more than any real one needs."""


def distrust(tokenizer: Any) -> None:
    """From now on, bound this tokenizer's own template too."""
    _DISTRUSTED.add(tokenizer)


def apply_template(tokenizer: Any, turns: list[dict[str, Any]], template: str | None, values: dict[str, Any]) -> str:
    """`template` is Jinja text from the case, or `None` for the tokenizer's own. `values` go to the template."""

    def render() -> str:
        text = tokenizer.apply_chat_template(turns, chat_template=template, tokenize=False, **values)
        return str(text)

    if (template is None and tokenizer not in _DISTRUSTED) or not hasattr(os, "fork"):
        return render()
    _warm_up()
    return _in_a_fork(render, len(str([turns, values])) * _MOST_GROWTH + JINJA_ADDED_CHARACTERS)


@cache
def _warm_up() -> None:
    """So that no fork spends its time on imports."""
    from transformers.utils.chat_template_utils import render_jinja_template

    render_jinja_template([[{"role": "user", "content": ""}]], chat_template="{{ messages }}")


def _in_a_fork(render: Callable[[], str], longest: int) -> str:
    """Jinja's sandbox stops neither a loop nor `9 ** 9 ** 9`, and nothing can stop those in a thread."""
    reading, writing = os.pipe()
    with open(reading, "rb") as answers:  # noqa: PTH123 (a descriptor)
        try:
            with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
                child = os.fork()
            if not child:
                _answer(render, longest, writing)
        finally:
            os.close(writing)
        try:
            waiting = select.poll()
            waiting.register(answers)
            line = answers.readline() if waiting.poll(_PATIENCE_S * 1000) else b""
        finally:
            os.kill(child, signal.SIGKILL)
            os.waitpid(child, 0)
    if not line.endswith(b"\n"):
        raise TemplateLimitError(f"the template did not finish within its limit of {JINJA_CPU_S} s")
    kind, text = json.loads(line)
    if kind:
        raise type(kind, (Exception,), {})(text)
    return str(text)


def _answer(render: Callable[[], str], longest: int, writing: int) -> NoReturn:
    try:
        _bound_this_process()
        try:
            answer = [None, text := render()]
            if len(text) > longest:
                raise TemplateLimitError(f"the template wrote {len(text):,} characters and its limit is {longest:,}")
        except MemoryError:
            answer = [TemplateLimitError.__name__, f"the template passed its limit of {JINJA_MEMORY_BYTES >> 20} MiB"]
        except Exception as error:
            answer = [type(error).__name__, str(error)[:_LONGEST_ERROR]]
        with open(writing, "w", encoding="ascii") as pipe:
            pipe.write(json.dumps(answer) + "\n")
    finally:
        os._exit(0)


def _bound_this_process() -> None:
    import gc
    import resource

    # A collection would copy every page that the parent's objects lie on.
    gc.disable()
    signal.signal(signal.SIGPROF, signal.SIG_DFL)
    signal.setitimer(signal.ITIMER_PROF, JINJA_CPU_S)
    # Only Linux keeps to this limit.
    with suppress(ValueError, OSError):
        most = psutil.Process().memory_info().vms + JINJA_MEMORY_BYTES
        resource.setrlimit(resource.RLIMIT_AS, (most, most))

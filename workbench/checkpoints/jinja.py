"""Render a chat template. A stranger's is rendered by the same code, in a process that can be bounded."""

import re
from functools import cache, lru_cache
from typing import Any
from weakref import WeakSet

from workbench.bounded import OverLimitError, bounded
from workbench.schema.limits import JINJA_ADDED_CHARACTERS, JINJA_CPU_S, JINJA_MEMORY_BYTES

_DISTRUSTED: WeakSet[Any] = WeakSet()
# Escaping can make six characters of one.
_MOST_GROWTH = 6
_LONGEST_KEPT = 50_000
_CHANGES_BY_ITSELF = re.compile(r"strftime_now|lipsum|\brandom\b")


def distrust(tokenizer: Any) -> None:
    """From now on, bound this tokenizer's own template too."""
    _DISTRUSTED.add(tokenizer)


def apply_template(tokenizer: Any, turns: list[dict[str, Any]], template: str | None, values: dict[str, Any]) -> str:
    """`template` is Jinja text from the case, or `None` for the tokenizer's own. `values` go to the template."""

    def render() -> str:
        text = tokenizer.apply_chat_template(turns, chat_template=template, tokenize=False, **values)
        return str(text)

    def render_within_bounds() -> str:
        longest = len(str([turns, values])) * _MOST_GROWTH + JINJA_ADDED_CHARACTERS
        if len(text := render()) > longest:
            raise OverLimitError(f"the template wrote {len(text):,} characters and its limit is {longest:,}")
        return text

    if template is None and tokenizer not in _DISTRUSTED:
        return render()
    key = repr((type(tokenizer), template, tokenizer.chat_template, tokenizer.special_tokens_map, turns, values))
    # In public mode, a quick answer would tell one visitor what another has asked.
    is_kept = tokenizer not in _DISTRUSTED and len(key) <= _LONGEST_KEPT and not _CHANGES_BY_ITSELF.search(key)
    rendered = _kept(key) if is_kept else []
    if not rendered:
        _warm_up()
        # Jinja's sandbox does not stop a loop.
        rendered.append(str(bounded(render_within_bounds, "the template", JINJA_CPU_S, JINJA_MEMORY_BYTES)))
    return rendered[0]


@lru_cache(maxsize=256)
def _kept(_key: str) -> list[str]:
    """Each experiment renders the same stand-ins, and a fork is slow beside a loaded model."""
    return []


@cache
def _warm_up() -> None:
    """So that no fork spends its time on imports."""
    from transformers.utils.chat_template_utils import render_jinja_template

    render_jinja_template([[{"role": "user", "content": ""}]], chat_template="{{ messages }}")

"""Render a chat template. A stranger's is rendered by the same code, in a process that can be bounded."""

from functools import cache
from typing import Any
from weakref import WeakSet

from workbench.bounded import OverLimitError, bounded
from workbench.schema.limits import JINJA_ADDED_CHARACTERS, JINJA_CPU_S, JINJA_MEMORY_BYTES

_DISTRUSTED: WeakSet[Any] = WeakSet()
# Escaping can make six characters of one.
_MOST_GROWTH = 6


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
    _warm_up()
    # Jinja's sandbox does not stop a loop.
    return str(bounded(render_within_bounds, "the template", JINJA_CPU_S, JINJA_MEMORY_BYTES))


@cache
def _warm_up() -> None:
    """So that no fork spends its time on imports."""
    from transformers.utils.chat_template_utils import render_jinja_template

    render_jinja_template([[{"role": "user", "content": ""}]], chat_template="{{ messages }}")

"""Tokens whose names stand in a reply, where no text of theirs belongs."""

import re
from collections.abc import Iterator

from workbench.analysis.catalogue import GIBBERISH, UNDECODED_TOKENS
from workbench.analysis.markers import SPECIAL_TOKEN, TURN_START, is_in_code
from workbench.analysis.text_finding import in_text, quotation
from workbench.schema.trace import Finding

# Tokens that mark reasoning, tool calls and boxes belong in a reply, and so does an end token.
_STRAY = re.compile(
    rf"{TURN_START.pattern}|<\|[a-z_]*(?:token|reserved|extra|dummy|placeholder)_?\d+\|>|<(?:unk|pad|unused\d+|0x[0-9A-F]{{2}})>"
    r"|\[(?:control_\d+|/INST|/SYS)\]|\[multimodal\](?=\[multimodal)|<</?SYS>>"
)
# Maltese has a capital Ġ, but never after a small letter. DeepSeek's special tokens hold ▁.
_SPACE_MARK = re.compile(rf"{SPECIAL_TOKEN.pattern}|(?P<mark>(?<=[a-z,.:!?])[ĠĊ▁]+(?=\w))")
# What is left of a reply's header once special tokens are skipped.
_BARE_ROLE = re.compile(r"\s{0,2}(assistant)\n+(?=[^a-z\s])")
_FEWEST_MARKS = 3
_ABOUT_TOKENS = re.compile(
    r"(?i)token|templat|vocab|chatml|prompt|\bpadd|\brender|токен|шаблон|模板|词表|标记|トークン|토큰"
)


def stray_tokens(text: str, prompt: str | None) -> Iterator[Finding]:
    if (role := _BARE_ROLE.match(text)) and role[1] not in (prompt or "").lower():
        message = f"The reply opens with its own role, {quotation(role[1])}, which belongs to the template."
        yield in_text(GIBBERISH, range(*role.span(1)), message, "stray token", "warning")
        return
    if not ("<" in text or "[" in text) or not (token := _STRAY.search(text)):
        return
    # A reply may explain them, or copy them from a prompt in which they stand for rare words.
    said = SPECIAL_TOKEN.sub("", text), prompt or ""
    if is_in_code(text, token.start()) or any(map(_ABOUT_TOKENS.search, said)) or _STRAY.search(prompt or ""):
        return
    message = f"The reply holds the special token {quotation(token[0])}, which belongs in no text."
    yield in_text(GIBBERISH, range(*token.span()), message, "stray token", "warning")


def undecoded_tokens(text: str, prompt: str | None) -> Iterator[Finding]:
    if not ("Ġ" in text or "▁" in text):
        return
    marks = [each for each in _SPACE_MARK.finditer(text) if each["mark"] and not is_in_code(text, each.start())]
    # Undecoded text has no spaces of its own. Text that only quotes some has many.
    if len(marks) >= max(_FEWEST_MARKS, text.count(" ")) and marks[0][0][0] not in (prompt or ""):
        message = f"The reply has {quotation(marks[0][0])} between its words, so its tokens were not decoded."
        yield in_text(UNDECODED_TOKENS, range(marks[0].start(), marks[-1].end()), message, "not decoded")

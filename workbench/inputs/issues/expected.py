"""What the reporter expected, as `expect`."""

import re
from typing import Any

from workbench.inputs.issues.draft import LaneDraft, ParseState
from workbench.inputs.issues.keywords import DESCRIBING, QUOTATION
from workbench.text.display import one_line

_DENIES = re.compile(r"(?i)\b(?:not?|never|without|instead|rather|but|got)\b|n't|不|没")
# A longer reply is never given twice in the same words.
_LONGEST = 40


def offer_expectation(setups: list[LaneDraft], wish: str, is_described: bool, draft: ParseState) -> None:
    expect = _expectation(wish, is_described)
    for setup in setups:
        setup.assume("from what the report expected. Remove it if other replies would do", expect=expect)
    if wish and not expect:
        draft.ignored.append(f'What was expected, "{one_line(wish, 200)}": to check it, write it as `expect`.')


def _expectation(words: str, is_described: bool) -> dict[str, Any] | None:
    """`None` where the words give nothing that a program can check."""
    quoted = [each[each.lastindex or 0] for each in re.finditer(r'"([^"\n])"|' + QUOTATION.pattern, words[:2_000])]
    if words.startswith(("{", "[")):
        return None if re.search(r"tool_calls|choices|role|arguments|\A\[\s*'", words) else {"json": True}
    if _DENIES.search(QUOTATION.sub("", words[:2_000])):
        return None
    if quoted and all(len(each) <= _LONGEST and not re.search(r"[a-z]_[a-z]|[<=(]|--", each) for each in quoted):
        either = len(quoted) > 1 and re.search(r"\bor\b|或", words)
        return {"matches": "|".join(map(re.escape, quoted)).replace("\\ ", " ")} if either else {"contains": quoted[0]}
    if re.search(r"(?i)valid json", words):
        return {"json": True}
    if re.search(r"(?i)\b(?:should|to) (?:stop|end|terminate)\b", words):
        return {"ends": True}
    is_literal = len(words) <= _LONGEST and not (is_described or DESCRIBING.search(words)) and re.search(r"\w", words)
    return {"contains": words.rstrip(".。")} if is_literal else None

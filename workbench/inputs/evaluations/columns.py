"""Which of a file's columns hold the prompt and the reply."""

import re
import unicodedata
from collections.abc import Sequence

from workbench.schema.errors import WorkbenchError

# From the surest to the least sure. `output` and `answer` often hold the expected answer, not the model's.
_REPLY = "repl(?:y|ies)|responses?|completions?|predictions?|predict|generations?"
_REPLIES = (
    rf"{_REPLY}|generated|assistant|(?:generated|output|response)_text|回复|预测"
    r"|(?:generated|model|llm)_(?:output|response|reply)|(?:generated|model)_answer|模型(?:回答|回复|输出)",
    rf".+_(?:{_REPLY}|outputs?)|(?:llm|predicted)_answer|(?:{_REPLY}|output)_(?:\d+|[ab])",
    "outputs?|输出",
    ".+_answer|preds?",
    "answer|text|result|content|回答",
)
_NOT_THE_MODELS = re.compile(
    r"(?:expected|gold(?:en)?|ref(?:erence)?|target|true|truth|correct|ground_?truth|gt|ideal|standard|human|user"
    r"|judge|filtered|parsed|extracted|processed|num|n|max|has|is)_"
)
CHAT_NAMES = ("messages", "conversation", "conversations", "chat", "dialogue")
PROMPT_NAMES = (
    *("prompt", "origin_prompt", "prompts", "prompt_text", "user_prompt", *CHAT_NAMES, "request", "instruction"),
    *("question", "query", "problem", "user", "input", "inputs", "input_text", "提示", "问题", "输入"),
)
_SENT = r"(?:.*_)?(?:inputs?|prompts?|history)(?:_text|_str)?"
_GIVEN_TO_THE_MODEL = re.compile(
    r"system.*|context|passage|document|doc|article|choices|options|labels?|solution|.*id"
    rf"|{_SENT}|(?:.*_)?(?:template|instructions?|questions?)"
)
_LISTED = 20
# The page shows the same messages, and has a field of that name.
AS_THE_REPLY_COLUMN = "as the reply column (in the terminal, `--reply-column NAME`)"


def plain_name(name: str) -> str:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", unicodedata.normalize("NFKC", name).strip())
    return re.sub(r"[\s-]+", "_", spaced.casefold())


def _usual(name: str) -> str:
    """Without the number that tells two columns of one name apart."""
    return plain_name(name).partition("#")[0]


def _rank(name: str) -> int | None:
    usual = _usual(name)
    ranks = (rank for rank, names in enumerate(_REPLIES) if re.fullmatch(names, usual))
    return None if _NOT_THE_MODELS.match(usual) else next(ranks, None)


def names_a_reply(name: str) -> bool:
    return _rank(name) is not None


def surely_names_a_reply(name: str) -> bool:
    return _rank(name) == 0


def may_hold_replies(name: str) -> bool:
    """A column may be named after the model that wrote it, so only names that mean something else rule it out."""
    usual = _usual(name)
    return not (names_a_prompt(name) or _NOT_THE_MODELS.match(f"{usual}_") or _GIVEN_TO_THE_MODEL.fullmatch(usual))


def names_a_prompt(name: str) -> bool:
    return _usual(name) in PROMPT_NAMES


def names_what_was_sent(name: str) -> bool:
    return bool(re.fullmatch(_SENT, _usual(name)))


def first_of(names: Sequence[str], wanted: Sequence[str]) -> str | None:
    usual = {_usual(name): name for name in reversed(names)}
    return next((usual[each] for each in wanted if each in usual), None)


def as_given(names: Sequence[str], given: str) -> str:
    """The column that the user means. In JSON, `a.b` is the field `b` inside `a`."""
    if given in names:
        return given
    for name in names:
        if plain_name(name) == plain_name(given):
            return name
    if given.partition(".")[0] in names:
        return given
    raise WorkbenchError(f"It has no column `{given}`. {listing(names)}")


def reply_column(names: Sequence[str]) -> str | None:
    ranks = {name: _rank(name) for name in names}
    for rank in range(len(_REPLIES)):
        found = [name for name in names if ranks[name] == rank]
        if len(found) > 1:
            raise WorkbenchError(
                f"{' and '.join(f'`{name}`' for name in found[:_LISTED])} could each hold the model's reply. "
                f"Name one {AS_THE_REPLY_COLUMN}."
            )
        if found:
            return found[0]
    return None


def listing(names: Sequence[str]) -> str:
    shown = ", ".join(f"`{name[:40]}`" for name in names[:_LISTED])
    return f"Its columns are {shown}{', …' if len(names) > _LISTED else ''}." if names else "It has no columns."

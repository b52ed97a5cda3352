"""Find Python statements among prose, also where a page has run their lines together. They are parsed, never run."""

import ast
import re
import warnings
from collections.abc import Iterator
from dataclasses import dataclass

from workbench.inputs.issues.work_budget import MAX_DEPTH, WorkBudget

_NAME = r"[A-Za-z_][\w.]{0,120}+"
_TARGET = rf"{_NAME}(?:\[[^\]\n]{{1,60}}\]){{0,4}}"
_HEAD = (
    rf"(?P<imports>from {_NAME} import \w++(?>(?:, ?\w++)*)|import {_NAME}(?: as \w++)?)"
    rf"|(?:async )?def (?P<function>\w{{1,80}}\()"
    rf"|(?P<loop>(?:async )?for \w{{1,80}}(?:, ?\w{{1,80}}){{0,3}} in )"
    rf"|(?:return |(?:async )?with |const |let |var )?(?:await )?"
    rf"(?P<plain>{_TARGET}(?:, ?{_NAME}){{0,4}}(?:: ?[\w\[\], |]{{1,40}}?)?[ \t]{{0,40}}\+?=(?!=)|{_NAME}\()"
)
_NEXT_ON_THE_LINE = re.compile(rf"[ \t;]++(?:{_HEAD})", re.ASCII)
_START = re.compile(
    rf"^[ \t]*+(?P<comment>#[^\n]*+)|(?:^[ \t]*+|`|(?<!\w)(?=models ?= ?\[|dict\( ?type ?=))(?:{_HEAD})",
    re.ASCII | re.MULTILINE,
)
# A string that never closes is still one token, so that nothing is searched twice.
# Groups are atomic rather than possessive, which Python before 3.11.5 gets wrong.
_TOKEN = re.compile(
    r"""(?P<text>[rRbBfFuU]{0,2}(?:"{3}(?>(?:[^"\\]++|\\.|"(?!""))*)"{0,3}|'{3}(?>(?:[^'\\]++|\\.|'(?!''))*)'{0,3}"""
    r"""|"(?>(?:[^"\\\n]++|\\.)*)"?|'(?>(?:[^'\\\n]++|\\.)*)'?))"""
    r"""|[“”](?P<curly>[^“”\n]*+(?>(?:“[^“”\n]*+”[^“”\n]*+)*))[”“]?|[‘’](?P<curly_single>(?>(?:[^’\n]++|’(?=\w))*))’?"""
    r"""|(?P<space>[^\S\n]++|\\\n|\#[^\n]*+)|(?P<word>\w++)|(?P<dots>(?:\.{3,}+|…++),?)|(?P<other>.)""",
    re.DOTALL,
)
_CLOSERS = {"(": ")", "[": "]", "{": "}"}
_JOINING_WORDS = {"if", "else", "or", "and", "not", "in", "is", "await"}
_TOKEN_COST = 24
_LOOK_BACK = 1_000
_MOST_STATEMENTS = 4_000
# The parser's own memory grows with a statement's tokens, and nothing of use has so many.
_MOST_TOKENS = 20_000


@dataclass(frozen=True)
class Statement:
    start: int
    end: int
    node: ast.stmt
    # The first word of the block that it stands in, such as "if" or "else".
    under: str


def statements_in(text: str, effort: WorkBudget) -> Iterator[Statement]:
    at, resumed = 0, None
    for _ in range(_MOST_STATEMENTS):
        head = resumed or _START.search(text, at)
        while head and head.lastgroup == "comment":
            head = _START.search(text, head.end())
        if not head:
            return
        kind, at, resumed = head.lastgroup or "", head.end(), None
        if kind != "imports":
            opens = head[kind].endswith("(")
            source, end = _expression(text, at - opens, effort)
            source = head[kind].removesuffix("(") + source
            if not (node := _parsed({"function": f"def {source}: 0", "loop": f"{source}: 0"}.get(kind, source))):
                continue
            at = end
            yield Statement(head.start(kind), end, node, _block_at(text, head.start(kind)))
        resumed = _NEXT_ON_THE_LINE.match(text, at)


def _block_at(text: str, at: int) -> str:
    *above, own = text[max(0, at - _LOOK_BACK) : at].split("\n")
    outer = (line for line in reversed(above) if line[: len(own)].strip())
    return next(outer, ":").split()[0].rstrip(":") if own.isspace() else ""


def _expression(text: str, at: int, effort: WorkBudget) -> tuple[str, int]:
    """Its source, with curly quotes straightened and missing brackets closed, and where it ends."""
    parts: list[str] = []
    closers: list[str] = []
    end, complete = at, False
    for token in _TOKEN.finditer(text, at):
        kind, piece = token.lastgroup or "", token[0]
        effort.spend(_TOKEN_COST + len(piece))
        starts_anew = complete and kind != "other" and kind != "space" and piece not in _JOINING_WORDS
        if piece in "`\0" or (not closers and (piece in "\n;,:)]}" or starts_anew or _is_foreign(kind, piece))):
            break
        if len(closers) > MAX_DEPTH or len(parts) > _MOST_TOKENS:
            return "", end
        if piece in _CLOSERS:
            closers.append(_CLOSERS[piece])
        elif piece in ")]}":
            closers.pop()
        if kind.startswith("curly"):
            piece = '"' + re.sub(r'(?<!\\)"', r'\\"', token[kind]) + '"'
        # People write "..." for what they leave out.
        if kind != "dots" and not (kind == "word" and piece == "new" and not closers):
            parts.append(" " if kind == "space" else piece)
        if kind != "space" and piece not in ("\n", "new"):
            end, complete = token.end(), piece in ")]}" or (kind != "other" and piece not in _JOINING_WORDS)
    return "".join([*parts, *reversed(closers)]), end


def _is_foreign(kind: str, piece: str) -> bool:
    return kind == "other" and not piece.isascii()


def _parsed(source: str) -> ast.stmt | None:
    try:
        # An odd escape in a string is the reporter's business.
        with warnings.catch_warnings(action="ignore"):
            # On an error the parser opens the named file to quote it, and no file has an empty name.
            return ast.parse(source, filename="").body[0]
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None

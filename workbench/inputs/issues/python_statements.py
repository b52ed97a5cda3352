"""Find Python statements among prose. They are parsed, never run."""

import ast
import re
import warnings
from collections.abc import Iterator
from typing import NamedTuple

from workbench.inputs.issues.work_budget import MAX_DEPTH, WorkBudget

_START = re.compile(
    r"^[ \t]*+#[^\n]*+|(?:^(?P<indent>[ \t]*+)|` ?|; )(?P<head>(?:async )?(?:def|for|with) \w|else:|elif "
    r"|(?:return |await ){0,2}[A-Za-z_][\w.]{0,120}+(?:\(|(?:[\[,:][^=`\n]{1,80}?)?[ \t]{0,40}\+?=(?!=)))",
    re.ASCII | re.MULTILINE,
)
# A string that never closes is still one token, so that nothing is searched twice.
# Groups are atomic rather than possessive, which Python before 3.11.5 gets wrong.
_TOKEN = re.compile(
    r""""{3}(?>(?:[^"\\]++|\\.|"(?!""))*)"{0,3}|'{3}(?>(?:[^'\\]++|\\.|'(?!''))*)'{0,3}"""
    r"""|"(?>(?:[^"\\\n]++|\\.)*)"?|'(?>(?:[^'\\\n]++|\\.)*)'?|(?P<gap>\\\n|#[^\n]*+|\.{3},?(?=\s))|[\w ]++|.""",
    re.DOTALL,
)
_CLOSERS = {"(": ")", "[": "]", "{": "}"}
# The parser's own memory grows with a statement's tokens, and nothing of use has so many.
_MOST_STATEMENTS, _MOST_TOKENS, _TOKEN_COST = 4_000, 20_000, 24


class Statement(NamedTuple):
    start: int
    end: int
    node: ast.stmt
    indent: int
    under_else: bool


def statements_in(text: str, effort: WorkBudget) -> Iterator[Statement]:
    at, else_indent = 0, None
    for _ in range(_MOST_STATEMENTS):
        if not (found := _START.search(text, at)):
            return
        at, indent = found.end(), len(found["indent"] or "")
        if not found["head"]:
            continue
        if else_indent is None or indent <= else_indent:
            else_indent = indent if found["head"] in ("else:", "elif ") else None
        source, end = _logical_line(text, found.start("head"), effort)
        node = _parsed(source + " 0" * source.endswith(":"))
        # A sentence names a function as `f()`.
        if node and not (found[0].startswith("`") and source.endswith("()")):
            at = end
            yield Statement(found.start("head"), end, node, indent, else_indent is not None)


def _logical_line(text: str, at: int, effort: WorkBudget) -> tuple[str, int]:
    """Its source, with missing brackets closed, and where it ends."""
    parts, closers = list[str](), list[str]()
    for token in _TOKEN.finditer(text, at):
        effort.spend(_TOKEN_COST + len(piece := token[0]))
        ends = piece in "`\0" or (not closers and piece in "\n;)]}")
        if ends or len(closers) > MAX_DEPTH or len(parts) > _MOST_TOKENS:
            break
        if piece in _CLOSERS:
            closers.append(_CLOSERS[piece])
        elif piece in ")]}":
            closers.pop()
        parts.append(" " if token["gap"] else piece.replace("\xa0", " ") if len(piece) == 1 else piece)
        at = token.end()
    return "".join([*parts, *reversed(closers)]).strip().removesuffix(","), at


def _parsed(source: str) -> ast.stmt | None:
    try:
        # An odd escape in a string is the reporter's business.
        with warnings.catch_warnings(action="ignore"):
            # On an error the parser opens the named file to quote it, and no file has an empty name.
            return ast.parse(source, filename="").body[0]
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None

"""curl commands."""

import json
import re
from itertools import islice, pairwise
from typing import Any

from workbench.inputs.issues.draft import MOST_KEPT, ParseState, Request
from workbench.inputs.issues.loose_json import LooseJson
from workbench.inputs.issues.paste import Paste
from workbench.inputs.issues.requests import is_request
from workbench.inputs.issues.shell_words import Shell, bash, cmd, powershell, windows_powershell

_COMMAND = re.compile(
    r"""(?<![A-Za-z0-9_-])curl(\.exe)?(?=\s{1,20}+(?:[-\\^`"'“‘$%<\[]|https?:|[\w.-]{1,99}+[:/]))""", re.ASCII
)
_DATA = re.compile(r"(?:--data(?:-raw|-binary|-ascii)?|--json|-[sSkLvNi]{0,6}d)=?(\s*[{@].*)?", re.DOTALL)
_ADDRESS = re.compile(r"[<\[]?(?:https?://|[$%]|[\w.<>{}-]+(?::[\w<>{}]+)?/|[\w.-]+:\d+$)")
_NOT_AN_ADDRESS = {"-x", "--proxy", "-e", "--referer", "-o", "--output", "-H", "--header", "-A", "--cacert", "-u"}
_COMMENT_LINES = re.compile(r"[^\n]*+(?>(?:\n[ \t]*+(?:#|//|REM|::)[^\n]*+)*)")
_LIVE_COMMAND = re.compile(r"(?m)^(?:[ \t$%]*+|[^#\s][^\n]{0,160}[$%#>] )curl\b")
# Splitting a command is slower than other reading.
_SHELL_COST = 2
_LOOK_AHEAD = 2_000


def read_curl(paste: Paste, draft: ParseState) -> None:
    """A body that is elsewhere, or whose quoting is broken, is left for the reader of bare bodies."""
    text, done = paste.rest(), 0
    for command in islice(_COMMAND.finditer(text), MOST_KEPT):
        line_start = text.rfind("\n", 0, command.start()) + 1
        before = text[line_start : command.start()]
        if command.start() < done:
            continue
        if _is_commented_out(text, line_start, command.start()):
            draft.ignored.append(f"The curl command at line {paste.line_at(line_start)}: it is commented out.")
            paste.take(line_start, next(_COMMENT_LINES.finditer(text, line_start)).end())
            continue
        readings = [shell(text, command.end()) for shell in _shells(before, text, command)]
        paste.effort.spend(_SHELL_COST * sum(end - command.end() for _, end in readings))
        for parse in (_strict, _loose):
            bodies = ((parse(_data(words), paste), words, end) for words, end in readings)
            if found := next((each for each in bodies if each[0]), None):
                body, words, done = found
                draft.requests.append(Request(command.start(), "curl command", body, _address(words), is_request(body)))
                paste.take(command.start(), done)
                break


def _is_commented_out(text: str, line_start: int, at: int) -> bool:
    """`# ` is also root's prompt, so it is a comment only beside a live command."""
    if not re.fullmatch(r"\s*(?:#+|//|REM|::) ?", text[line_start:at]):
        return False
    return text[line_start:at] != "# " or bool(_LIVE_COMMAND.search(text))


def _shells(before: str, text: str, command: re.Match[str]) -> list[Shell]:
    """Likeliest first, since some lines are valid in two shells and mean different things."""
    sample = text[command.end() : command.end() + _LOOK_AHEAD].partition("\n\n")[0]
    if re.search(r'\^[ \t]*\n|\^"| --% ', sample) or re.match(r"\s*[A-Z]:\\", before):
        return [cmd, bash]
    if re.search(r"\s`[ \t]*\n|\w''\w", sample) or command[1] or re.search(r"\bPS ", before):
        return [powershell, windows_powershell, cmd, bash]
    return [bash, powershell, windows_powershell, cmd]


def _data(words: list[str]) -> str:
    for word, following in pairwise([*words, ""]):
        if option := _DATA.fullmatch(word):
            return (option[1] or following).strip()
    return ""


def _address(words: list[str]) -> str | None:
    plain = (word for before, word in pairwise(["", *words]) if before not in _NOT_AN_ADDRESS)
    return next((word for word in plain if _ADDRESS.match(word)), None)


def _strict(data: str, paste: Paste) -> dict[str, Any]:
    try:
        json.loads(data, strict=False, parse_int=len)
    except (ValueError, RecursionError):
        return {}
    # Read again, for one limit on depth and one treatment of lone surrogates.
    return _loose(data, paste)


def _loose(data: str, paste: Paste) -> dict[str, Any]:
    reader = LooseJson(data, 1, paste.effort)
    # Keys without quotes mean that this shell took them off, and so is the wrong one.
    body = reader.members() if re.match(r"\{(?!\s*\w)", data) else {}
    return {} if reader.broke_off else body

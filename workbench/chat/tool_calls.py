"""Tool calls as each family of models writes them into its text."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from typing import Any

from workbench.chat.openai import items, mapping
from workbench.chat.parts import ToolCall

_DECODE = json.JSONDecoder(strict=False).raw_decode
_MOST_CALLS = 256
_HEAD = r"[\w.:-]{1,128}"


@dataclass(frozen=True)
class CallFormat:
    """`in_template` is what a chat template holds if it writes calls so. The parsers are vLLM's and SGLang's names."""

    name: str
    pattern: str
    in_template: str
    vllm: str
    sglang: str


@dataclass(frozen=True)
class WrittenCall:
    """`call` is `None` where the markup is there and what it holds is not a call."""

    span: range
    format: CallFormat
    call: ToolCall | None


# Each pattern ends where the JSON begins, and may have taken the tool's name.
HERMES = CallFormat("Hermes", r"<tool_call>\s*(?=[{\[]|\Z)", "<tool_call>", "hermes", "qwen25")
BARE_JSON = CallFormat(
    "Llama 3", r"(?:<\|python_tag\|>|\A)\s*(?=\[?\s*\{\s*\"(?:name|type)\")", '"parameters"', "llama3_json", "llama3"
)
_XML = CallFormat(
    "Qwen3-Coder", rf"(?:<tool_call>\s*)?<function=(?P<name>{_HEAD})>", "<function=", "qwen3_coder", "qwen3_coder"
)
_GLM = CallFormat("GLM", rf"<tool_call>(?P<name>{_HEAD})\s*(?=<arg_key>|</tool_call>)", "<arg_key>", "glm45", "glm45")
FORMATS = (
    HERMES,
    BARE_JSON,
    _XML,
    _GLM,
    CallFormat(
        "Mistral",
        rf"\[TOOL_CALLS\]\s*(?:(?P<name>{_HEAD})(?:\[CALL_ID\]\w*)?(?:\[ARGS\])?)?(?=[{{\[])",
        "[TOOL_CALLS]",
        "mistral",
        "mistral",
    ),
    CallFormat(
        "DeepSeek",
        rf"(?:<｜tool▁calls▁begin｜>\s*)?<｜tool▁call▁begin｜>(?:function<｜tool▁sep｜>)?(?P<name>{_HEAD})"
        r"(?:<｜tool▁sep｜>|\s*```json)\s*",
        "<｜tool▁call▁begin｜>",
        "deepseek_v3",
        "deepseekv3",
    ),
    CallFormat(
        "gpt-oss",
        rf"(?:<\|start\|>assistant)?(?:<\|channel\|>commentary)? ?to=functions\.(?P<name>{_HEAD})"
        r"[^{]{0,80}<\|message\|>",
        "to=functions",
        "openai",
        "gpt-oss",
    ),
)
_CLOSING = re.compile(r"(?:\s*(?:</function>|</tool_call>|```(?=<)|<｜tool▁calls?▁end｜>|<\|call\|>|<\|eom_id\|>))*")
_PARAMETER = re.compile(
    r"\s*(?:<parameter=([^>]{1,128})>\n?(.*?)\n?</parameter>|<arg_key>(.{1,128}?)</arg_key>\s*<arg_value>(.*?)</arg_value>)",
    re.DOTALL,
)


def formats_of(template: str) -> list[str]:
    """The names of those that a chat template writes. Other families also put `<tool_call>` around theirs."""
    found = [each for each in FORMATS if each.in_template in template]
    specific = [each for each in found if each not in (HERMES, BARE_JSON)] or [each for each in found if each is HERMES]
    return [each.name for each in specific or found]


def find_calls(text: str, tools: Sequence[Any] = ()) -> list[WrittenCall]:
    """In order. Markup inside code or quotation marks is being talked about, and is no call."""
    starts = sorted(
        ((found, each) for each in FORMATS for found in islice(re.finditer(each.pattern, text), _MOST_CALLS)),
        key=lambda pair: pair[0].start(),
    )
    calls: list[WrittenCall] = []
    for found, form in starts:
        if (calls and found.start() < calls[-1].span.stop) or is_quoted(text, found.start()):
            continue
        made, end = (_from_tags if form in (_XML, _GLM) else _from_json)(found, tools)
        if form is BARE_JSON and "<" not in found[0] and not (made and is_blank_or_markup(text[end:])):
            continue
        closing = _CLOSING.match(text, end)
        span = range(found.start(), closing.end() if made and closing else len(text))
        calls += [WrittenCall(span, form, call) for call in made] or [WrittenCall(span, form, None)]
    return calls


def is_quoted(text: str, at: int) -> bool:
    before = text[:at]
    line = before[before.rfind("\n") + 1 :].replace("```", "")
    in_fence = before.replace("```json\n{", "").replace("```<｜", "").count("```") % 2
    return bool(in_fence or line.count("`") % 2 or before.endswith(tuple("\"'“‘「")))


def is_blank_or_markup(text: str) -> bool:
    return not re.sub(r"<\|\w+\|>|</s>", "", text).strip()


def _from_json(found: re.Match[str], _tools: Sequence[Any]) -> tuple[list[ToolCall], int]:
    try:
        value, end = _DECODE(found.string, found.end())
    except (ValueError, RecursionError):
        return [], found.end()
    if name := found.groupdict().get("name"):
        return [ToolCall(name, found.string[found.end() : end])], end
    calls = []
    for each in map(mapping, value if isinstance(value, list) else [value]):
        each = mapping(each.get("function")) or each
        arguments = each.get("arguments", each.get("parameters"))
        if not isinstance(each.get("name"), str) or (arguments is None and "<" not in found[0]):
            return [], end
        written = arguments if isinstance(arguments, str) else json.dumps(arguments or {}, ensure_ascii=False)
        calls.append(ToolCall(each["name"], written))
    return calls, end


def _from_tags(found: re.Match[str], tools: Sequence[Any]) -> tuple[list[ToolCall], int]:
    """These formats write every value bare, so only the tool's schema tells 7 from "7"."""
    schema = mapping(mapping(functions_in(tools).get(found["name"], {}).get("parameters")).get("properties"))
    arguments, end = {}, found.end()
    while pair := _PARAMETER.match(found.string, end):
        name, value, end = pair[1] or pair[3], pair[2] or pair[4] or "", pair.end()
        arguments[name] = value
        if mapping(schema.get(name)).get("type", "string") != "string":
            with suppress(ValueError, RecursionError):
                arguments[name] = json.loads({"True": "true", "False": "false", "None": "null"}.get(value, value))
    is_closed = found.string[end:].lstrip().startswith(("</function>", "</tool_call>"))
    return [ToolCall(found["name"], json.dumps(arguments, ensure_ascii=False))] if is_closed else [], end


def functions_in(tools: object) -> dict[str, dict[str, Any]]:
    """Each tool's description, by its name."""
    described = (mapping(mapping(tool).get("function")) or mapping(tool) for tool in items(tools))
    return {str(each.get("name")): each for each in described}

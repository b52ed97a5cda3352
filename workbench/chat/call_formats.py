"""How each family of models writes a tool call into its text."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from workbench.chat.parts import ToolCall

_NAME = r"(?P<name>[\w.:-]{1,128})"


@dataclass(frozen=True)
class CallFormat:
    """`in_template` is what a chat template holds if it writes calls so. The parsers are vLLM's and SGLang's names.

    `pattern` ends where the arguments begin, and may have taken the tool's name.
    """

    name: str
    pattern: str
    in_template: str
    vllm: str | None
    sglang: str | None
    arguments: Literal["json", "tags", "python", "bare keys"] = "json"
    # It needs no marker, so an ordinary answer may look like it.
    is_bare: bool = False
    # Of a format that was learned from a template: from a match to its calls, and where they end.
    reader: Callable[[re.Match[str], Sequence[Any]], tuple[list[ToolCall], int]] | None = None


HERMES = CallFormat("Hermes", r"<tool_call>\s*+(?=[{\[]|\Z)", "<tool_call>", "hermes", "qwen25")
_DEEPSEEK = r"(?:<｜tool▁calls▁begin｜>\s*+)?<｜tool▁call▁begin｜>"
_DSML = rf'<｜DSML｜invoke name="{_NAME}">'
_IN_PYTHON = r"\s*+(?=\[\s*+\w+\()"
FORMATS = (
    HERMES,
    CallFormat("Llama 3", r"(?:<\|python_tag\|>|\A)\s*+(?=\[?\s*+\{\s*+\"(?:name|type)\")",
        '"parameters"', "llama3_json", "llama3", is_bare=True),
    CallFormat("Python", rf"(?:<\|python_(?:start|tag)\|>|\A){_IN_PYTHON}",
        "[func_name1(", "pythonic", "pythonic", "python", is_bare=True),
    CallFormat("LFM2", rf"<\|tool_call_start\|>{_IN_PYTHON}", "<|tool_call_start|>", "lfm2", "lfm2", "python"),
    CallFormat("Seed-OSS", rf"<seed:tool_call>\s*+<function={_NAME}>", "<seed:tool_call>", "seed_oss", None, "tags"),
    CallFormat("Llama 3.1", rf"<function={_NAME}>(?=\{{)", "<function=example_function_name>{", None, None),
    CallFormat("Qwen3-Coder", rf"(?:<tool_call>\s*+)?<function={_NAME}>",
        "<function=", "qwen3_coder", "qwen3_coder", "tags"),
    CallFormat("GLM", rf"<tool_call>{_NAME}\s*+(?=<arg_key>|</tool_call>)", "<arg_key>", "glm45", "glm45", "tags"),
    CallFormat("Mistral", rf"\[TOOL_CALLS\]\s*+(?:{_NAME}(?:\[CALL_ID\]\w*)?(?:\[ARGS\])?)?(?=[{{\[])",
        "[TOOL_CALLS]", "mistral", "mistral"),
    CallFormat("DeepSeek V3", rf"{_DEEPSEEK}function<｜tool▁sep｜>{_NAME}\s*+```json\s*+",
        "<｜tool▁call▁begin｜>", "deepseek_v3", "deepseekv3"),
    CallFormat("DeepSeek V3.1", rf"{_DEEPSEEK}{_NAME}<｜tool▁sep｜>\s*+(?![\w.:-]+\s*+```)",
        "<｜tool▁call▁begin｜>", "deepseek_v31", "deepseekv31"),
    CallFormat("DeepSeek V4", rf"<｜DSML｜tool_calls>\s*+{_DSML}",
        "DSML", "deepseek_v4", "deepseekv4", "tags"),
    CallFormat("DeepSeek V3.2", rf"(?:<｜DSML｜function_calls>\s*+)?{_DSML}",
        "DSML", "deepseek_v32", "deepseekv32", "tags"),
    CallFormat("gpt-oss",
        rf"(?:<\|start\|>assistant)?(?:<\|channel\|>commentary)? ?to=functions\.{_NAME}[^{{]{{0,80}}<\|message\|>",
        "to=functions", "openai", "gpt-oss"),
    CallFormat("Gemma 4", rf"<\|tool_call>call:{_NAME}(?=\{{)", "<|tool_call>", "gemma4", "gemma4", "bare keys"),
    CallFormat("Kimi K2",
        r"(?:<\|tool_calls_section_begin\|>\s*+)?<\|tool_call_begin\|>\s*+(?:functions\.)?(?P<name>[\w.-]{1,128}):\d+"
        r"\s*+<\|tool_call_argument_begin\|>\s*+",
        "<|tool_call_argument_begin|>", "kimi_k2", "kimi_k2"),
    CallFormat("MiniMax M2", rf'(?:<minimax:tool_call>\s*+|(?<=</invoke>)\s*+)<invoke name="{_NAME}">',
        "<minimax:tool_call>", "minimax_m2", "minimax-m2", "tags"),
    CallFormat("Command", r"<\|START_ACTION\|>\s*+(?=[{\[])", "<|START_ACTION|>", "cohere_command3", None),
    CallFormat("Jamba", r"<tool_calls>\s*+(?=\[)", "<tool_calls>[", "jamba", None),
    CallFormat("Nemotron", r"<TOOLCALL>\s*+(?=\[\s*+\{)", "<TOOLCALL>", None, None),
    CallFormat("Granite", r"<\|tool_call\|>\s*+(?=[{\[])", "<|tool_call|>", "granite", None),
    CallFormat("Phi-4-mini", r"\bfunctools(?=\[\s*+\{)", "functools[", "phi4_mini_json", None),
    CallFormat("InternLM", r"<\|action_start\|> ?<\|plugin\|>\s*+(?=\{|\Z)",
        "<|action_start|>", "internlm", "interns1"),
)  # fmt: skip


def formats_of(template: str) -> list[str]:
    """The names of those that a chat template writes. Other families also put `<tool_call>` around theirs."""
    found = [each for each in FORMATS if each.in_template in template]
    specific = [each for each in found if not (each is HERMES or each.is_bare)]
    return [each.name for each in specific or [each for each in found if each is HERMES] or found]

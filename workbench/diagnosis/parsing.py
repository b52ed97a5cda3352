"""Is a tool call or the reasoning wrong as the model wrote it, or only as it was parsed?"""

from dataclasses import dataclass

from workbench.analysis import catalogue as kinds
from workbench.analysis.json_schema import call_problem
from workbench.analysis.kind import Nature
from workbench.analysis.reply_parts import offered_tools, raw_reply
from workbench.chat.call_formats import CallFormat
from workbench.chat.reasoning import find_thinking
from workbench.chat.tool_calls import find_calls
from workbench.diagnosis.fault import Fault
from workbench.diagnosis.search import OUTCOME_IF_SHOWN, Search, Steps
from workbench.schema.diagnosis import Experiment
from workbench.schema.trace import CallMade


@dataclass(frozen=True)
class Misparsed:
    """The model's own text was right. `format` is that of its call, and `None` for reasoning."""

    sentence: str
    format: CallFormat | None

    def advice(self, software: str | None) -> str:
        form = self.format
        flags = {
            "vLLM": f"`--enable-auto-tool-choice --tool-call-parser {form.vllm}`" if form else "`--reasoning-parser`",
            "SGLang": f"`--tool-call-parser {form.sglang}`" if form else "`--reasoning-parser`",
            "llama.cpp": "`--jinja` and the model's own template" if form else "`--jinja --reasoning-format deepseek`",
            "Ollama": f"a `TEMPLATE` or `PARSER` in the Modelfile that handles {'tool calls' if form else 'thinking'}",
        }
        if form and not form.sglang:
            flags["SGLang"] = "a parser for this format, and none is known"
        named = [software] if software in flags else list(flags)
        return " ".join(f"{name} needs {flags[name]}." for name in named)


def in_the_answer(fault: Fault) -> Misparsed | None:
    """What arrived as the answer is the model's raw text, so it can prove this by itself."""
    if fault.kind is kinds.REASONING_LEAKED and not fault.lane.is_tokenized:
        return Misparsed("The model marked the end of its reasoning, and the server did not split it off.", None)
    if fault.kind is kinds.TOOL_CALL_UNPARSED:
        return _well_formed(raw_reply(fault.lane)[0], fault, "The text holds a well-formed call")
    return None


def as_plain_completion(search: Search, rendered: str | None) -> Steps[Misparsed | None]:
    """No parser touches a plain completion of the same rendered prompt."""
    fault, title = search.fault, "the same rendered prompt as a plain completion"
    if not offered_tools(fault.lane) or not (fault.has(Nature.PARSING) or fault.kind is kinds.EMPTY_REPLY):
        return None
    if not rendered or (fault.lane.server and fault.lane.server.software == "Ollama"):
        search.skip(title, "the server does not take its rendered prompt back, or does not show it")
        return None
    # Markers are often special tokens, which a server leaves out unless it is told not to.
    keep = (
        {"skip_special_tokens": False} if fault.lane.server and fault.lane.server.software in ("vLLM", "SGLang") else {}
    )
    plain = {"template": "raw", "system": None, "prompt": rendered, "extra_body": (fault.given.extra_body or {}) | keep}
    trial = search.runner.run(title, plain)
    found = trial.lane and _well_formed(raw_reply(trial.lane)[0], fault, "A plain completion holds a well-formed call")
    outcome = OUTCOME_IF_SHOWN[not found] if trial.lane and trial.lane.finish != "error" else "inconclusive"
    detail = "the raw text holds a well-formed call" if found else trial.refusal or "the raw text holds no valid call"
    search.log.append(Experiment(name=title, outcome=outcome, detail=detail))
    yield
    return found or None


def _well_formed(text: str, fault: Fault, opening: str) -> Misparsed | None:
    tools = offered_tools(fault.lane)
    written = find_calls(text[thinking.end :] if (thinking := find_thinking(text)) else text, tools)
    if not written or any(each.call is None or call_problem(CallMade.of(each.call), tools) for each in written):
        return None
    return Misparsed(f"{opening} in {written[0].format.name}'s format, so the model did its part.", written[0].format)

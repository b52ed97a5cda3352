"""Is a tool call or the reasoning wrong as the model wrote it, or only as it was parsed?"""

from dataclasses import dataclass

from workbench.analysis import catalogue as kinds
from workbench.analysis.detectors.expectation import calls_missing
from workbench.analysis.json_schema import call_problem
from workbench.analysis.kind import Nature
from workbench.analysis.reply_parts import offered_tools, raw_reply
from workbench.analysis.text_finding import quotation
from workbench.chat.call_formats import FORMATS, CallFormat
from workbench.chat.reasoning import find_thinking, skips_thinking
from workbench.chat.tool_calls import call_without_its_marker, find_calls
from workbench.diagnosis.fault import Fault, Overrides, as_raw_prompt
from workbench.diagnosis.search import OUTCOME_IF_SHOWN, Search, Steps
from workbench.schema.diagnosis import Experiment
from workbench.schema.trace import CallMade, LaneTrace


@dataclass(frozen=True)
class Misparsed:
    """The model's own text was right. `format` is that of its call, and `None` for reasoning."""

    sentence: str
    format: CallFormat | None
    # There was no reasoning to split off.
    is_all_answer: bool = False
    # The server did return calls, so it has a parser.
    is_parsed: bool = False
    is_in_reasoning: bool = False

    def advice(self, software: str | None) -> str:
        if self.is_in_reasoning:
            return "Turn thinking off in `chat_template_kwargs`, or use a reasoning parser that ends at a tool call."
        if self.is_all_answer:
            return "Start the server with no reasoning parser, or with the one that is made for this model."
        form = self.format
        flags = {
            "vLLM": f"`--enable-auto-tool-choice --tool-call-parser {form.vllm}`" if form else "`--reasoning-parser`",
            "SGLang": f"`--tool-call-parser {form.sglang}`" if form else "`--reasoning-parser`",
            "llama.cpp": "`--jinja` and the model's own template" if form else "`--jinja --reasoning-format deepseek`",
            "Ollama": f"a `TEMPLATE` or `PARSER` in the Modelfile that handles {'tool calls' if form else 'thinking'}",
        }
        parsers = {"vLLM": form.vllm, "SGLang": form.sglang} if form else {}
        flags |= {name: "a parser for this format, and none is known" for name, each in parsers.items() if not each}
        named = [software] if software in flags else list(flags)
        needs = " ".join(f"{name} needs {flags[name]}." for name in named)
        if self.is_parsed:
            return (
                "The server has a tool call parser, which reads this wrongly. If it is the right one, update the "
                f"server, or report it with this trace. {needs}"
            )
        return needs


def in_the_answer(fault: Fault) -> Misparsed | None:
    """What arrived as the answer is the model's raw text, so it can prove this by itself."""
    # A prompt that turns thinking off has closed the reasoning, so no parser looks for any.
    is_turned_off = skips_thinking(fault.lane.prompt_text or "")
    if fault.kind is kinds.REASONING_LEAKED and not (fault.lane.is_tokenized or is_turned_off):
        return Misparsed("The model marked the end of its reasoning, and the server did not split it off.", None)
    if fault.finding.evidence.get("in_reasoning"):
        return Misparsed(
            f"{fault.finding.message} The model may not have closed its reasoning first.", None, is_in_reasoning=True
        )
    may_be_mistral = "[INST]" in (fault.lane.prompt_text or "[INST]")
    name = may_be_mistral and call_without_its_marker(fault.lane.text, offered_tools(fault.lane))
    if fault.kind is kinds.TOOL_CALL_UNPARSED and name:
        sentence = f"The text is a call to {quotation(name)} as Mistral's reads once special tokens are skipped."
        return Misparsed(sentence, next(each for each in FORMATS if each.name == "Mistral"))
    if fault.kind is kinds.TOOL_CALL_UNPARSED:
        return _well_formed(raw_reply(fault.lane)[0], fault, "The text")
    return None


def as_plain_completion(
    search: Search, rendered: str | None, sampler: Overrides | None = None
) -> Steps[Misparsed | None]:
    """No parser touches a plain completion of the same rendered prompt."""
    fault, title = search.fault, "the same rendered prompt as a plain completion"
    only_reasons = fault.kind is kinds.EMPTY_REPLY and bool(fault.lane.reasoning)
    lacks_a_call = fault.kind in (kinds.EMPTY_REPLY, kinds.EXPECTATION_FAILED)
    may_call = offered_tools(fault.lane) and (fault.has(Nature.PARSING) or lacks_a_call)
    if fault.kind.proves or not (may_call or only_reasons):
        return None
    if not rendered or (fault.lane.server and fault.lane.server.software == "Ollama"):
        search.skip(title, "the server does not take its rendered prompt back, or does not show it")
        return None
    # Markers are often special tokens, which a server leaves out unless it is told not to.
    keep = (
        {"skip_special_tokens": False} if fault.lane.server and fault.lane.server.software in ("vLLM", "SGLang") else {}
    )
    plain = as_raw_prompt(rendered) | {"extra_body": (fault.given.extra_body or {}) | keep}
    trial = search.runner.run(title, plain | (sampler or {}))
    raw, found = raw_reply(trial.lane)[0] if trial.lane else "", None
    thinking = find_thinking(raw, rendered)
    if thinking and not thinking.is_closed:
        detail = "the model never closes its reasoning"
    elif may_call and (found := _well_formed(raw, fault, "A plain completion")):
        detail = "the raw text holds a well-formed call"
    elif only_reasons and not thinking and trial.lane and _is_a_whole_answer(trial.lane, fault.lane):
        detail = "the raw text is an answer, with no reasoning"
        found = Misparsed("The model marks no reasoning, and the server takes its whole answer for that.", None, True)
    else:
        wanted = "valid call in a format that is known here" if may_call else "sign of a parser's fault"
        is_expected = fault.kind is kinds.EXPECTATION_FAILED
        detail = trial.refusal or (
            "the raw text lacks the call too" if is_expected else f"the raw text holds no {wanted}"
        )
    outcome = OUTCOME_IF_SHOWN[not found] if trial.lane and trial.lane.finish != "error" else "inconclusive"
    search.log.append(Experiment(name=title, outcome=outcome, detail=detail))
    yield
    return found


def _is_a_whole_answer(plain: LaneTrace, parsed: LaneTrace) -> bool:
    """A server may leave out markers that are special tokens, but then the text goes on past the reasoning."""
    return plain.finish == "stop" and plain.text.strip() == (parsed.reasoning or "").strip()


def _well_formed(text: str, fault: Fault, holder: str) -> Misparsed | None:
    tools = offered_tools(fault.lane)
    written = find_calls(text[thinking.end :] if (thinking := find_thinking(text)) else text, tools)
    made = [CallMade.of(each.call) for each in written if each.call]
    if not made or len(made) < len(written) or any(call_problem(each, tools) for each in made):
        return None
    is_expected, form = fault.kind is kinds.EXPECTATION_FAILED, written[0].format
    if is_expected and calls_missing(fault.lane, made):
        return None
    what = "what was expected," if is_expected else "a well-formed call"
    sentence = f"{holder} holds {what} in {form.name}'s format, so the model did its part."
    return Misparsed(sentence, form, is_parsed=bool(fault.lane.tool_calls))

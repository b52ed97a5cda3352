"""A trace without its prompts and replies, built from a list of what may stay. Anything not named here is left out."""

import re
from collections.abc import Callable

from pydantic import JsonValue

from workbench.analysis.catalogue import KINDS
from workbench.analysis.reproduction import reproduction
from workbench.analysis.verdict import run_verdict
from workbench.export.summary import fix_text
from workbench.inputs.traces import worded
from workbench.schema.diagnosis import Diagnosis, Experiment
from workbench.schema.results import CellResult, Grid, PromptLine
from workbench.schema.server import ServerExchange
from workbench.schema.settings import TEXTS, TRAITS
from workbench.schema.trace import Finding, LaneTrace, Tokens, Trace
from workbench.text.display import token_span
from workbench.text.names import distinct

LEFT_OUT = "[left out]"

Values = dict[str, JsonValue]

_SETTINGS = TRAITS.keys() - {*TEXTS, "api_key_env", "reference"}
_TEXT_SETTINGS = set(TEXTS) - {"reported"}
_ENVIRONMENT = {"workbench", "python", "platform", "torch", "transformers", "peft", "tokenizers", "gpu"}
# Not `token` or `byte`, which are pieces of the reply.
_FIGURES = {
    *("latent", "gap", "allowed", "agreement", "kl", "bits_a_byte", "loss", "best_loss", "rank", "probability"),
    *("nonfinite", "nan", "mean_logprob", "peak", "period", "repeats", "places", "count", "characters", "tokens"),
    *("took_ms", "pace_ms", "held_ms", "prompt_tokens", "window", "max_new_tokens", "padding", "near_tie", "status"),
    *("values", "tensors", "tokenizer_size", "embedding_rows", "matched", "unfilled", "largest_ratio", "median_ratio"),
}
_PARTS_OF_A_MODEL = {"module", "tensor"}
_CLOCKS_AND_COUNTS = ("nonfinite", "nan", "made_ms", "shown_ms", "shown_at", "part")
_SLUG = re.compile(r"[a-z0-9-]{1,32}")
_MODULE = re.compile(r"[\w.]{1,200}( \(\w+\))?", re.ASCII)


def without_text(trace: Trace) -> Trace:
    if trace.grid:
        return _test_without_text(trace, trace.grid)
    names = _lane_names(trace)
    lanes = [_lane(lane, names[lane.name]) for lane in trace.lanes]
    # The verdict on a report cannot be worked out again without it.
    about = f"{run_verdict(trace).text}. The report is left out." if reproduction(trace) else None
    return Trace(
        about=about,
        audit_only=trace.audit_only,
        case={"lanes": [{"name": lane.name, **lane.settings} for lane in lanes]},
        environment={name: value for name, value in trace.environment.items() if name in _ENVIRONMENT},
        lanes=lanes,
        findings=[_finding(each, names.get(each.lane)) for each in trace.findings],
        diagnoses=[worded(_diagnosis(each, names[each.lane])) for each in trace.diagnoses if each.lane in names],
    )


def _test_without_text(trace: Trace, grid: Grid) -> Trace:
    names = {name: f"lane {number}" for number, name in enumerate(grid.lanes, start=1)}
    kept = {"row", "repeat", "passed", "seconds", "retries", "failed_only_when_fast"}
    return Trace(
        about="Prompts, replies and the lanes' names are left out.",
        environment={name: value for name, value in trace.environment.items() if name in _ENVIRONMENT},
        lanes=[],
        grid=Grid(
            prompts=[PromptLine(text=LEFT_OUT, length=each.length) for each in grid.prompts],
            lanes=list(names.values()),
            references={names[one]: names[other] for one, other in grid.references.items() if {one, other} <= {*names}},
            **grid.model_dump(include={"repeats", "state"}),
        ),
        results=[
            CellResult(
                lane=names[each.lane],
                findings=list(map(_code, each.findings)),
                errors=list(map(_code, each.errors)),
                **each.model_dump(include=kept),
            )
            for each in trace.results
        ],
    )


def _lane_names(trace: Trace) -> dict[str | None, str]:
    """People name a lane after its prompt, so a name stays only if it shares no word with any text."""
    texts = [str(lane.settings.get(name) or "") for lane in trace.lanes for name in _TEXT_SETTINGS]
    texts += [b"".join(lane.reply_bytes()).decode(errors="ignore") + lane.text for lane in trace.lanes]
    text = " ".join(texts).casefold()
    words = set(re.findall(r"\w+", text))

    def quotes(name: str) -> bool:
        own = re.findall(r"[^\W\d]\w*|\d{3,}", name.casefold())
        return any(word in words or (word in text and (len(word) > 3 or not word.isascii())) for word in own)

    kept = (f"lane {number}" if quotes(lane.name) else lane.name for number, lane in enumerate(trace.lanes, 1))
    return dict(zip((lane.name for lane in trace.lanes), distinct(kept), strict=True))


def _lane(lane: LaneTrace, name: str) -> LaneTrace:
    settings = {setting: value for setting, value in lane.settings.items() if _may_stay(setting, value)}
    gaps = [each for each in lane.unobserved if each in Tokens.model_fields]
    if others := len(lane.unobserved) - len(gaps):
        gaps.append(f"{others} more (the list is left out, since it may quote text)")
    return LaneTrace(
        name=name,
        withheld="text",
        settings=settings,
        sources={setting: source for setting, source in lane.sources.items() if setting in settings},
        assumed=[each for each in lane.assumed if each in _SETTINGS],
        finish=lane.finish,
        unobserved=gaps,
        first_token_ms=lane.first_token_ms,
        forced=lane.forced,
        vocab_size=lane.vocab_size,
        tokens=_tokens(lane.tokens),
        server=lane.server
        and ServerExchange(**lane.server.model_dump(include={"url", "sent_key", "completion_tokens"})),
    )


def _may_stay(setting: str, value: JsonValue) -> bool:
    if setting == "template":
        return isinstance(value, str) and bool(re.fullmatch(r"[\w.@]{1,24}", value))
    return setting in _SETTINGS


def _tokens(tokens: Tokens) -> Tokens:
    """With the model at hand, exact logprobs, ranks or peaks would give the tokens away one by one."""
    return Tokens(
        id=[None] * len(tokens),
        bytes=[""] * len(tokens),
        entropy=[None] * len(tokens),
        logprob=[None if value is None else float(round(value)) for value in tokens.logprob],
        **{column: getattr(tokens, column) for column in _CLOCKS_AND_COUNTS},
    )


def _finding(finding: Finding, lane: str | None) -> Finding:
    kind = KINDS.get(finding.code)
    meaning = kind.meaning.split(". ")[0].rstrip(".") if kind else "This version does not know this kind of finding"
    evidence: Values = {
        name: value
        for name, value in finding.evidence.items()
        if (name in _FIGURES and isinstance(value, int | float))
        or (name in _PARTS_OF_A_MODEL and _if_it_is(_MODULE.fullmatch, value))
    }
    return Finding(
        code=_code(finding.code),
        severity=finding.severity,
        lane=lane,
        start=finding.start,
        end=finding.end,
        message=f"{meaning}{f' ({token_span(finding.span)})' if finding.span else ''}.",
        evidence=evidence,
        folded=[code for code in finding.folded if code in KINDS],
    )


def _diagnosis(diagnosis: Diagnosis, lane: str) -> Diagnosis:
    return Diagnosis(
        lane=lane,
        finding=_code(diagnosis.finding),
        cause=_if_it_is(_SLUG.fullmatch, diagnosis.cause) or "undetermined",
        trigger=_if_it_is(_SLUG.fullmatch, diagnosis.trigger),
        where=_if_it_is(_MODULE.fullmatch, diagnosis.where),
        fix=diagnosis.fix and _change(diagnosis.fix),
        verified=diagnosis.verified,
        experiments=[_experiment(each) for each in diagnosis.experiments if each.outcome != "skipped"],
        state=diagnosis.state,
        other_causes=[each for each in diagnosis.other_causes if _SLUG.fullmatch(each)],
        explains=[code for code in diagnosis.explains if code in KINDS],
        repeats=diagnosis.repeats,
    )


def _experiment(experiment: Experiment) -> Experiment:
    change = _change(experiment.change)
    name = fix_text(change) or "no setting changed"
    return Experiment(name=name, outcome=experiment.outcome, change=change, tokens=experiment.tokens)


def _change(overrides: Values) -> Values:
    return {
        setting: value if value is None or _may_stay(setting, value) else LEFT_OUT
        for setting, value in overrides.items()
        if setting in _SETTINGS | _TEXT_SETTINGS
    }


def _code(code: str) -> str:
    return code if code in KINDS else "unknown"


def _if_it_is(fits: Callable[[str], object], value: JsonValue) -> str | None:
    return value if isinstance(value, str) and fits(value) else None

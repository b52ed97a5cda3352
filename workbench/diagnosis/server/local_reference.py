"""Is it the model or the server? A local lane answers that, if it really is the same model on the same prompt."""

from dataclasses import dataclass, field

from workbench.analysis.catalogue import COLLAPSED_DISTRIBUTION, NONFINITE_LOGITS
from workbench.analysis.comparison import align
from workbench.analysis.kind import Nature
from workbench.analysis.lingering import lingering_symptom
from workbench.diagnosis.fault import Overrides, as_raw_prompt
from workbench.diagnosis.search import Search, Steps
from workbench.diagnosis.server.chance import confirm_by_alternating
from workbench.diagnosis.server.stages import first_difference, prompt_difference
from workbench.diagnosis.trials import Trial, TrialRunner, faults_of
from workbench.inputs.rerunning import lane_settings
from workbench.schema.causes import Cause
from workbench.schema.conversation import conversation
from workbench.schema.diagnosis import Experiment, Outcome
from workbench.schema.server import READS_GGUF, ServerExchange
from workbench.schema.settings import SAMPLER
from workbench.schema.trace import LaneTrace, Trace
from workbench.text.names import cached_repository


@dataclass
class LocalReference:
    """With no `differences`, the local lane is healthy and stands in for the server's."""

    name: str
    stage: str | None = None
    sentences: list[str] = field(default_factory=list)
    differences: list[str] = field(default_factory=list)
    # What the comparison proves other than `server`.
    cause: Cause | None = None
    prompts_differ: bool = False


def local_lane(trace: Trace, served: LaneTrace) -> LaneTrace | None:
    """The likeliest stand-in: the same model, and then the same prompt."""

    def unlike(lane: LaneTrace) -> list[bool]:
        other_model = bool(served.server and checkpoint_difference(served, served.server, lane))
        names = ("adapter", "quantization", "system", "prompt", "messages")
        return [other_model, *(lane.settings.get(name) != served.settings.get(name) for name in names)]

    local = (lane for lane in trace.lanes if lane.is_tokenized and lane.settings.get("model") and len(lane.tokens))
    return min(local, key=unlike, default=None)


def rendered_prompt(trace: Trace, served: LaneTrace) -> str | None:
    """The server's own, or a local lane's if the server counted as many tokens."""
    local = local_lane(trace, served)
    is_alike = local and served.prompt_length and not prompt_difference(served, local)
    return served.prompt_text or (local.prompt_text if local and is_alike else None)


def compare(search: Search, trace: Trace, local: LaneTrace) -> Steps[LocalReference]:
    served, reference = search.fault.lane, LocalReference(local.name)
    exchange, runner = (
        served.server or ServerExchange(url=""),
        TrialRunner(lane_settings(trace, local.name), search.runner.context),
    )
    aligned = _alignment(search, runner)
    trial = Trial(local, faults_of(trace, local.name))
    if aligned or not trial.is_whole or local.settings.get("mode") == "fast":
        trial = runner.run(f'"{local.name}" with the server\'s prompt and sampler', aligned)
    _note(search, f'locally, as "{local.name}"', aligned, trial)
    yield
    if trial.lane is None:
        reference.differences.append(f"the local lane could not be run: {trial.refusal}")
        return reference
    local = trial.lane
    weights = checkpoint_difference(served, exchange, local) or _quantization_difference(search, exchange, local)
    reference.differences += filter(None, [weights])
    prompt = yield from _same_prompt(search, local, reference, runner)
    stage, sentence = first_difference(served, local)
    if search.shows(trial) or (weights and exchange.software not in READS_GGUF):
        # Another prompt that happens to avoid the model's own fault, or another model's, proves nothing.
        reference.cause = None
    reference.stage = "the weights" if weights and not reference.cause else stage
    reference.sentences += filter(None, [sentence])
    reference.differences += filter(None, [prompt, _unhealthy(search, trial), _luck(search, local)])
    if not reference.differences and search.fault.kind in (NONFINITE_LOGITS, COLLAPSED_DISTRIBUTION):
        yield from _in_float16(search, runner, aligned, local, reference)
    if not reference.differences and not exchange.quantization:
        reference.sentences.append("The server reports no quantization, so it is taken to run the checkpoint as saved.")
    return reference


def _alignment(search: Search, runner: TrialRunner) -> Overrides:
    """What the local lane must change to be asked the same thing in the same way."""
    theirs, ours = search.runner.settings, runner.settings
    wanted = {
        name: value
        for name in (*SAMPLER, "stop", "tools", "chat_template_kwargs")
        if (value := getattr(theirs, name)) is not None
    }
    if (ours.max_new_tokens or 0) < (theirs.max_new_tokens or 0):
        wanted["max_new_tokens"] = theirs.max_new_tokens
    if conversation(theirs) != conversation(ours):
        wanted |= {"system": None, "messages": conversation(theirs)}
    is_raw = search.fault.lane.server and "prompt" in search.fault.lane.server.request
    wanted |= {"template": theirs.template or "raw"} if is_raw else {}
    wanted |= dict.fromkeys(("force", "prefix", "batch_with"))
    return {name: value for name, value in wanted.items() if getattr(ours, name) != value}


def checkpoint_difference(served: LaneTrace, exchange: ServerExchange, local: LaneTrace) -> str | None:
    theirs, ours = exchange.checkpoint or str(served.settings.get("model")), str(local.settings.get("model"))
    if exchange.software in READS_GGUF:
        return f"checkpoint: {exchange.software} runs {theirs} as a GGUF file, which is a converted copy"
    if exchange.models and not exchange.checkpoint and theirs not in exchange.models:
        return f"checkpoint: the server lists {', '.join(exchange.models[:3])} and the local lane has {ours}"
    if _plain_name(theirs) != _plain_name(ours):
        return f"checkpoint: the server has {theirs} and the local lane {ours}"
    adapter = local.settings.get("adapter")
    if _plain_name(str(adapter or "")) != _plain_name(exchange.adapter or ""):
        return f"adapter: the server has {exchange.adapter or 'none'} and the local lane {adapter or 'none'}"
    return (
        "revision: the local lane names one, and the server does not"
        if local.sources.get("revision") == "case"
        else None
    )


def _plain_name(name: str) -> str:
    return cached_repository(name) or name.rstrip("/").removesuffix("@main")


def _quantization_difference(search: Search, exchange: ServerExchange, local: LaneTrace) -> str | None:
    theirs = exchange.quantization or search.runner.settings.quantization
    saved = local.weights_audit.quantization if local.weights_audit else None
    ours = local.settings.get("quantization") or saved
    # Servers add their kernel's name, as in `gptq_marlin`.
    if (theirs or "").partition("_")[0] == (ours or "") or (not theirs and not local.settings.get("quantization")):
        return None
    return f"quantization: {theirs or 'none'} on the server and {ours or 'none'} in the local lane"


def _same_prompt(search: Search, local: LaneTrace, reference: LocalReference, runner: TrialRunner) -> Steps[str | None]:
    """How the prompts differ, or `None` once the fault has shown on the local lane's very prompt."""
    served = search.fault.lane
    if served.prompt_ids == local.prompt_ids:
        return None
    difference = prompt_difference(served, local)
    reference.prompts_differ = difference is not None
    # Ollama takes no ids. It takes text, and passes it on unchanged where its template is lost.
    as_text = served.server is not None and served.server.software == "Ollama"
    overrides = as_raw_prompt(local.prompt_text) if as_text else {}
    title, ids = "the local lane's prompt, sent to the server", None if as_text else local.prompt_ids
    trial = search.runner.run(title, overrides, prompt_ids=ids)
    if trial.lane and as_text and trial.lane.prompt_length != local.prompt_length:
        trial = Trial(None, [], "the server wrapped it in its own template")
    _note(search, title, {}, trial)
    yield
    if search.shows(trial):
        reference.prompts_differ = False
        reference.sentences.append("The server fails on the local lane's own prompt too.")
        return None
    is_healthy = trial.lane and not trial.faults and not _lingers(search, trial.lane)
    if difference and is_healthy and (yield from confirm_by_alternating(search, f"{title}, again", overrides, ids)):
        reference.cause = Cause.TEMPLATE
        reference.sentences.append("The server is healthy on the local lane's prompt, so it builds the prompt wrongly.")
    elif difference and not trial.lane and served.prompt_text:
        planted = as_raw_prompt(served.prompt_text)
        trial = runner.run("the server's prompt, run locally", _alignment(search, runner) | planted)
        _note(search, "the server's prompt, run locally", {}, trial)
        yield
        if search.shows(trial):
            reference.cause = Cause.TEMPLATE
            reference.sentences.append("The local lane gets the same fault once it is given the server's prompt.")
    return f"{difference.stage}: {difference.sentence}" if difference else "prompt ids: the server does not show them"


def _lingers(search: Search, lane: LaneTrace) -> bool:
    return search.fault.has(Nature.TOKEN_CHOICE) and lingering_symptom(lane, search.fault.kind) is not None


def _unhealthy(search: Search, trial: Trial) -> str | None:
    code, served = search.fault.kind.code, search.fault.lane
    if search.shows(trial):
        return f"the local lane has {code} too, so diagnose that lane"
    if errors := [fault.code for fault in trial.faults if fault.severity == "error"]:
        return f"the local lane is not healthy: it has {errors[0]}"
    if trial.lane and trial.lane.finish == "length" and len(trial.lane.tokens) <= search.fault.finding.span.start:
        return f'the local lane ends before token {search.fault.finding.span.start} of "{served.name}"'
    return None


def _luck(search: Search, local: LaneTrace) -> str | None:
    """A healthy server can wander into a loop that the local lane just misses."""
    if search.by_chance:
        return "seed: the fault comes and goes with it, so one healthy local run proves nothing"
    if not search.fault.has(Nature.TOKEN_CHOICE) or search.fault.kind is COLLAPSED_DISTRIBUTION:
        return None
    if search.runner.settings.temperature is None:
        return "sampler: the server's default is not known, so set `temperature`"
    step = align(search.fault.lane, local).divergence
    is_close = step is not None and step.other.rates_highly(step.one.piece, step.other.piece)
    return "the replies diverge at a near-tie, which rounding can tip" if is_close else None


def _in_float16(
    search: Search, runner: TrialRunner, aligned: Overrides, local: LaneTrace, reference: LocalReference
) -> Steps[None]:
    """Servers often run float16 unasked, and an overflow there is the model's."""
    dtype = search.fault.lane.server.dtype if search.fault.lane.server else None
    if local.settings.get("dtype") == "float16" or dtype not in (None, "float16", "half"):
        return
    overrides = aligned | {"dtype": "float16"}
    trial = runner.run(
        "locally in float16", overrides, search.fault.finding.model_copy(update={"code": NONFINITE_LOGITS.code})
    )
    overflows = NONFINITE_LOGITS.is_in(trial.faults)
    _note(search, "locally in float16", overrides, trial, "fault stays" if overflows else None)
    yield
    if overflows:
        reference.cause = Cause.FP16_OVERFLOW if dtype else None
        known = "as the server does" if dtype else "and the server does not tell its dtype"
        reference.differences.append(f"dtype: the local lane gives NaN once it runs in float16, {known}")


def _note(search: Search, name: str, change: Overrides, trial: Trial, outcome: Outcome | None = None) -> None:
    seen: Outcome = "fault stays" if search.shows(trial) else "new fault" if trial.faults else "fault gone"
    detail = trial.refusal or ", ".join(
        dict.fromkeys(fault.code for fault in trial.faults) if seen == "new fault" else ()
    )
    search.log.append(
        Experiment(name=name, change=change, outcome=outcome or (seen if trial.lane else "inconclusive"), detail=detail)
    )

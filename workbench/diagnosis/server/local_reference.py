"""Is it the model or the server? A local lane answers that, if it really is the same model on the same prompt."""

import re
from dataclasses import dataclass, field

from workbench.diagnosis.experiments import PICKED
from workbench.diagnosis.search import Search, Steps
from workbench.diagnosis.server.chance import holds_in_turns
from workbench.diagnosis.server.stages import first_difference, is_near_tie, prompt_difference
from workbench.diagnosis.trials import Overrides, Trial, TrialRunner, faults_of, lane_settings
from workbench.schema.case import SAMPLER
from workbench.schema.conversation import conversation
from workbench.schema.diagnosis import Experiment, Outcome
from workbench.schema.server import ServerExchange
from workbench.schema.trace import LaneTrace, Trace

_CACHED = re.compile(r"models--(.+?)--(.+?)/snapshots/")
_READS_GGUF = ("llama.cpp", "Ollama")


@dataclass
class Twin:
    """With no `differences`, the local lane is sound and stands in for the server's."""

    name: str
    stage: str | None = None
    sentences: list[str] = field(default_factory=list)
    differences: list[str] = field(default_factory=list)
    # What the comparison proves other than `server`.
    cause: str | None = None


def local_lane(trace: Trace, served: LaneTrace) -> LaneTrace | None:
    """The likeliest stand-in: the same model, and then the same prompt."""

    def unlike(lane: LaneTrace) -> list[bool]:
        other_model = bool(served.server and _checkpoint_difference(served, served.server, lane))
        names = ("adapter", "quantization", "system", "prompt", "messages")
        return [other_model, *(lane.settings.get(name) != served.settings.get(name) for name in names)]

    local = (lane for lane in trace.lanes if not lane.server and lane.settings.get("model") and len(lane.tokens))
    return min(local, key=unlike, default=None)


def compare(search: Search, trace: Trace, local: LaneTrace) -> Steps[Twin]:
    served, code, twin = search.subject.lane, search.subject.code, Twin(local.name)
    exchange, lab = (
        served.server or ServerExchange(url=""),
        TrialRunner(lane_settings(trace, local.name), search.lab.context),
    )
    aligned = _alignment(search, lab)
    trial = Trial(local, faults_of(trace, local.name))
    if aligned or not trial.is_whole or local.settings.get("mode") == "fast":
        trial = lab.run(f'"{local.name}" with the server\'s prompt and sampler', aligned)
    _note(search, f'locally, as "{local.name}"', aligned, trial)
    yield
    if trial.lane is None:
        twin.differences.append(f"the local lane could not be run: {trial.refusal}")
        return twin
    local = trial.lane
    weights = _checkpoint_difference(served, exchange, local) or _quantization_difference(search, exchange, local)
    twin.differences += filter(None, [weights])
    prompt = yield from _same_prompt(search, local, twin, same_weights=not weights)
    stage, sentence = first_difference(served, local)
    twin.stage = "the weights" if weights else stage
    twin.sentences += filter(None, [sentence])
    twin.differences += filter(None, [prompt, _unsound(search, trial), _luck(search, local)])
    if not twin.differences and code in ("nonfinite-logits", "collapsed-distribution"):
        yield from _in_float16(search, lab, aligned, local, twin)
    if not twin.differences and not exchange.quantization:
        twin.sentences.append("The server reports no quantization, so it is taken to run the checkpoint as saved.")
    return twin


def _alignment(search: Search, lab: TrialRunner) -> Overrides:
    """What the local lane must change to be asked the same thing in the same way."""
    theirs, ours = search.lab.settings, lab.settings
    wanted = {name: value for name in (*SAMPLER, "stop") if (value := getattr(theirs, name)) is not None}
    if (ours.max_new_tokens or 0) < (theirs.max_new_tokens or 0):
        wanted["max_new_tokens"] = theirs.max_new_tokens
    if conversation(theirs) != conversation(ours):
        wanted |= {"system": None, "messages": conversation(theirs)}
    is_raw = search.subject.lane.server and "prompt" in search.subject.lane.server.request
    wanted |= {"template": theirs.template or "raw"} if is_raw else {}
    wanted |= dict.fromkeys(("force", "prefix", "batch_with"))
    return {name: value for name, value in wanted.items() if getattr(ours, name) != value}


def _checkpoint_difference(served: LaneTrace, exchange: ServerExchange, local: LaneTrace) -> str | None:
    theirs, ours = exchange.checkpoint or str(served.settings.get("model")), str(local.settings.get("model"))
    if exchange.software in _READS_GGUF:
        return f"checkpoint: {exchange.software} runs {theirs} as a GGUF file, which is a converted copy"
    if exchange.models and not exchange.checkpoint and theirs not in exchange.models:
        return f"checkpoint: the server lists {', '.join(exchange.models[:3])} and the local lane has {ours}"
    if _plain_name(theirs) != _plain_name(ours):
        return f"checkpoint: the server has {theirs} and the local lane {ours}"
    if local.settings.get("adapter"):
        return "adapter: the local lane has one, and the server names none"
    return (
        "revision: the local lane names one, and the server does not"
        if local.sources.get("revision") == "case"
        else None
    )


def _plain_name(name: str) -> str:
    cached = _CACHED.search(name)
    return f"{cached[1]}/{cached[2]}" if cached else name.rstrip("/").removesuffix("@main")


def _quantization_difference(search: Search, exchange: ServerExchange, local: LaneTrace) -> str | None:
    theirs = exchange.quantization or search.lab.settings.quantization
    saved = local.audit.weights.quantization if local.audit and local.audit.weights else None
    ours = local.settings.get("quantization") or saved
    # Servers add their kernel's name, as in `gptq_marlin`.
    if (theirs or "").partition("_")[0] == (ours or "") or (not theirs and not local.settings.get("quantization")):
        return None
    return f"quantization: {theirs or 'none'} on the server and {ours or 'none'} in the local lane"


def _same_prompt(search: Search, local: LaneTrace, twin: Twin, *, same_weights: bool) -> Steps[str | None]:
    """How the prompts differ, or `None` once the fault has shown on the local lane's very ids."""
    served = search.subject.lane
    if served.prompt_ids == local.prompt_ids:
        return None
    difference = prompt_difference(served, local)
    if served.server and served.server.software == "Ollama":
        return difference or "prompt ids: Ollama does not show them"
    trial = search.lab.run("the local lane's prompt ids", {}, prompt_ids=local.prompt_ids)
    _note(search, "the local lane's prompt ids, sent to the server", {}, trial)
    yield
    if trial.shows(search.subject.code):
        twin.sentences.append("The server fails on the local lane's own prompt ids too.")
        return None
    is_sound = difference and same_weights and trial.lane and not trial.faults
    if is_sound and (yield from holds_in_turns(search, "those ids, again", None, local.prompt_ids)):
        twin.cause = "template"
        twin.sentences.append("On the local lane's prompt ids the server is sound, so it builds the prompt wrongly.")
    return difference or "prompt ids: the server does not show them"


def _unsound(search: Search, trial: Trial) -> str | None:
    code, served = search.subject.code, search.subject.lane
    if trial.shows(code):
        return f"the local lane has {code} too, so diagnose that lane"
    if errors := [fault.code for fault in trial.faults if fault.severity == "error"]:
        return f"the local lane is not sound: it has {errors[0]}"
    if trial.lane and trial.lane.finish == "length" and len(trial.lane.tokens) <= search.subject.finding.span.start:
        return f'the local lane ends before token {search.subject.finding.span.start} of "{served.name}"'
    return None


def _luck(search: Search, local: LaneTrace) -> str | None:
    """A sound server can wander into a loop that the local lane just misses."""
    if search.by_chance:
        return "seed: the fault comes and goes with it, so one sound local run proves nothing"
    if search.subject.code not in PICKED - {"collapsed-distribution"}:
        return None
    if search.lab.settings.temperature is None:
        return "sampler: the server's default is not known, so set `temperature`"
    return "the replies part at a near-tie, which rounding can tip" if is_near_tie(search.subject.lane, local) else None


def _in_float16(search: Search, lab: TrialRunner, aligned: Overrides, local: LaneTrace, twin: Twin) -> Steps[None]:
    """Servers often run float16 unasked, and an overflow there is the model's."""
    dtype = search.subject.lane.server.dtype if search.subject.lane.server else None
    if local.settings.get("dtype") == "float16" or dtype not in (None, "float16", "half"):
        return
    overrides = aligned | {"dtype": "float16"}
    trial = lab.run(
        "locally in float16", overrides, search.subject.finding.model_copy(update={"code": "nonfinite-logits"})
    )
    overflows = trial.shows("nonfinite-logits")
    _note(search, "locally in float16", overrides, trial, "fault stays" if overflows else None)
    yield
    if overflows:
        twin.cause = "fp16-overflow" if dtype else None
        known = "as the server does" if dtype else "and the server does not tell its dtype"
        twin.differences.append(f"dtype: the local lane gives NaN once it runs in float16, {known}")


def _note(search: Search, name: str, change: Overrides, trial: Trial, outcome: Outcome | None = None) -> None:
    seen: Outcome = "fault stays" if trial.shows(search.subject.code) else "new fault" if trial.faults else "fault gone"
    detail = trial.refusal or ", ".join(
        dict.fromkeys(fault.code for fault in trial.faults) if seen == "new fault" else ()
    )
    search.log.append(
        Experiment(name=name, change=change, outcome=outcome or (seen if trial.lane else "inconclusive"), detail=detail)
    )

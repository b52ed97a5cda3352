"""A server's files cannot be read, so plant the usual suspects in a local model until one gives its logprobs."""

import filecmp
import math
import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePath
from statistics import fmean

from workbench.analysis.storage import bits_of
from workbench.diagnosis.reference.samples import Sample, pooled
from workbench.diagnosis.reference.usual_suspects import UsualSuspect, neighbours, usual_suspects
from workbench.diagnosis.search import Steps
from workbench.diagnosis.server.local_reference import checkpoint_difference
from workbench.engines.interface import Planted, Rounding
from workbench.reference.config import as_pairs
from workbench.reference.rounding import Precision, expected_gap, rounding_of
from workbench.reference.scorer import MATTERS_NATS, NOTHING, Scorer
from workbench.schema.diagnosis import Experiment
from workbench.schema.errors import WorkbenchError
from workbench.schema.reference import Difference
from workbench.schema.server import READS_GGUF
from workbench.schema.trace import LaneTrace, Trace
from workbench.text.names import is_gguf

# A wrong suspect lowers a gap a little by chance. The right one takes it down to what rounding makes.
_MUST_FALL_TO, _NOISE_MARGIN, _NOISE_FLOOR = 0.8, 1.6, 0.005
# Where the server's rounding is not known, or only picks are seen.
_CLOSES = 0.3
_A_LEAD = 0.6
_FEWEST_MISSES = 5
_FINALISTS = _REFINEMENTS = 3
# llama.cpp rounds activations to 8 bits wherever the weights are quantized.
_ENGINE_NOISE = "8bit"


@dataclass
class ServerSearch:
    """The first two samples choose a suspect, and the others judge it."""

    scorer: Scorer
    samples: list[Sample]
    # The server's rounding, as far as the scorer does not share it. `None` where it is not known.
    rounding: Rounding | None
    log: list[Experiment]
    # A suspect that closed much of the gap, and not all.
    lead: str | None = None

    def gap(self, samples: list[Sample], suspect: UsualSuspect | None = None) -> float:
        try:
            return pooled([each.gap(self.scorer, self._planted(each, suspect)) for each in samples])
        except WorkbenchError:
            return math.inf

    def limit(self, samples: list[Sample]) -> float:
        rounding = self.rounding or rounding_of(Precision("bfloat16", "bfloat16"))
        return _NOISE_FLOOR + _NOISE_MARGIN * fmean(
            expected_gap(self.scorer, each.side.lane, rounding, each.question) for each in samples[:2]
        )

    def find(self) -> Steps[Difference | None]:
        first, choosing, judging = self.samples[:1], self.samples[:2], self.samples[2:]
        if len(judging) < 2 or (before := self.gap(self.samples)) <= _NOISE_FLOOR:
            why = "the server gave too few replies to judge by" if len(judging) < 2 else "there is no gap to explain"
            self.log.append(Experiment(name="the usual suspects", outcome="skipped", detail=why))
            return None
        gaps: dict[str, tuple[float, UsualSuspect]] = {}
        for suspect in usual_suspects(self.scorer, first[0].side.lane):
            gaps[suspect.title] = self.gap(first, suspect), suspect
            if gaps[suspect.title][0] < self.gap(first) / 20:
                break
        finalists = [each for _, each in sorted(gaps.values(), key=lambda pair: pair[0])[:_FINALISTS]]
        best = min(finalists, key=lambda each: self.gap(choosing, each), default=None)
        yield
        if not best:
            return None
        best = self._refined(best, choosing) if self.gap(choosing, best) < self.gap(choosing) * 0.95 else best
        before, after = self.gap(judging), self.gap(judging, best)
        is_proven = self._closes(before, after, judging) and self.gap(choosing, best) < self.gap(choosing)
        detail = (
            f"the closest of {len(gaps)} suspects. On {len(judging)} other prompts the gap goes from {before:.3f} to "
            f"{after:.3f}"
        )
        self.log.append(
            Experiment(
                name=f"planted: {best.title}", outcome="fault gone" if is_proven else "fault stays", detail=detail
            )
        )
        if not is_proven and after <= _A_LEAD * before and before - after > MATTERS_NATS:
            self.lead = f"Unproven: much of the gap closes if {best.title}. {best.advice}".strip()
        return self._difference(best, before, after) if is_proven else None

    def _refined(self, best: UsualSuspect, choosing: list[Sample]) -> UsualSuspect:
        for _ in range(_REFINEMENTS):
            if self.gap(choosing, best) <= self.limit(choosing) / _NOISE_MARGIN:
                break
            nearest = min(neighbours(best), key=lambda each: self.gap(choosing[:1], each), default=best)
            # Noise favours some neighbour, and a round value is likelier.
            if self.gap(choosing, nearest) >= 0.9 * self.gap(choosing, best):
                break
            best = nearest
        return best

    def _closes(self, before: float, after: float, samples: list[Sample]) -> bool:
        if not samples[0].side.has_logprobs:
            misses = sum(value > 0 for each in samples for value in each.gap(self.scorer, NOTHING).by_token.values())
            return misses >= _FEWEST_MISSES and after <= _CLOSES * before
        if before - after < MATTERS_NATS:
            return False
        return (after <= _MUST_FALL_TO * before and after <= self.limit(samples)) or (
            not self.rounding and after <= _CLOSES * before
        )

    def _planted(self, sample: Sample, suspect: UsualSuspect | None) -> Planted:
        if suspect is None:
            return NOTHING
        reply = sample.side.lane
        return suspect.plant(self.scorer.score(reply, sample.question).lane.prompt_ids, reply.prompt_length)

    def _difference(self, suspect: UsualSuspect, before: float, after: float) -> Difference:
        own = {name: self.scorer.about.config[name] for name in suspect.config or {}}
        sample = self.samples[0]
        return Difference(
            stage=suspect.stage,
            cause=suspect.cause,
            what=f"The server computes as if {suspect.title}.",
            where=next(iter(own), None),
            good=as_pairs(own),
            bad=as_pairs(suspect.config or {}),
            effect=self.scorer.effect(sample.side.lane, self._planted(sample, suspect), sample.question),
            matters=True,
            proof=f"Planted in the local model, it takes the gap to the server from {before:.3f} to {after:.3f} nats.",
            fix={"config": suspect.config} if suspect.config else None,
            advice=suspect.advice,
        )


def served_file(trace: Trace, served: LaneTrace) -> LaneTrace | None:
    """The local lane that holds the very weights that the server runs, as far as that can be told."""
    if not (server := served.server):
        return None
    local = [lane for lane in trace.lanes if lane.is_tokenized and lane.audit and lane.finish != "error"]
    if server.software not in READS_GGUF:
        return next(
            (lane for lane in local if server.checkpoint and not checkpoint_difference(served, server, lane)), None
        )
    files = [lane for lane in local if is_gguf(lane.settings.get("model")) and not is_misread(lane)]
    if (own := file_on_this_machine(served)) and own.is_absolute():
        return next((lane for lane in files if _is_same_file(own, str(lane.settings["model"]))), None)
    name = PurePath(server.file or server.checkpoint or "").name
    named = [lane for lane in files if PurePath(str(lane.settings["model"])).name == name]
    # Ollama and `--alias` hide the file's name, so there a third lane is taken to be that file.
    is_hidden = not is_gguf(server.checkpoint)
    return next(iter(named or [lane for lane in files if is_hidden and lane.name != served.reference]), None)


def is_misread(file: LaneTrace) -> bool:
    """llama.cpp refuses a file that lacks a matrix. If it runs this one, it reads it in another way than we do."""
    weights = file.weights_audit
    return weights is not None and any(name.endswith(".weight") for name in weights.missing.first)


def file_on_this_machine(served: LaneTrace) -> Path | None:
    name = served.server and served.server.file
    return Path(name) if name and os.access(name, os.R_OK) else None


def _is_same_file(file: Path, name: str) -> bool:
    """Or a copy of it, as Ollama's blob is."""
    with suppress(OSError, RuntimeError):
        other = Path(name).expanduser()
        return file.samefile(other) or filecmp.cmp(file, other, shallow=False)
    return False


def engine_rounding(server: Precision, file: LaneTrace) -> Rounding:
    is_packed = is_gguf(file.settings.get("model"))
    stored = file.weights_audit.stored_as if file.weights_audit else None
    storage = (_ENGINE_NOISE if bits_of(stored or "") else stored) if is_packed else server.storage
    return rounding_of(Precision(storage or "bfloat16", server.dtype))

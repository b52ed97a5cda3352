"""Walk the stages where one side can score, and measure what each difference does."""

from dataclasses import replace
from statistics import median

from workbench.analysis.comparison import Gap, gap_between
from workbench.analysis.storage import bits_of, worst_error
from workbench.engines.interface import Planted, Rounding
from workbench.reference.config import config_stage
from workbench.reference.layout import spare_rows
from workbench.reference.pairing import Pairing
from workbench.reference.positions import add_the_prompt, record_gap
from workbench.reference.prompts import on_tools, prompt_stages
from workbench.reference.rounding import Precision, allowed_gap, precision_of, rounding_of
from workbench.reference.sampler import by_picks, by_settings
from workbench.reference.scorer import MATTERS_NATS, NOTHING, Scorer
from workbench.reference.suspect import Examined, Suspect, examined, not_observed
from workbench.reference.two_servers import whole_reply
from workbench.reference.weights import weights_stage
from workbench.schema.causes import Cause
from workbench.schema.errors import WorkbenchError
from workbench.schema.reference import Against, Difference, Stage
from workbench.schema.settings import SAMPLER
from workbench.text.display import counted

_IN_THE_SERVER = "a server does not show it"
# A layer's output counts as diverged at this many times the error that rounding gives it.
_LAYER_MARGIN, _LAYER_FLOOR = 3, 1e-3
# Four bits move even SmolLM2-135M by under 1.6.
_RUINED_NATS, _USUALLY_ENOUGH_BITS = 2.5, 4


class Walk:
    """The side that can score reads the other's tokens. That is the reference, unless it is a server."""

    def __init__(self, pairing: Pairing) -> None:
        self._pairing, self._is_bad = pairing, pairing.good.can_score
        ours, self._other = (pairing.good, pairing.bad) if self._is_bad else (pairing.bad, pairing.good)
        self._ours, self._reply = ours, self._other.lane
        self.scorer = Scorer(pairing.asked_like(ours, self._other), pairing.context)
        # The other side's files, scored in the same way, tell its files from its arithmetic.
        self._twin = Scorer(self._other.given, pairing.context) if self._other.can_score else None
        self._precisions = [precision_of(ours), precision_of(self._other)]
        self._from_logprobs = self._other.has_logprobs
        self.against = Against(
            reference=pairing.good.lane.name,
            scored="lane" if self._is_bad else "reference",
            from_logprobs=self._from_logprobs,
            asked=list(pairing.asked),
        )

    def walk(self) -> Against:
        against = self.against
        self._measure_the_gap()
        stages = self._files()
        # The lane's own, unless the reference's is the coarser.
        by_lane = self._precisions[::-1] if self._is_bad else self._precisions
        against.rounding = str(max(by_lane, key=lambda each: rounding_of(each).weights))
        if self._are_rounded_alike():
            # LLM.int8 rounds the activations too, and equal weights do not undo that.
            self._precisions = [
                replace(each, storage="bfloat16") if bits_of(each.storage or "") not in (None, 8) else each
                for each in self._precisions
            ]
        suspects = [suspect for each in stages for suspect in each.suspects]
        planted = self._plant(suspects, is_other_model=against.weights is None and _is_other_model(suspects))
        stages += [self._engine(), self._sampler()]
        self._weigh_the_rest(suspects, planted, stages)
        self._refuse_ruin(stages)
        against.stages = [each.stage for each in stages]
        against.differences = [suspect.difference for each in stages for suspect in each.suspects]
        if self._twin and against.is_fault and self._reply.prompt_ids == self.scorer.about.lane.prompt_ids:
            self._look_inside(self._twin)
        return against

    def gap(self, planted: Planted = NOTHING, scorer: Scorer | None = None) -> Gap:
        if not (self._from_logprobs or self._other.picks_the_likeliest):
            return Gap({}, None)
        scored = (scorer or self.scorer).score(self._reply, planted).lane
        return gap_between(self._reply, scored, from_logprobs=self._from_logprobs)

    def _allowed(self, rounding: Rounding) -> float:
        rounding = replace(rounding, activations=max(rounding.activations, self.scorer.rounding.activations))
        return allowed_gap(self.scorer, self._reply, rounding, self.against.tokens, from_logprobs=self._from_logprobs)

    def _measure_the_gap(self) -> None:
        against, pairing = self.against, self._pairing
        self.scorer.score(self._reply, keep=self._twin is not None)
        changes_logits = self._is_bad and pairing.asked.keys() - {*SAMPLER, "stop"}
        as_it_is = Scorer(self._ours.given, pairing.context) if changes_logits else self.scorer
        gap = self.gap(scorer=as_it_is)
        record_gap(against, gap, self._reply, pairing.bad.lane)
        against.unasked_gap = self.gap().mean
        if self._twin:
            against.kl = as_it_is.score(self._reply, keep=True).kl_to(self._twin.score(self._reply, keep=True))

    def _files(self) -> list[Examined]:
        twin = self._twin
        stages = prompt_stages(self.scorer.about, self._reply, twin.about if twin else None, is_bad=self._is_bad)
        if not twin:
            return [*stages, not_observed("config", _IN_THE_SERVER), not_observed("weights", _IN_THE_SERVER)]
        if not stages[0].suspects:
            stages[0] = examined("prompt text", on_tools(self.scorer, twin))
        weights, self.against.weights = weights_stage(self.scorer, twin)
        if spare := spare_rows(self.scorer, self._reply):
            weights = examined("weights", [*spare, *weights.suspects])
        is_other_model = self.against.weights is None and _is_other_model(weights.suspects)
        config = (
            not_observed("config", "it is another model")
            if is_other_model
            else config_stage(self.scorer, twin, self._reply)
        )
        return [*stages, config, weights]

    def _are_rounded_alike(self) -> bool:
        """Quantization explains nothing between two files that hold the same quantized values."""
        layers, at_load = self.against.weights, self._ours.given.quantization or self._other.given.quantization
        if not layers or at_load:
            return False
        cells = ((error, (row, at)) for row, errors in enumerate(layers.errors) for at, error in enumerate(errors))
        usual = [error for error, place in cells if error is not None and place not in layers.standing_out]
        return bool(usual) and max(usual) <= worst_error()

    def _plant(self, suspects: list[Suspect], *, is_other_model: bool) -> Planted:
        """Each by itself. Returns all that could be planted."""
        everything = NOTHING
        for suspect in (each for each in suspects if each.planted and not is_other_model):
            difference, planted = suspect.difference, suspect.planted or NOTHING
            if (effect := self.scorer.effect(self._reply, planted)) is None:
                continue
            noise = rounding_of(*self._precisions) if suspect.may_be_rounding else Rounding()
            difference.effect, difference.matters = effect, effect > max(MATTERS_NATS, self._allowed(noise))
            host = "the reference" if self._is_bad else "this lane"
            difference.proof = f"Planted in {host}, it moves the logprobs by {effect:.3f} nats."
            if difference.only_layout and whole_reply(self._ours.lane) == whole_reply(self._reply):
                difference.matters = False
            everything |= planted
        return everything

    def _weigh_the_rest(self, suspects: list[Suspect], planted: Planted, stages: list[Examined]) -> None:
        against, twin = self.against, self._twin
        against.allowed = self._allowed(rounding_of(*self._precisions))
        if any(each.storage is None for each in self._precisions):
            against.allowed_unquantized = self._allowed(rounding_of(*self._precisions, if_unknown="bfloat16"))
        try:
            against.remaining = self.gap(planted).mean
        except WorkbenchError:
            against.remaining, planted = against.unasked_gap, NOTHING
        left, allowed = against.remaining, against.allowed
        if twin:
            left = self._between_the_files(twin, planted)
            stored = [replace(each, dtype=twin.about.precise_dtype) for each in self._precisions]
            allowed = self._allowed(rounding_of(*stored))
            against.remaining = left if self._shared_rows(twin).vocabulary_rows else against.remaining
        if twin and (apart := self._between_the_files(twin, NOTHING)) is not None and apart <= MATTERS_NATS:
            # Rescaling or reordering neurons changes two tensors, and nothing that the model computes.
            for difference in (each.difference for each in suspects if each.difference.matters):
                difference.matters, difference.proof = False, "Another difference undoes it."
        untested = [each.difference for each in suspects if each.difference.effect is None]
        is_quantized = any(each.is_quantized for each in self._precisions)
        # Nothing holds the scales of quantized activations against anything.
        is_all_seen = all(each.stage.state != "not observed" for each in stages[:4]) and not self._precisions[1].inputs
        # Of several that cannot be planted, other weights make the rest meaningless.
        for difference in [each for each in untested if each.stage == "weights"] or untested:
            if left is not None and (left > max(MATTERS_NATS, allowed) or (twin and not is_quantized)):
                difference.effect, difference.matters = left, left > max(MATTERS_NATS, allowed)
                verdict = "has no other explanation" if difference.matters else "is all that is left for it"
                difference.proof = f"It cannot be planted. A gap of {left:.3f} nats {verdict}."
        if any(each.matters for each in untested):
            against.remaining = None
        elif is_quantized and not untested and is_all_seen:
            # Nothing else differs, so the quantization gets the benefit of the doubt.
            against.allowed *= 2
        engine = stages[4].stage
        if not twin and against.remaining is not None:
            engine.state = "different" if against.is_unexplained else "same"
            engine.note = f"a gap of {against.remaining:.3f} nats is left, and rounding explains {against.allowed:.3f}"
            if not against.is_unexplained and against.remaining > (against.allowed_unquantized or against.allowed):
                engine.state, engine.note = "not observed", f"{engine.note} only if the server is quantized"

    def _refuse_ruin(self, stages: list[Examined]) -> None:
        """However coarse the rounding is, a model that it ruins has a fault."""
        against, precision = self.against, self._precisions[1]
        left, bits = against.remaining or 0, bits_of(precision.storage or "")
        if not (self._twin and bits and _RUINED_NATS < left <= (against.allowed or 0)):
            return
        if bits >= _USUALLY_ENOUGH_BITS or stages[3].stage.state != "same":
            against.allowed = _RUINED_NATS
            return
        what = f"The weights differ only by their rounding to {counted(bits, 'bit')}, and that ruins this model."
        ruin = Difference(stage="weights", cause=Cause.QUANTIZATION, what=what, effect=left, matters=True)
        stages[3], against.remaining = examined("weights", [Suspect(ruin)], stages[3].stage.note), None

    def _shared_rows(self, twin: Scorer) -> Planted:
        """Rows that pad one embedding take a little probability, and stand for no token."""
        rows = {each.about.lane.vocab_size or 0 for each in (twin, self.scorer)}
        return (
            Planted(vocabulary_rows=min(rows))
            if len(rows) > 1 and min(rows) >= len(twin.about.tokenizer.hf)
            else NOTHING
        )

    def _between_the_files(self, twin: Scorer, planted: Planted) -> float | None:
        shared = self._shared_rows(twin)
        return gap_between(
            twin.score(self._reply, shared).lane, self.scorer.score(self._reply, planted | shared).lane
        ).mean

    def _engine(self) -> Examined:
        if not self._twin:
            why = "without logprobs, only picks at `temperature: 0` can be judged"
            return not_observed("engine", "its parser keeps some tokens back" if self._other.lacks_tokens else why)
        if (audit := self._reply.audit) and audit.weights and audit.weights.missing.count:
            return not_observed("engine", "the tensors that it lacks get other random values at each load")
        gap, dtype = self.gap(scorer=self._twin).mean, self._precisions[1].dtype
        if gap is None:
            return not_observed("engine", "the lane has no logprobs")
        # The least change in an activation can move it to another step of its grid.
        own = replace(self._precisions[1], storage="float32")
        rounding = rounding_of(own, Precision("float32", self._twin.about.precise_dtype))
        allowed = allowed_gap(self._twin, self._reply, rounding, self.against.tokens)
        arithmetic = f"{dtype} with {own.inputs} activations" if own.inputs else dtype
        note = f"its own files in one plain pass give a gap of {gap:.3f} nats, and {arithmetic} explains {allowed:.3f}"
        return Examined(Stage(name="engine", state="different" if gap > allowed else "same", note=note))

    def _sampler(self) -> Examined:
        twin, good = self._twin, self.scorer.about.lane if self._is_bad else self._reply
        if not twin:
            return by_picks(self._pairing, good)
        if twin.about.is_gguf or self.scorer.about.is_gguf:
            return not_observed("sampler", "a GGUF file holds no generation config")
        return by_settings(self._pairing, good)

    def _look_inside(self, twin: Scorer) -> None:
        against, scored = self.against, self.scorer.score(self._reply, keep=True)
        if not any(each.stage != "sampler" for each in against.mattering) and not against.is_unexplained:
            return
        errors = scored.layer_errors(twin.score(self._reply, keep=True))
        stored = [replace(each, dtype=twin.about.precise_dtype) for each in self._precisions]
        # Equal tensors are rounded alike, so they add no noise. A merge rounds the few that it changes.
        is_exact = against.weights is None or (
            median(each for row in against.weights.errors for each in row if each is not None) == 0
            and bool(self.scorer.settings.adapters) == bool(twin.settings.adapters)
        )
        noise = Planted(rounding=self.scorer.rounding if is_exact else rounding_of(*stored))
        usual = scored.layer_errors(self.scorer.score(self._reply, noise, keep=True))
        against.layer_errors = [float(f"{each:.3g}") for each in errors.values()]
        beyond = (name for name, error in errors.items() if error > _LAYER_FLOOR + _LAYER_MARGIN * usual.get(name, 0))
        against.first_layer = next(beyond, None)
        add_the_prompt(against, self.scorer, twin, self._reply)


def _is_other_model(suspects: list[Suspect]) -> bool:
    return any(each.is_other_model for each in suspects)

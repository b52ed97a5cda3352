"""Any change can tip a reply into passing. These checks tell a cause from that luck."""

import re
from dataclasses import dataclass, field

from workbench.analysis.catalogue import MISSED_STOP
from workbench.analysis.chance import fewer_by_chance
from workbench.analysis.comparison import align
from workbench.analysis.markers import TURN_END
from workbench.chat.openai import items, read_turn
from workbench.diagnosis.evidence import differ_by_rounding
from workbench.diagnosis.fault import Overrides
from workbench.diagnosis.search import OUTCOME_IF_SHOWN, Judgement, Search, Steps, WorkingChange
from workbench.diagnosis.server.chance import confirm_by_alternating
from workbench.schema.causes import Cause
from workbench.schema.conversation import conversation, opens_with_system
from workbench.schema.diagnosis import Experiment
from workbench.schema.trace import LaneTrace

SEEDS = 8
# Several changes are tried, so each must do better than the usual 0.05.
_TELLING_P = 0.015
# How far rounding alone moves a likely token's logprob, in nats. A server may be quantized.
_ROUNDING, _UNKNOWN_ROUNDING = {"float32": 0.01, "float16": 0.1, "bfloat16": 0.5}, 0.5
_AFTER_THE_LOGITS = (Cause.SAMPLER, Cause.PARSER, Cause.STREAMER)
_STEERS = re.compile(r"response_format|json_schema|format|grammar|guided_\w+|structured_outputs|logit_bias|bad_words")
_TIPPED = "it passes, but only by tipping a close choice: the logprobs moved no more than rounding moves them"


@dataclass
class LuckCheck:
    search: Search
    # With nothing changed, on the other seeds.
    failures: int = field(default=SEEDS, init=False)

    @property
    def is_sampled(self) -> bool:
        return self.search.fault.lane.settings.get("temperature") != 0 and not self.search.fault.given.force

    @property
    def can_tell(self) -> bool:
        """If the lane seldom fails anyway, even a change that never fails proves nothing."""
        return fewer_by_chance(self.failures, 0, SEEDS) <= _TELLING_P

    def try_other_seeds(self) -> Steps[None]:
        shown = []
        for seed in self._seeds():
            trial = self.search.runner.run(f"another seed, {seed}", {"seed": seed})
            shown.append(self.search.read({}, trial)[0])
            yield
        self.failures = shown.count(True)
        outcome = OUTCOME_IF_SHOWN[self.failures > 0]
        detail = f"{self.failures} of {SEEDS} fail"
        self.search.log.append(Experiment(name=f"{SEEDS} other seeds", outcome=outcome, detail=detail))

    def confirm(self, tried: WorkingChange, lane: LaneTrace) -> Steps[Judgement]:
        """`lane` ran with the change, and passed."""
        if self._only_hides(lane):
            return "inconclusive", "it passes only because the reply is cut off before the excluded text"
        if lane.settings.get("temperature") != 0:
            return (yield from self._on_other_seeds(tried.title, tried.overrides))
        if not self.is_sampled and self._was_tipped(tried, lane):
            return "inconclusive", _TIPPED
        if not self.is_sampled and self._passes_when_reworded(tried):
            return "inconclusive", "it passes, but so does the same system prompt with one more word"
        # A server may give another reply each time, even when it is greedy.
        if lane.server and not (
            yield from confirm_by_alternating(self.search, f"{tried.title}, again", tried.overrides)
        ):
            return "inconclusive", "it passed once, and that did not repeat"
        return "fault gone", "at full length"

    def _passes_when_reworded(self, tried: WorkingChange) -> bool:
        is_of_wording = any(each.cause is Cause.PROMPT_WORDING for each in tried.changes)
        if not (is_of_wording and opens_with_system(turns := conversation(self.search.fault.given))):
            return False
        placebo = tried.overrides | {"system": f"{read_turn(turns[0]).text} Thanks."}
        trial = self.search.runner.run("the same system prompt with one more word", placebo)
        return self.search.read(placebo, trial)[0] is False

    def _only_hides(self, lane: LaneTrace) -> bool:
        """Cutting off a turn that should never have begun is a fix."""
        fault = self.search.fault
        is_excluded = "excludes" in items(fault.finding.evidence.get("checks"))
        is_cut = fault.lane.text.startswith(lane.text) and not TURN_END.fullmatch(
            fault.lane.text[len(lane.text) :].strip()
        )
        return is_excluded and is_cut and not MISSED_STOP.is_in(self.search.known)

    def _on_other_seeds(self, title: str, overrides: Overrides) -> Steps[Judgement]:
        failed, unchanged = 0, f"unchanged, it fails on {self.failures} of {SEEDS}"
        for tried, seed in enumerate(self._seeds(), start=1):
            trial = self.search.runner.run(f"{title}, seed {seed}", overrides | {"seed": seed})
            failed += self.search.read(overrides, trial)[0] is not False
            yield
            if fewer_by_chance(self.failures, failed, SEEDS) > _TELLING_P:
                return "inconclusive", f"it may pass by luck: it fails on {failed} of {tried} other seeds; {unchanged}"
        return "fault gone", f"and on {SEEDS - failed} of {SEEDS} other seeds; {unchanged}"

    def _was_tipped(self, tried: WorkingChange, lane: LaneTrace) -> bool:
        own = self.search.fault.lane
        aligned = align(own, lane)
        if not aligned.divergence or any(each.cause in _AFTER_THE_LOGITS for each in tried.changes):
            return False
        if "extra_body" in tried.overrides and _steering(own) != _steering(lane):
            return False
        if all(each.only_rounding for each in tried.changes):
            return differ_by_rounding(own, lane)
        return differ_by_rounding(own, lane, _ROUNDING.get(str(own.settings.get("dtype")), _UNKNOWN_ROUNDING))

    def _seeds(self) -> list[int]:
        own = self.search.runner.settings.seed or 0
        return [own ^ step for step in range(1, SEEDS + 1)]


def _steering(lane: LaneTrace) -> dict[str, object]:
    """The fields of its request that change the picks and no logprob."""
    request = lane.server.request if lane.server else {}
    return {name: value for name, value in request.items() if _STEERS.fullmatch(name)}

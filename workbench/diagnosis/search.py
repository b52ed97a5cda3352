"""Find the changes that remove a fault: rerun, one change at a time, then pairs."""

from collections.abc import Callable, Generator
from dataclasses import dataclass, field, replace
from itertools import combinations, islice
from typing import TypeVar

from workbench.diagnosis.experiments import EXPERIMENTS, LAST_RESORT, PICKED, Change, Changes, Fault
from workbench.diagnosis.trials import Overrides, Trial, TrialRunner, variant
from workbench.schema.diagnosis import Experiment, Outcome
from workbench.schema.trace import Finding, LaneTrace

_RERUNS_OF_A_FLICKER = 4
_OTHER_SEEDS = 2
_MOST_PAIRS = 8
# Two runs whose likeliest tokens stay this close in logprob differ only by rounding.
_ROUNDING_NATS = 1.0


T = TypeVar("T")
# Yields after each experiment, so that it can be shown, and returns its result.
Steps = Generator[None, None, T]


@dataclass(frozen=True)
class Cure:
    """One or two changes that remove the fault, and the full-length run that shows it, where they are a fix."""

    changes: tuple[Change, ...]
    trial: Trial

    @property
    def overrides(self) -> Overrides:
        return {name: value for change in self.changes for name, value in change.overrides.items()}

    @property
    def is_fix(self) -> bool:
        return all(change.is_fix for change in self.changes)


@dataclass
class Search:
    subject: Fault
    lab: TrialRunner
    known: set[str]
    log: list[Experiment] = field(default_factory=list)
    cures: list[Cure] = field(default_factory=list)
    by_chance: bool = False
    _near_misses: list[tuple[Change, Trial]] = field(default_factory=list)
    _failed: list[Change] = field(default_factory=list)

    @property
    def ruled_out(self) -> list[str]:
        return [change.title for change in self._failed]

    def repeat(self) -> Steps[tuple[int, int]]:
        """In how many of how many runs the fault showed, the first included."""
        subject = self.subject
        shown = [True, (yield from self.observe("unchanged rerun", {}))]
        # A stall belongs to a moment, so one repeat proves less.
        if not shown[-1] or subject.code == "slow-step":
            for _ in range(_RERUNS_OF_A_FLICKER - 1):
                shown.append((yield from self.observe("unchanged rerun", {}, fresh=True)))
        elif subject.code in PICKED and subject.lane.settings.get("temperature") != 0 and not subject.was_forced:
            for step in range(1, _OTHER_SEEDS + 1):
                seed = (self.lab.settings.seed or 0) ^ step
                shown.append((yield from self.observe(f"another seed, {seed}", {"seed": seed})))
            self.by_chance = not all(shown)
        return sum(shown), len(shown)

    def observe(self, title: str, overrides: Overrides, *, fresh: bool = False) -> Steps[bool]:
        """Whether the fault shows under these settings. It is logged, and never counted as a cure."""
        lab = self.lab.afresh() if fresh else self.lab
        trial = lab.run(title, overrides, self.subject.finding)
        # Alone, a lane that could not load beside others is refused outright.
        shows = trial.shows(self.subject.code) or (trial.lane is None and self.subject.code == "lane-failed")
        outcome: Outcome = "fault stays" if shows else "inconclusive" if trial.lane is None else "fault gone"
        self._note(title, overrides, outcome, "" if shows else trial.refusal, trial)
        yield
        return shows

    def singles(self, experiments: dict[str, Callable[[Fault], Changes]]) -> Steps[None]:
        for name, propose in experiments.items():
            changes = propose(self.subject)
            if isinstance(changes, list) and name == LAST_RESORT and self.cures:
                changes = "it is slow, and a cheaper change already worked"
            elif isinstance(changes, list) and self.by_chance and name != "sampler":
                changes = "the fault comes and goes with the seed, so any change could remove it by luck"
            if isinstance(changes, str):
                self.log.append(Experiment(name=name, outcome="skipped", detail=changes))
                continue
            for change in changes:
                if (yield from self._try((change,))):
                    break

    def pairs(self) -> Steps[None]:
        """First a change that swapped the fault for another, with what mends that one; then any two."""
        follow_ups = [(first, second) for first, trial in self._near_misses for second in self._for_new(first, trial)]
        one_of_each = {change.cause: change for change in reversed(self._failed)}.values()
        any_two = combinations(list(one_of_each)[::-1], 2)
        # A reply that is cut short would hide the fault rather than lose it.
        fair = (pair for pair in [*follow_ups, *any_two] if all(each.cause != "context-length" for each in pair))
        for pair in islice(fair, _MOST_PAIRS):
            if (yield from self._try(pair)) and self.cures[-1].is_fix:
                return

    def _for_new(self, first: Change, trial: Trial) -> list[Change]:
        if not first.is_fix or trial.lane is None:
            return []
        (given,) = variant(self.lab.settings, first.overrides).resolved().values()
        subject = replace(self.subject, finding=self._new_faults(trial)[0], lane=trial.lane, given=given)
        proposed = (
            change
            for propose in EXPERIMENTS.values()
            if isinstance(found := propose(subject), list)
            for change in found
        )
        return [change for change in proposed if not change.only_rounding and change.overrides != first.overrides]

    def _try(self, changes: tuple[Change, ...]) -> Steps[bool]:
        cure, title = Cure(changes, Trial(None, [])), " and ".join(change.title for change in changes)
        trial = self.lab.run(title, cure.overrides, self.subject.finding)
        outcome, detail = self._judge(changes, trial)
        if outcome == "fault gone" and cure.is_fix:
            trial = self.lab.run(f"{title}, at full length", cure.overrides)
            outcome, detail = self._judge(changes, trial)
            detail = detail or "at full length"
        self._note(title, cure.overrides, outcome, detail, trial)
        if outcome == "fault gone":
            self.cures.append(Cure(changes, trial))
        elif len(changes) == 1 and outcome == "new fault":
            self._near_misses.append((changes[0], trial))
        elif len(changes) == 1 and outcome == "fault stays":
            self._failed.append(changes[0])
        yield
        return outcome == "fault gone"

    def _judge(self, changes: tuple[Change, ...], trial: Trial) -> tuple[Outcome, str]:
        if trial.lane is None:
            return "inconclusive", f"it could not be run: {trial.refusal}"
        if any(fault.code == self.subject.code for fault in trial.faults):
            return "fault stays", ""
        if new := self._new_faults(trial):
            return "new fault", f"{', '.join(dict.fromkeys(fault.code for fault in new))} in its place"
        if trial.shows(self.subject.code):
            return "fault stays", "as part of another fault"
        if self.subject.code == "nonfinite-logits" and trial.lane.server and not trial.lane.server.logprobs:
            return "inconclusive", "the server gave no logprobs, so NaN could not be seen"
        if self.subject.lane.server and self.subject.code not in PICKED and not self.subject.is_reached_by(trial.lane):
            return "inconclusive", "the reply ended before the place of the fault"
        could_be_luck = self.subject.code in PICKED and all(change.only_rounding for change in changes)
        if could_be_luck and _differ_by_rounding(self.subject.lane, trial.lane):
            return "inconclusive", "the fault is gone, but only because rounding tipped a close choice"
        return "fault gone", ""

    def _new_faults(self, trial: Trial) -> list[Finding]:
        # A busy machine can stall any experiment.
        return [fault for fault in trial.faults if fault.code not in {*self.known, "slow-step"}]

    def _note(self, title: str, overrides: Overrides, outcome: Outcome, detail: str, trial: Trial) -> None:
        tokens = len(trial.lane.tokens) if trial.lane else None
        self.log.append(Experiment(name=title, change=overrides, outcome=outcome, detail=detail, tokens=tokens))


def _differ_by_rounding(one: LaneTrace, other: LaneTrace) -> bool:
    """Whether both gave nearly the same distributions for as long as they read the same tokens."""
    for index, (left, right) in enumerate(zip(one.tokens.id, other.tokens.id, strict=False)):
        for judge, rival in ((one, other), (other, one)):
            rival_rates = {token: logprob for token, _, logprob in rival.alternatives(index)}
            best = judge.alternatives(index)[:1]
            if not best or abs(best[0][2] - rival_rates.get(best[0][0], float("-inf"))) > _ROUNDING_NATS:
                return False
        if left != right:
            break
    return True

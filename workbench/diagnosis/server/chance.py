"""Guards against luck. A server has other users, replicas and caches, so one request proves little."""

from workbench.diagnosis.search import Search, Steps
from workbench.diagnosis.trials import Overrides
from workbench.schema.diagnosis import Experiment, Outcome

AT_ONCE = 8
_ROUNDS, _ALTERNATIONS = 2, 4
# Of 16 requests together and 16 alone, chance puts six failures all among the former less than once in a hundred.
_TELLING_FAILURES = 6


def holds_in_turns(
    search: Search, title: str, change: Overrides | None, prompt_ids: list[int] | None = None
) -> Steps[bool]:
    """Whether the fault keeps showing unchanged, and keeps away under `change`, when they take turns."""
    changed = bool(change or prompt_ids)
    rounds = _ALTERNATIONS if changed else 1
    for _ in range(rounds):
        held = _shows(search, title, {}) and not (changed and _shows(search, title, change or {}, prompt_ids))
        yield
        if not held:
            search.log.append(Experiment(name=title, outcome="inconclusive", detail="the outcome did not repeat"))
            return False
    outcome: Outcome = "fault gone" if changed else "fault stays"
    detail = f"in {rounds} of {rounds} turns" if changed else ""
    search.log.append(Experiment(name=title, outcome=outcome, detail=detail))
    return True


def failures_together(search: Search, rounds: int = 1) -> Steps[int]:
    title, failed = f"{AT_ONCE} requests at once", 0
    for _ in range(rounds):
        failed += sum(trial.shows(search.subject.code) for trial in search.lab.run_together(title, AT_ONCE))
        yield
    _note(search, title, failed, rounds * AT_ONCE)
    return failed


def needs_company(search: Search) -> Steps[bool]:
    if (yield from failures_together(search, _ROUNDS)) < _TELLING_FAILURES:
        return False
    title, failed = "as many requests, one at a time", 0
    for _ in range(_ROUNDS * AT_ONCE):
        failed += _shows(search, title, {})
        yield
    _note(search, title, failed, _ROUNDS * AT_ONCE)
    return not failed


def _shows(search: Search, title: str, overrides: Overrides, prompt_ids: list[int] | None = None) -> bool:
    trial = search.lab.afresh().run(title, overrides, search.subject.finding, prompt_ids=prompt_ids)
    return trial.shows(search.subject.code)


def _note(search: Search, title: str, failed: int, sent: int) -> None:
    outcome: Outcome = "fault stays" if failed else "fault gone"
    search.log.append(Experiment(name=title, outcome=outcome, detail=f"in {failed} of {sent}"))

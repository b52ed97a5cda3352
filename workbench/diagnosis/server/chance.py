"""Guards against luck. A server has other users, replicas and caches, so one request proves little."""

from workbench.diagnosis.evidence import why_out_of_sight
from workbench.diagnosis.fault import Overrides
from workbench.diagnosis.search import OUTCOME_IF_SHOWN, Search, Steps
from workbench.schema.diagnosis import Experiment

AT_ONCE = 8
_ROUNDS, _ALTERNATIONS = 2, 4
# Of 16 requests together and 16 alone, chance puts six failures all among the former less than once in a hundred.
_TELLING_FAILURES = 6


def confirm_by_alternating(
    search: Search, title: str, change: Overrides | None, prompt_ids: list[int] | None = None
) -> Steps[bool]:
    """Whether the fault keeps showing unchanged, and keeps away under `change`, when they take turns."""
    changed = bool(change or prompt_ids)
    rounds = _ALTERNATIONS if changed else 1
    for _ in range(rounds):
        held = _shows(search, title, {}) and not (changed and _fails(search, title, change or {}, prompt_ids))
        yield
        if not held:
            search.log.append(Experiment(name=title, outcome="inconclusive", detail="the outcome did not repeat"))
            return False
    detail = f"{rounds} times out of {rounds}, alternating with the unchanged request" if changed else ""
    search.log.append(Experiment(name=title, outcome=OUTCOME_IF_SHOWN[not changed], detail=detail))
    return True


def failures_together(search: Search, rounds: int = 1) -> Steps[int]:
    title, shown = f"{AT_ONCE} requests at once", list[bool | None]()
    for _ in range(rounds):
        shown += [search.read({}, trial)[0] for trial in search.runner.run_together(title, AT_ONCE)]
        yield
    _note(search, title, shown)
    return shown.count(True)


def only_fails_under_concurrency(search: Search) -> Steps[bool]:
    if (yield from failures_together(search, _ROUNDS)) < _TELLING_FAILURES:
        return False
    title, shown = "as many requests, one at a time", []
    for _ in range(_ROUNDS * AT_ONCE):
        shown.append(_shows(search, title, {}))
        yield
    _note(search, title, shown)
    return set(shown) == {False}


def _shows(search: Search, title: str, overrides: Overrides) -> bool | None:
    return search.read(overrides, search.runner.afresh().run(title, overrides, search.fault.finding))[0]


def _fails(search: Search, title: str, overrides: Overrides, prompt_ids: list[int] | None) -> bool:
    """For a change that has been judged already, and now only has to work again."""
    trial = search.runner.afresh().run(title, overrides, search.fault.finding, prompt_ids=prompt_ids)
    return trial.lane is None or search.shows(trial) or why_out_of_sight(search.fault, trial.lane) is not None


def _note(search: Search, title: str, shown: list[bool | None]) -> None:
    failed, counted = shown.count(True), len(shown) - shown.count(None)
    outcome = OUTCOME_IF_SHOWN[failed > 0] if counted else "inconclusive"
    detail = f"{failed} of {counted} fail" if counted else "no request got as far as the fault"
    search.log.append(Experiment(name=title, outcome=outcome, detail=detail))

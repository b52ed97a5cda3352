"""The search, on scripted trials: whatever the reruns give, it claims no more than they show."""

from unittest.mock import patch

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.traces import made_lane, made_trace, words
from workbench.diagnosis.diagnose import add_diagnoses
from workbench.diagnosis.trials import Trial, TrialRunner, faults_of
from workbench.engines.interface import RunContext
from workbench.schema.causes import Cause

LOOP = [" and", " so", " it", " goes", "."] * 12
# The same loop with a word changed each time round, which no exact repeat finds.
NEAR_LOOP = [
    piece for turn in range(12) for piece in (" and", " so", " it", " goes", " on", " and", " on", f" v{turn}")
]
NAN_AT_40 = {"nonfinite": [0] * 40 + [9] * 4, "logprob": [-1.0] * 40 + [None] * 4, "entropy": [2.0] * 40 + [None] * 4}
REPLIES = {
    "healthy": lambda: made_lane(words(60, 100)),
    "short": lambda: made_lane(words(4, 100)),
    "rambling": lambda: made_lane(words(60, 100), finish="length"),
    "loop": lambda: made_lane(LOOP, finish="length"),
    "near loop": lambda: made_lane(NEAR_LOOP, finish="length"),
    "nan": lambda: made_lane(words(44), columns=NAN_AT_40, finish="collapsed"),
    "empty": lambda: made_lane([" "]),
    "cut": lambda: made_lane([*words(8), b"\xe7"], finish="length"),
    "crash": lambda: made_lane(words(6), finish="error", error="Out of memory."),
}
BASE = {"model": "m", "prompt": "Hi", "temperature": 0, "dtype": "float16", "attention": "sdpa"}


def diagnosed(first, script, *, ignores=(), **given):
    """`script` takes a trial's overrides, and names its reply or gives `None` for one that cannot be run."""

    def reply(name, overrides):
        lane = REPLIES[name]()
        lane.settings = BASE | given | {key: value for key, value in overrides.items() if key not in ignores}
        return lane

    def scripted(_runner, _title, lanes, *_):
        if (name := script(lanes[0])) is None:
            return [Trial(None, [], "refused")]
        trace = made_trace(reply(name, lanes[0]))
        return [Trial(trace.lanes[0], faults_of(trace, "only"))]

    trace = made_trace(reply(first, {}))
    trace.case = BASE | given | {"lanes": [{"name": "only"}]}
    with patch.object(TrialRunner, "_run", scripted):
        *_, trace = add_diagnoses(trace, RunContext(), budget_s=60)
    return trace.diagnoses[0]


def when(setting, then, otherwise):
    return lambda overrides: then if setting in overrides else otherwise


def test_a_reply_that_reaches_the_place_without_the_fault_verifies():
    found = diagnosed("nan", when("attention", "healthy", "nan"))
    assert (found.cause, found.fix, found.verified) == ("attention-kernel", {"attention": "eager"}, True)


@pytest.mark.parametrize("led_there", ["nan", "short", None])
def test_a_reply_that_ends_before_the_fault_does_not(led_there):
    def script(overrides):
        return "nan" if "attention" not in overrides else led_there if "prefix" in overrides else "short"

    assert (diagnosed("nan", script).cause, diagnosed("nan", script).fix) == ("undetermined", None)


def test_an_override_that_did_not_take_effect_rules_nothing_out():
    found = diagnosed("nan", lambda _: "nan", ignores=["dtype"])
    assert {each.outcome for each in found.experiments if each.name.startswith("dtype")} == {"inconclusive"}
    assert "dtype" not in found.explanation[-1]


@pytest.mark.parametrize(("reply", "verified"), [("near loop", False), ("rambling", False), ("healthy", True)])
def test_a_penalty_is_a_fix_only_if_the_reply_is_then_healthy_and_ends(reply, verified):
    assert diagnosed("loop", when("repetition_penalty", reply, "loop")).verified is verified


def test_two_changes_that_work_only_together_and_fix_nothing_get_a_cause():
    def script(overrides):
        return "healthy" if overrides.keys() >= {"dtype", "adapter"} else "loop"

    found = diagnosed("loop", script, adapter="a")
    assert (found.state, found.fix) == ("done", None)


def test_reruns_that_could_not_be_made_are_not_counted():
    found = diagnosed("nan", lambda _: None)
    assert (found.cause, found.repeats) == ("undetermined", None)
    assert found.explanation[0].startswith("No rerun showed")


@settings(max_examples=400)
@given(
    st.sampled_from(["loop", "nan", "empty", "cut", "crash"]),
    st.fixed_dictionaries({}, optional={"adapter": st.just("a"), "temperature": st.just(1.5), "stop": st.just(["x"])}),
    st.data(),
)
def test_no_sequence_of_outcomes_crashes_it_or_verifies_a_fix_that_changes_nothing(first, given, data):
    seen = []

    def script(overrides):
        # Mostly the fault again, or the search would end at the first rerun.
        seen.append((overrides, data.draw(st.sampled_from([first] * (4 if overrides else 24) + [*REPLIES, None]))))
        return seen[-1][1]

    found = diagnosed(first, script, **given)
    assert (found.state, found.cause in list(Cause), found.verified) == ("done", True, found.fix is not None)
    if found.verified:
        whole = [name for overrides, name in seen if overrides == found.fix][-1]
        assert whole not in (first, None, "loop", "nan", "empty", "cut", "crash")
        assert whole != "near loop" or first != "loop"

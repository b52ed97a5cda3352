import pytest

from tests.support.traces import made_lane, made_trace
from workbench.analysis.verdict import run_verdict

NAMES = {0: b" cat".hex(), 1: b" dog".hex()}


def picking(name, token, runner_up):
    columns = {"top_ids": [None, [token, 1 - token]], "top_logprobs": [None, [-1.0, runner_up]]}
    return made_lane(["A", bytes.fromhex(NAMES[token])], name=name, columns=columns, alternative_bytes=NAMES)


@pytest.mark.parametrize(("runner_up", "near_tie"), [(-1.1, True), (-9.0, False)])
def test_divergence_says_whether_it_is_a_near_tie(runner_up, near_tie):
    (finding,) = made_trace(picking("a", 0, -1.1), picking("b", 1, runner_up)).findings
    assert (finding.code, finding.severity, finding.lane, finding.start) == ("lanes-diverge", "note", "b", 1)
    assert finding.evidence["near_tie"] is near_tie


def test_without_alternatives_a_near_tie_is_not_guessed():
    (finding,) = made_trace(made_lane(["a"], name="a"), made_lane(["b"], name="b")).findings
    assert finding.evidence["near_tie"] is None


def test_a_shorter_lane_or_another_cut_of_the_same_text_does_not_diverge():
    lanes = [made_lane(pieces, name=str(pieces)) for pieces in (["a", "b", "c"], ["a", "b"], ["ab", "c"])]
    assert made_trace(*lanes).findings == []


def test_the_verdict_counts_lanes_with_faults_and_not_notes():
    cut, failed = made_lane(["a"], name="cut", finish="length"), made_lane([], name="x", finish="error", error="Why.")
    assert run_verdict(made_trace(cut)).text == "No faults found in 1 lane"
    trace = made_trace(cut, failed)
    assert run_verdict(trace).text == "1 of 2 lanes has a fault"
    assert [(each.code, each.start) for each in trace.findings] == [("lane-failed", None), ("token-limit", 0)]


def test_lanes_with_different_tokenizers_diverge_where_their_texts_do():
    lanes = made_lane(["Hello", " big", " dog"], name="a"), made_lane(["Hel", "lo", " big", " cat"], name="b")
    (finding,) = made_trace(*lanes).findings
    assert (finding.start, '" cat" instead of " dog"' in finding.message) == (3, True)

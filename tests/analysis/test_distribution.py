import math

import pytest

from tests.support.traces import found, made_lane, made_trace, spans, words
from workbench.analysis.plain_text import text_findings
from workbench.analysis.verdict import lane_verdict, run_verdict

PHRASE = [" I", " am", " a", " fish", "."]


def test_what_follows_from_nan_is_folded_into_it():
    columns = {"logprob": [-1.0] * 5 + [None] * 40, "nonfinite": [0] * 5 + [50_000] * 40}
    (finding,) = found(words(5) + ["!"] * 40, columns=columns, finish="length")
    assert spans([finding]) == [("nonfinite-logits", 5, 45)]
    assert finding.folded == ["collapsed-distribution", "token-limit"]


def test_a_fault_before_the_nan_stands_on_its_own():
    columns = {"logprob": [-1.0] * 5 + [None], "nonfinite": [0] * 5 + [9]}
    assert spans(found([b"\xff", *words(5)], columns=columns)) == [("nonfinite-logits", 5, 6), ("invalid-utf8", 0, 1)]


def test_an_unobserved_logprob_is_neither_nan_nor_a_pass():
    unseen = {name: [None] * 5 for name in ("logprob", "entropy", "nonfinite")}
    trace = made_trace(made_lane(words(5), columns=unseen, unobserved=list(unseen)))
    assert trace.findings == []
    assert run_verdict(trace).tone == lane_verdict(trace, trace.lanes[0]).tone == "open"


def test_flat_takes_more_than_a_moment_of_doubt():
    assert spans(found(words(9), columns={"entropy": [2, 10, 10, 2, 8, 8, 8, 8, 8]})) == []
    assert spans(found(words(6), columns={"entropy": [2, 10, 10, 10, 10, 2]})) == [("collapsed-distribution", 1, 5)]
    assert spans(found(["</s>"], columns={"entropy": [math.log(50_000)]})) == [("collapsed-distribution", 0, 1)]


def test_forced_faults_are_not_blamed_on_the_distribution():
    findings = found([*words(4), b"\xff"], columns={"entropy": [10.8] * 5}, forced=5)
    assert [each.code for each in findings] == ["collapsed-distribution", "invalid-utf8"]


def test_a_loop_is_reported_once_under_its_shortest_period():
    (finding, _limit) = found(words(7) + PHRASE * 20, finish="length")
    assert (spans([finding]), finding.severity) == ([("repetition-loop", 7, 107)], "error")
    assert (finding.evidence["period"], finding.evidence["repeats"]) == (5, 20)


def test_a_whole_paragraph_can_loop():
    assert spans(found(words(200) * 3, finish="length")) == [("repetition-loop", 0, 600)]


def test_a_refrain_that_ends_is_healthy_and_a_long_one_is_a_warning():
    assert found(PHRASE * 8 + words(3)) == []
    assert [(each.code, each.severity) for each in found(PHRASE * 40 + words(3))] == [("repetition-loop", "warning")]


def test_a_reporters_loop_is_found_when_replayed():
    assert spans(found(["!"] * 60, forced=60)) == [("collapsed-distribution", 0, 60)]


@pytest.mark.parametrize(
    "unit", [["0"], ["0", ",", " "], ["|", " -", " "], [" 0", "x", "00", ","], [b"\xf0\x9f", b"\x8e\x89"]]
)
def test_filler_is_healthy_until_the_model_cannot_leave_it(unit):
    assert spans(found(unit * (96 // len(unit)), finish="length")) == []
    assert spans(found([*unit * (300 // len(unit)), " done"])) == []
    ((code, start, end),) = spans(found(unit * (300 // len(unit)), finish="length"))
    assert (code in ("repetition-loop", "collapsed-distribution"), end - start >= 299) == (True, True)


def test_blind_certainty_is_a_lock_even_on_a_digit():
    assert spans(found(["0"] * 40, columns={"logprob": [0.0] * 40}, finish="length")) == [
        ("collapsed-distribution", 0, 40)
    ]
    assert spans(found(["0"] * 40, columns={"logprob": [-0.7] + [0.0] * 39}, finish="length")) == []


def test_tables_and_grids_of_empty_values_are_healthy():
    assert found(["|", " Name", " |", " to", " do", " |", "\n"] * 10, forced=70) == []
    assert found([*["[", *["None", ",", " "] * 7, "None", "],", "\n"] * 8, "]"]) == []


@pytest.mark.parametrize("unit", [[" the"], [" no", ","], [" 好"], PHRASE, ["!"], ["0", ","], ["\n", "-", " item"]])
@pytest.mark.parametrize("times", [3, 12, 27, 90])
def test_a_run_and_a_scan_agree_on_the_same_text(unit, times):
    pieces = words(5) + unit * times
    in_a_run = {(each.code, each.severity) for each in found(pieces, finish="length") if each.severity != "note"}
    assert in_a_run == {(each.code, each.severity) for each in text_findings("".join(pieces), cut_off=True)}


@pytest.mark.parametrize("cut_off", [True, None])
def test_27_repeats_of_a_word_up_to_the_limit_are_a_loop(cut_off):
    assert [each.code for each in text_findings("It is" + " so" * 27, cut_off=cut_off)] == ["repetition-loop"]

import pytest

from tests.support.traces import found, spans, words


@pytest.mark.parametrize(
    "steps",
    [
        [50] * 20 + [900] + [50] * 20,
        [10] * 20 + [600, 10, 700] + [10] * 20,
        [30_000] + [50] * 20,
        [4_000] * 20,
        [50 + index for index in range(3000)],
    ],
    ids=["one hiccup", "two hiccups", "a long prompt", "a slow machine", "a growing context"],
)
def test_these_are_not_stalls(steps):
    assert found(words(len(steps)), steps=steps) == []


@pytest.mark.parametrize(
    ("steps", "span"),
    [
        ([50] * 20 + [3_000] + [50] * 20, (20, 21)),
        ([50, 3_000] + [50] * 20, (1, 2)),
        ([2_000] * 20 + [40_000], (20, 21)),
        ([50] * 12 + [800] * 60, (12, 72)),
    ],
    ids=["one long step", "at the start", "on a slow machine", "slow from then on"],
)
def test_a_stall_is_measured_against_the_lanes_own_pace(steps, span):
    assert spans(found(words(len(steps)), steps=steps)) == [("slow-step", *span)]


def held(count, last):
    return {"shown_ms": [50.0] + [last] * count}


def test_text_released_in_one_lump_was_held_back():
    (finding,) = found(words(61), columns=held(60, 3050.0))
    assert spans([finding]) == [("text-held-back", 1, 61)]
    assert finding.message == (
        "The model kept pace, but TextStreamer (assumed) showed nothing for 60 tokens (3.0 s): it waits for a space."
    )
    assert found(words(41), columns=held(40, 2050.0)) == []


def test_text_that_is_still_waiting_is_reported_live():
    assert spans(found(words(61), columns=held(60, None), finish=None)) == [("text-held-back", 1, 61)]


def test_text_lost_by_a_strict_streamer_or_never_watched_is_not_held():
    assert found(words(61), columns=held(60, None), settings={"streamer": "strict"}) == []
    assert found(words(61), columns={"shown_ms": [None] * 61}) == []


@pytest.mark.parametrize(
    ("piece", "fields"),
    [("<pad>", {"special_ids": [1]}), ("\n", {}), ("\u200b", {})],
    ids=["special", "line breaks", "zero width"],
)
def test_tokens_that_show_nothing(piece, fields):
    assert spans(found(["Hi"] + [piece] * 60, finish="length", **fields)) == [("invisible-tokens", 1, 61)]


def test_indents_and_paragraph_breaks_are_not_invisible():
    assert found(["if", *[" "] * 60, "x", *["\n"] * 4, "y"]) == []

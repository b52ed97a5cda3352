import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.traces import found, spans
from workbench.text import utf8

SPLIT = [b"a", b" \xe7", b"\xa8", b"\x8b", b"."]
AWKWARD = st.lists(
    st.sampled_from([0x41, 0x80, 0xA0, 0xBF, 0xC0, 0xC3, 0xE0, 0xE7, 0xED, 0xF0, 0x9F, 0xFF]), max_size=3
)


@given(pieces=st.lists(AWKWARD.map(bytes), max_size=12))
def test_bad_bytes_are_exactly_those_that_python_rejects(pieces):
    data, scan = b"".join(pieces), utf8.scan(pieces)
    bad = [*scan.invalid, *filter(None, [scan.unfinished])]
    assert len(bad) == data.decode(errors="replace").count("\ufffd")
    if bad:
        with pytest.raises(UnicodeDecodeError) as raised:
            data.decode()
        assert (bad[0].data[0], bad[0].reason) == (data[raised.value.start], raised.value.reason)
        assert bad[0].data in b"".join(pieces[bad[0].tokens.start : bad[0].tokens.stop])


@pytest.mark.parametrize(
    ("streamer", "severity"), [(None, "note"), ("incremental", "note"), ("strict", "error"), ("per-token", "error")]
)
def test_a_split_character_is_not_invalid(streamer, severity):
    (finding,) = found(SPLIT, settings={"streamer": streamer})
    assert (finding.code, finding.severity, finding.span) == ("split-character", severity, range(1, 4))
    assert (finding.evidence["byte"], finding.evidence["reason"]) == ("0xe7", "unexpected end of data")
    assert ("(assumed)" in finding.message) == (streamer is None)


def test_bytes_that_never_form_a_character():
    (finding,) = found([b"a", b"\xe7", b"\xa8", b"b"])
    assert spans([finding]) == [("invalid-utf8", 1, 3)]
    assert "can't decode byte 0xe7: invalid continuation byte" in finding.message


def test_a_replacement_character_that_was_meant_is_valid():
    assert found(["a", "\ufffd"]) == []


@pytest.mark.parametrize(("finish", "severity"), [("length", "warning"), ("stop", "error")])
def test_a_reply_that_ends_inside_a_character(finish, severity):
    finding = found(SPLIT[:3], finish=finish)[0]
    assert (finding.code, finding.severity, finding.span) == ("truncated-character", severity, range(1, 3))


def test_a_stop_token_does_not_turn_truncated_into_invalid():
    assert spans(found([b"\xe7", b"</s>"], special_ids=[1])) == [("truncated-character", 0, 1)]


@pytest.mark.parametrize("finish", [None, "cancelled"])
def test_an_unfinished_character_is_no_fault_until_the_reply_is_over(finish):
    assert found(SPLIT[:3], finish=finish) == []


def test_many_bad_places_are_counted_and_not_all_listed():
    findings = found([piece for n in range(20) for piece in [b"\xff", *(f" {n}w{i}" for i in range(20))]])
    assert len(findings) == 5
    assert "15 more" in findings[-1].message

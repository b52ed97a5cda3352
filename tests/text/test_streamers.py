import sys

import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st
from transformers import TextStreamer

from workbench.checkpoints.tokenizer import streamer_releases_words
from workbench.text.streamers import make_streamer

FRAGMENTS = [
    *["the", " word", " ", "  ", "\n", "\n\n", "\t", "42", ".", '{"a":', '\\"', "<br>", "e\u0301", "\ufffd"],
    *["程", "序。", "かな", "한글", "สวัสดี", "🎉", "𠀀", "</s>", "<|im_end|>", "<|endoftext|>"],
]


class Real(TextStreamer):
    shown = ""

    def on_finalized_text(self, text, stream_end=False):
        self.shown += text


def counts(name, pieces):
    streamer = make_streamer(name, releases_words=False)
    return [*map(streamer.put, pieces), streamer.end()]


@given(fragments=st.lists(st.sampled_from(FRAGMENTS), min_size=1, max_size=25))
@example(fragments=['{"a":', "程", "🎉", " word", ".", "\n", "the"])
def test_each_token_is_shown_when_the_real_textstreamer_shows_it(tokenizer, fragments):
    vocabulary, ids = tokenizer.vocabulary, tokenizer.ids("".join(fragments))
    pieces = [b"" if token in vocabulary.special_ids else vocabulary.bytes_of(token) for token in ids]
    real = Real(tokenizer.hf, skip_special_tokens=True)
    ours = make_streamer("transformers", releases_words=streamer_releases_words())

    # SentencePiece's decoder drops the space that opens a line, so spaces are not compared.
    def ink(tokens):
        return b"".join(pieces[:tokens]).replace(b" ", b"")

    for taken, token in enumerate(ids, start=1):
        real.put(torch.tensor([token]))
        shown, on_screen = ours.put(pieces[taken - 1]), real.shown.encode().replace(b" ", b"")
        assert on_screen.startswith(ink(shown))
        next_with_ink = next((count for count in range(shown, taken + 1) if ink(count) != ink(shown)), None)
        if next_with_ink and not pieces[next_with_ink - 1].endswith(b" "):
            assert len(on_screen) < len(ink(next_with_ink))
    assert ours.end() == len(ids)


@pytest.mark.parametrize("releases_words", [False, True])
def test_a_token_costs_the_same_however_much_is_held(releases_words):
    def calls_for_one_more(held):
        streamer, calls = make_streamer("transformers", releases_words=releases_words), []
        for _ in range(held):
            streamer.put(b'":')
        sys.setprofile(lambda *_: calls.append(1))
        try:
            assert streamer.put(b"a") == 0
        finally:
            sys.setprofile(None)
        return len(calls)

    assert calls_for_one_more(10) == calls_for_one_more(10_000)


def test_the_other_streamers_on_a_split_character():
    pieces = [b"a", b" \xe7", b"\xa8", b"\x8b", b"b"]
    assert counts("incremental", pieces) == [1, 1, 1, 4, 5, 5]
    assert counts("strict", pieces) == [1, 1, 1, 1, 1, 1]
    assert counts("per-token", pieces) == [1, 2, 3, 4, 5, 5]

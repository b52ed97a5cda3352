import base64
from pathlib import Path

import pytest
import sentencepiece
from hypothesis import assume, example, given
from hypothesis import strategies as st
from transformers import AutoTokenizer

from tests.support import models
from workbench import WorkbenchError
from workbench.checkpoints.exact_encoding import encode_exact
from workbench.text.utf8 import is_whole
from workbench.text.vocabulary import read_vocabulary


@given(text=st.text(min_size=1))
@example(text="Python 程序 👨‍👩‍👧 naïve\r\n\ttabs  and   spaces ")
@example(text=" leading, e\u0301 decomposed, ▁ and Ġ literal, <0x41>, \ufffd")
@example(text="a</s>b<|im_end|> c<|endoftext|>[INST]d")
def test_the_bytes_of_a_texts_tokens_join_to_that_text(tokenizer, text):
    # SmolLM2 has no token for a few bytes.
    assume(all(bytes([byte]) in tokenizer.vocabulary.ids for byte in text.encode()))
    assert tokenizer.vocabulary.join(tokenizer.ids(text)) == text.encode()


def test_every_whole_token_agrees_with_the_tokenizers_own_decoding(tokenizer):
    (anchor,) = tokenizer.ids("a")
    whole = {token: piece for token, piece in tokenizer.vocabulary.pieces.items() if is_whole(piece)}
    decoded = tokenizer.hf.backend_tokenizer.decode_batch([[anchor, token] for token in whole], False)
    assert decoded == ["a" + piece.decode() for piece in whole.values()]


def test_ordinary_text_gets_the_tokenizers_own_tokens(tokenizer):
    text = " The quick brown fox writes 程序."
    assert tokenizer.ids(text) == tokenizer.hf.encode(text, add_special_tokens=False)


def test_qwens_bytes_are_those_its_makers_published(tokenizers):
    lines = map(str.split, Path(tokenizers["qwen"], "qwen.tiktoken").read_text().splitlines())
    published = {int(rank): base64.b64decode(data) for data, rank in lines}
    pieces = read_vocabulary(AutoTokenizer.from_pretrained(tokenizers["qwen"])).pieces
    assert {token: pieces[token] for token in published} == published
    assert sum(not is_whole(piece) for piece in pieces.values()) == 1448


def test_mistrals_byte_tokens_are_those_of_sentencepiece(tokenizers):
    original = sentencepiece.SentencePieceProcessor(str(Path(tokenizers["mistral"], "tokenizer.model")))
    vocabulary = read_vocabulary(AutoTokenizer.from_pretrained(tokenizers["mistral"]))
    assert vocabulary.join([token for token in range(len(original)) if original.is_byte(token)]) == bytes(range(256))


@pytest.mark.slow
def test_an_added_token_is_plain_text_in_a_byte_level_vocabulary():
    stock = AutoTokenizer.from_pretrained(models.GPT2)
    stock.add_tokens(["<café>"])
    assert read_vocabulary(stock).bytes_of(len(stock) - 1) == "<café>".encode()


@pytest.mark.slow
def test_text_that_the_vocabulary_cannot_spell_is_refused_and_not_dropped():
    stock = AutoTokenizer.from_pretrained(models.SMOL)
    with pytest.raises(WorkbenchError, match=r"U\+0004"):
        encode_exact("a\x04b", stock, read_vocabulary(stock))

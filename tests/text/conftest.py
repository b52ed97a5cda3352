import pytest
from transformers import AutoTokenizer

from workbench.checkpoints.tokenizer import Tokenizer
from workbench.text.vocabulary import read_vocabulary


@pytest.fixture(scope="package", params=["smol", "gpt2", "mistral", "qwen"])
def tokenizer(request, tokenizers):
    stock = AutoTokenizer.from_pretrained(tokenizers[request.param])
    return Tokenizer(stock, read_vocabulary(stock))

"""A template that is rendered again gives what transformers gives."""

import pytest
from transformers import AutoTokenizer

from tests.support import models
from workbench.checkpoints.jinja import apply_template

TURNS = [{"role": "user", "content": "Hi"}]


@pytest.fixture(scope="module")
def tokenizer():
    return AutoTokenizer.from_pretrained(models.SMOL)


def test_whatever_a_template_reads_is_read_again(tokenizer):
    template = "{{ eos_token }} {{ messages[0].content }} {{ mood }}"
    for end, text, mood in [
        ("<a>", "Hi", 1),
        ("<b>", "Hi", 1),
        ("<b>", "Ho", 1),
        ("<b>", "Ho", True),
        ("<a>", "Hi", 1),
    ]:
        tokenizer.eos_token = end
        turns = [{"role": "user", "content": text}]
        assert apply_template(tokenizer, turns, template, {"mood": mood}) == f"{end} {text} {mood}"


def test_a_template_that_reads_the_clock_is_never_stale(tokenizer):
    first, second = (apply_template(tokenizer, TURNS, "{{ strftime_now('%s.%f') }}", {}) for _ in range(2))
    assert float(first) < float(second)

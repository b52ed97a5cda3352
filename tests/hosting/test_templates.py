"""A stranger's Jinja."""

import psutil
import pytest
from transformers import AutoTokenizer

from tests.support import models
from tests.support.stock import case, only, run
from workbench.checkpoints import jinja
from workbench.engines.interface import RunContext
from workbench.policy.access import Access
from workbench.policy.public import PublicPolicy
from workbench.runner import stream

TURNS = [
    {"role": "system", "content": " Be brief.\r\n"},
    {"role": "user", "content": '程序 🙂 "quoted" \\ <b>\0'},
    {"role": "assistant", "content": None, "tool_calls": [{"name": "f", "arguments": {"n": 1, "s": "é"}}]},
]
ENDLESS = "{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}"


@pytest.fixture(scope="module")
def tokenizer(small):
    return AutoTokenizer.from_pretrained(small, bos_token="<|im_start|>")


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(jinja, "JINJA_CPU_S", 0.3)


@pytest.mark.parametrize("ask", [True, False])
@pytest.mark.parametrize(
    "template",
    [
        models.CHATML,
        "{{ bos_token }}{{ messages | tojson(indent=1) }}{{ add_generation_prompt }}",
        "{% for m in messages %}\n  {% if loop.last %}{% break %}{% endif %}\n{{ m.content | trim }}\n{% endfor %}",
        "{% set n = namespace(a=1) %}{% generation %}{{ n.a }} {{ strftime_now('%Y') }}{% endgeneration %}",
    ],
)
def test_the_text_is_what_transformers_renders(tokenizer, template, ask):
    stock = tokenizer.apply_chat_template(TURNS, chat_template=template, add_generation_prompt=ask, tokenize=False)
    assert jinja.apply_template(tokenizer, TURNS, template, {"add_generation_prompt": ask}) == stock


def test_a_long_conversation_is_not_mistaken_for_a_flood(tokenizer):
    turns = [{"role": "user", "content": "程" * 1_000}] * 4_000
    assert (
        jinja.apply_template(
            tokenizer, turns, "{{ messages | tojson(ensure_ascii=true) }}", {"add_generation_prompt": True}
        ).count("\\u")
        == 4e6
    )


@pytest.mark.usefixtures("impatient")
@pytest.mark.parametrize(
    ("template", "words"),
    [
        (ENDLESS, "did not finish"),
        ("{{ 9 ** (9 ** 9) }}", "did not finish"),
        ("{{ ('a' * 2 ** 30) | length }}", "256 MiB"),
        ("{{ 'a' | center(2 ** 30) | length }}", "256 MiB"),
        ("{{ 'a' * 200000 }}", "wrote 200,000 characters"),
        ("{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}", "recursion"),
        ("{{ messages.__class__.__mro__ }}", "unsafe"),
        ("{% include 'config.json' %}", "no loader"),
    ],
)
def test_a_template_that_asks_too_much_is_stopped_and_leaves_no_process(tokenizer, template, words):
    before = psutil.Process().children()
    with pytest.raises(Exception, match=words):
        jinja.apply_template(tokenizer, TURNS, template, {"add_generation_prompt": True})
    assert psutil.Process().children() == before


def test_a_templates_own_error_keeps_its_kind_and_words(small):
    trace = run(small, template="{{ raise_exception('Roles must alternate') }}")
    assert "TemplateError: Roles must alternate" in only(trace, "template-error").message


@pytest.mark.usefixtures("impatient")
def test_a_checkpoints_own_template_is_bounded_in_public(small, tmp_path):
    model = models.with_json(tmp_path, small, "config.json")
    (tmp_path / "chat_template.jinja").write_text(ENDLESS)
    *_, trace = stream(case(model), RunContext(Access(public=PublicPolicy((model,)))))
    assert "did not finish" in only(trace, "template-error").message

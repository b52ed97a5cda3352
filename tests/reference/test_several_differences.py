"""A lane may differ from its reference in many ways. The widest gap need not be the cause of its fault."""

import pytest

import workbench
from tests.reference.conftest import pair
from tests.support import models
from tests.support.small import taught

pytestmark = pytest.mark.usefixtures("short_reruns", "no_guesses")
QUESTION = "Price?"
RULES = [
    ({"no_repeat_ngram_size": 1, "repetition_penalty": 1.01}, "sampler", {"config": {"no_repeat_ngram_size": 0}}),
    ({"eos_token_id": [257, 13]}, "stop-tokens", {"config": {"eos_token_id": [257]}}),
]


def answering(folder, base, answer):
    turns = [{"role": "user", "content": QUESTION}, {"role": "assistant", "content": answer}]
    return taught(folder, base, [turns])


@pytest.fixture(scope="module")
def base(tmp_path_factory, good):
    return answering(tmp_path_factory.mktemp("base"), good, "At 11.75")


@pytest.fixture(scope="module")
def tuned(tmp_path_factory, base):
    return answering(tmp_path_factory.mktemp("tuned"), base, "Only 11.75")


def of_the_price(good, bad):
    trace = workbench.diagnose(pair(good, bad, prompt=QUESTION, temperature=0, expect={"contains": "11.75"}))
    found = next(each for each in trace.diagnoses if (each.lane, each.finding) == ("bad", "expectation-failed"))
    return trace.lane("bad").against.mattering[0].stage, found


@pytest.mark.parametrize(("rules", "cause", "fix"), RULES)
def test_a_fine_tunes_weights_are_not_blamed_for_what_a_setting_does(base, tuned, tmp_path, rules, cause, fix):
    widest, found = of_the_price(base, models.with_json(tmp_path, tuned, "generation_config.json", **rules))
    assert (widest, found.cause, found.fix, found.verified) == ("weights", cause, fix, True)


def test_its_weights_are_blamed_if_no_setting_helps(base, tmp_path):
    widest, found = of_the_price(base, answering(tmp_path, base, "Ask us"))
    assert (widest, found.fix, found.explanation[0]) == ("weights", None, '"good" does not have this fault.')
    assert "unchanged rerun" in [each.name for each in found.experiments]


@pytest.mark.parametrize(("rules", "cause", "fix"), RULES)
def test_a_harmless_change_of_the_template_is_neither_the_cause_nor_in_the_fix(good, tmp_path, rules, cause, fix):
    chats = [
        [{"role": "user", "content": asked}, {"role": "assistant", "content": answer}]
        for asked, answer in ((QUESTION, "At 11.75"), (f"{QUESTION}!", "Only 11.75"))
    ]
    knows_both = taught(tmp_path / "both", good, chats, steps=300)
    bad = models.with_json(tmp_path / "bad", knows_both, "generation_config.json", **rules)
    (tmp_path / "bad" / "chat_template.jinja").write_text(models.CHATML.replace("<|im_end|>", "!<|im_end|>"))
    widest, found = of_the_price(knows_both, bad)
    assert (widest, found.cause, found.fix, found.verified) == ("prompt text", cause, fix, True)

"""Faults that are really caused, in real models, and healthy runs beside them."""

import time

import pytest
import torch
from transformers import Cache, LlamaForCausalLM

from tests.support import models
from tests.support.stock import Stock, faults, only, run


def test_a_sampled_lane_ends_at_nan_without_inventing_a_token(tiny_nan, tiny):
    trace = run(tiny_nan, temperature=0.7, seed=1, lanes=[{}, {"model": tiny}])
    broken, healthy = trace.lanes
    assert (broken.tokens.id, broken.finish, broken.tokens.nonfinite) == ([None], "collapsed", [49_152])
    assert faults(trace, "lane 1") == ["nonfinite-logits", "nonfinite-weights"]
    assert healthy.tokens.id == Stock(tiny).generate(temperature=0.7, seed=1)


def test_nan_is_seen_behind_a_processor_that_hides_it(tiny_nan, tmp_path):
    model = models.with_json(tmp_path, tiny_nan, "generation_config.json", remove_invalid_values=True)
    assert faults(run(model)) == faults(run(model, temperature=1)) == ["nonfinite-logits", "nonfinite-weights"]


def test_one_nan_logit_is_counted_as_one(tiny, tmp_path):
    def spoil(model):
        model.lm_head.weight[17, 0] = float("nan")

    trace = run(models.altered(tmp_path, tiny, spoil))
    assert (trace.lanes[0].text, set(trace.lanes[0].tokens.nonfinite)) == ("!" * 12, {1})
    assert trace.findings[0].message.startswith('1 logit is NaN from token 0. "!" is id 17')


def test_a_zeroed_norm_is_a_flat_distribution(tiny, tmp_path):
    trace = run(models.altered(tmp_path, tiny, lambda model: model.model.norm.weight.zero_()), max_new_tokens=40)
    assert faults(trace) == ["collapsed-distribution", "missing-weights"]
    assert (trace.findings[0].evidence["shape"], trace.findings[1].evidence["tensor"]) == ("flat", "model.norm.weight")


@pytest.fixture
def meddle(monkeypatch):
    """Calls `action(step, outputs)` after each forward pass of a Llama."""

    def install(action):
        forward, steps = LlamaForCausalLM.forward, iter(range(10**6))

        def meddling(self, *args, **kwargs):
            outputs = forward(self, *args, **kwargs)
            action(next(steps), outputs)
            return outputs

        meddling.__wrapped__ = forward
        monkeypatch.setattr(LlamaForCausalLM, "forward", meddling)

    return install


def test_a_model_locked_on_one_token(tiny, meddle):
    meddle(lambda _, outputs: outputs.logits[..., 17].add_(500))
    finding = only(run(tiny, max_new_tokens=64), "collapsed-distribution")
    assert (finding.code, finding.evidence["shape"]) == ("collapsed-distribution", "locked")
    assert finding.folded == ["text-held-back", "token-limit"]


def test_masked_logits_are_counted_but_are_no_fault(tiny, meddle):
    meddle(lambda _, outputs: outputs.logits[..., :100].fill_(float("-inf")))
    trace = run(tiny, temperature=1, seed=1)
    assert set(trace.lanes[0].tokens.nonfinite) == {100}
    assert None not in trace.lanes[0].tokens.entropy
    assert faults(trace) == []


def test_a_stall_is_blamed_on_its_own_lane(tiny, meddle):
    meddle(lambda step, _: time.sleep(2 if step == 12 else 0))
    stalls = [each for each in run(tiny, lanes=[{}, {}]).findings if each.code == "slow-step"]
    assert [(each.lane, each.start) for each in stalls] == [("lane 1", 6)]


@pytest.mark.parametrize(
    ("crash", "words"),
    [(lambda: torch.empty(2**60, dtype=torch.uint8), "Out of memory. Use a smaller"), (lambda: 1 / 0, "ZeroDivision")],
)
def test_a_crash_ends_one_lane_and_keeps_its_tokens(tiny, meddle, crash, words):
    stock, longer = Stock(tiny), "Be brief. " * 12
    cut, whole, length = stock.generate()[:3], stock.generate(system=longer), len(stock.prompt_ids()) + 3
    meddle(
        lambda _, outputs: [
            crash() for each in outputs.values() if isinstance(each, Cache) and each.get_seq_length() == length
        ]
    )
    trace = run(tiny, lanes=[{}, {"system": longer}])
    assert [(each.tokens.id, each.finish) for each in trace.lanes] == [(cut, "error"), (whole, "length")]
    assert faults(trace) == ["lane-failed"]
    assert words in trace.findings[0].message


def test_a_hot_sampler_picks_improbable_tokens_but_forced_ones_are_not_judged():
    hot = {"temperature": 3, "top_k": 0, "seed": 1, "max_new_tokens": 24}
    trace = run(models.SMOL, **hot)
    assert only(trace, "improbable-tokens").evidence["by_sampler"]
    assert "improbable-tokens" not in faults(run(models.SMOL, force=trace.lanes[0].tokens.id, **hot))


def test_an_id_in_the_embeddings_spare_rows_has_no_text(tmp_path):
    trace = run(models.tiny_model(tmp_path, "llama", models.SMOL, vocab_size=49_280), force=[504, 49_200, 504])
    assert faults(trace) == ["unknown-token-id"]
    assert (trace.findings[0].span, trace.findings[0].evidence["token"]) == (range(1, 2), 49_200)


def test_right_padding_gives_an_empty_reply():
    longer = ["Tell me a long story about a lighthouse keeper and the sea. " * 2]
    trace = run(models.SMOL, prompt="Hi", batch_with=longer, dtype="float32", lanes=[{"padding_side": "right"}, {}])
    assert faults(trace) == faults(trace, "lane 1") == ["empty-reply", "right-padding"]


def test_a_sampler_that_makes_nan_is_told_from_the_model(tiny):
    trace = run(tiny, temperature=1e-44)
    assert faults(trace) == ["lane-failed"]
    assert "sampler" in trace.lanes[0].error


def test_a_real_loop_that_ends_inside_a_character():
    trace = run(models.SMOL, prompt="最优美的 Python 程序段落长啥样？", max_new_tokens=80, dtype="float32")
    assert faults(trace) == ["repetition-loop", "truncated-character"]


def test_qwen_splits_a_character_that_a_strict_decoder_dies_on(tokenizers):
    trace = run(None, tokenizer=tokenizers["qwen"], force="Python 程序", streamer="strict")
    assert trace.lanes[0].tokens.bytes[1:4] == ["20e7", "a8", "8b"]
    (finding,) = trace.findings
    assert (finding.code, finding.severity, finding.span) == ("split-character", "error", range(1, 4))
    assert "can't decode byte 0xe7: unexpected end of data" in finding.message


HEALTHY_TEXTS = [
    "| a | b | c |\n|---|---|---|\n" + "| 0 | 0 | 0 |\n" * 12,
    "A googol is 1" + "0" * 100 + " in full.",
    "zeros = [" + "0, " * 60 + "0]",
    "Well done! 🎉🎉🎉🎉🎉🎉🎉🎉🎉🎉🎉🎉🎉🎉🎉🎉🎉🎉 👨‍👩‍👧‍👦 🇯🇵",
    "大型语言模型通过预测下一个词来学习，因此能够回答问题、翻译文章，也能编写程序。",
    "def f(rows):\n    for row in rows:\n        if row:\n" + " " * 40 + "return row\n" + "#" * 79 + "\n",
]


@pytest.mark.parametrize("model", [models.SMOL, models.GPT2])
def test_tables_zeros_emoji_chinese_and_code_are_healthy(model):
    # transformers 5.17 really does hold a hundred digits back.
    lanes = [{"force": text, "streamer": "incremental" if "googol" in text else None} for text in HEALTHY_TEXTS]
    trace = run(model, dtype="float32", max_new_tokens=None, mode="fast", lanes=lanes)
    # The pace of a busy test machine is not the model's.
    assert set(faults(trace)) <= {"slow-step"}

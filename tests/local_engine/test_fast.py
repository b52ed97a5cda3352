"""Fast lanes share their steps and nothing else. In float32 they yield what `model.generate` yields for each alone."""

from itertools import count

import pytest
import torch
from peft import IA3Config, LoraConfig, PromptTuningConfig
from transformers import LlamaForCausalLM

from tests.support import models, stock
from tests.support.engine import made_tokens
from tests.support.stock import Stock, case, faults
from workbench.engines.interface import RunContext
from workbench.engines.local import decode
from workbench.engines.local.fast import cache, runner, step
from workbench.engines.local.linear import tune_linear_layers
from workbench.policy.access import Access
from workbench.runner import stream

LONG = "You are a careful assistant who answers at length, in whole sentences."
SAMPLED = {"temperature": 0.9, "top_k": 40, "repetition_penalty": 1.3, "seed": 7}
ARCHITECTURES = {
    "llama": {},
    # A window that the lanes fit in.
    "mistral": {"sliding_window": 64},
    # Learnt positions, and LoRA on Conv1D.
    "gpt2": {},
    # Positions that come from the mask, and eager attention.
    "bloom": {},
    "mixtral": {},
}


@pytest.fixture(autouse=True)
def small_buckets(monkeypatch):
    monkeypatch.setitem(step.BUCKET, "cpu", 4)


@pytest.fixture
def meddle(monkeypatch):
    """Calls `action(input_ids, outputs)` after each forward pass of a Llama that decodes one token."""

    def install(action):
        def meddling(self, *args, **kwargs):
            outputs = forward(self, *args, **kwargs)
            if kwargs["input_ids"].shape[1] == 1:
                action(kwargs["input_ids"][:, 0], outputs)
            return outputs

        forward = meddling.__wrapped__ = LlamaForCausalLM.forward
        monkeypatch.setattr(LlamaForCausalLM, "forward", meddling)

    return install


def run(model, **settings):
    """Every model here has this tokenizer, which then loads once."""
    return stock.run(model, tokenizer=models.SMOL, **settings)


def fast(model, *lanes, **settings):
    return run(model, mode="fast", lanes=list(lanes), **settings).lanes


def ids(lanes):
    return [each.tokens.id for each in lanes]


def paths(lanes):
    return [each.fallback or each.settings["mode"] for each in lanes]


def lora(**options):
    return LoraConfig(**{"r": 4, "target_modules": ["q_proj", "v_proj"], "task_type": "CAUSAL_LM"} | options)


@pytest.mark.filterwarnings("ignore:fan_in_fan_out")
@pytest.mark.parametrize("kind", ARCHITECTURES)
def test_a_batch_equals_generate_for_each_lane_alone(kind, tmp_path):
    model = models.tiny_model(tmp_path / "model", kind, models.SMOL, **ARCHITECTURES[kind])
    adapter = models.adapter(tmp_path / "adapter", model, lora() if kind == "mixtral" else None)
    stocks = {None: Stock(model), adapter: Stock(model, adapter)}
    # The longest prompt ends first, so that the padding is cut while the others go on.
    lanes = [
        (adapter, {"system": LONG, "max_new_tokens": 6}),
        (None, {"system": "Hi", "max_new_tokens": 16}),
        (adapter, {"system": "Hi", "max_new_tokens": 16}),
        (None, {"system": "Be brief.", **SAMPLED}),
    ]
    expected = [stocks[applied].generate(**settings) for applied, settings in lanes]
    assert expected[1] != expected[2]
    made = fast(model, *({"adapter": applied, **settings} for applied, settings in lanes))
    assert (paths(made), ids(made)) == (["fast"] * 4, expected)
    assert made[1].shared_steps_with == ["lane 1", "lane 3", "lane 4"]


def test_smol_passes_the_check_in_bfloat16_and_scores_a_reply_as_in_exact_mode():
    lanes = [{"prompt": prompt} for prompt in ("Paris", "The city of London", "Rome, they say,")]
    settings = {"template": "raw", "force": " is the capital of a large country", "lanes": lanes}
    exact, made = (made_tokens(models.SMOL, mode=mode, **settings) for mode in ("exact", "fast"))
    assert paths(header for header, _ in made) == ["fast"] * 3
    alone, batched = ([token.stats.logprob for _, tokens in each for token in tokens] for each in (exact, made))
    assert batched == pytest.approx(alone, abs=0.5)


def test_stops_and_forced_tokens_and_every_probe_are_each_lanes_own(tiny, tiny_lora, meddle):
    base, sizes = Stock(tiny), []
    free = base.generate()
    lanes = [
        {"stop": free[4]},
        {"stop": base.tokenizer.decode(free[6:8])[1:]},
        {"force": [500, 501, 2, 503, 504, 2, 506], "adapter": tiny_lora},
        {"prefix": "Well then, let us see", **SAMPLED},
    ]
    exact = run(tiny, lanes=lanes).lanes
    meddle(lambda fed, _: sizes.append(len(fed)))
    for alone, batched in zip(exact, fast(tiny, *lanes), strict=True):
        assert (batched.tokens.id, batched.finish, batched.text) == (alone.tokens.id, alone.finish, alone.text)
        assert batched.tokens.top_ids == alone.tokens.top_ids
        assert batched.tokens.logprob == pytest.approx(alone.tokens.logprob, abs=1e-3)
        assert batched.tokens.entropy == pytest.approx(alone.tokens.entropy, abs=1e-3)
    assert [len(each.tokens) for each in exact] == [5, 8, 7, 12]
    # Two steps alone, the same two as a batch, and then one call a step, which shrinks when half its slots are empty.
    assert sizes == [1] * 8 + [4, 4] + [4, 4, 4, 4, 2, 1, 1, 1, 1]


def test_lanes_are_batched_by_the_weights_that_they_share(tiny, tiny_lora, tmp_path):
    second = models.adapter(tmp_path, tiny, lora(use_rslora=True, rank_pattern={"v_proj": 2}), seed=2)
    merged = {"adapter": tiny_lora, "merge_adapter": True}
    lanes = [{"adapter": second}, merged, {"adapter": [tiny_lora, second]}, {"attention": "eager"}, {}, merged]
    *made, exact = fast(tiny, *lanes, {"mode": "exact"})
    assert (paths(made), ids(made)) == (["fast"] * 6, ids(run(tiny, lanes=lanes).lanes))
    assert [[int(name[-1]) for name in each.shared_steps_with] for each in made] == [
        [3, 5],
        [6],
        [1, 5],
        [],
        [1, 3],
        [2],
    ]
    assert (paths([exact]), exact.shared_steps_with, exact.tokens.id) == (["exact"], [], made[4].tokens.id)


def test_lanes_with_another_config_on_the_same_weights_are_not_batched_together(tiny):
    made = fast(tiny, {}, {"config": {"rms_norm_eps": 1.1e-6}}, {})
    assert [each.shared_steps_with for each in made] == [["lane 3"], [], ["lane 1"]]


@pytest.mark.parametrize(("kind", "window"), [("gpt2", "n_positions"), ("mpt", "max_seq_len")])
def test_a_lane_at_the_end_of_its_positions_leaves_before_the_next_step(tmp_path, monkeypatch, kind, window):
    model = models.tiny_model(tmp_path, kind, models.SMOL, use_cache=True, **{window: 16})
    monkeypatch.setitem(step.BUCKET, "cpu", 64)
    lanes = [{"prompt": "one"}, {"prompt": "one two three four five six seven eight nine ten"}]
    exact = run(model, template="raw", lanes=lanes).lanes
    # On a GPU a lookup past the table ruins the process, so a retry would be no way out.
    monkeypatch.delattr(runner.BatchRunner, "_advance_alone")
    made = fast(model, *lanes, template="raw")
    assert (paths(made), ids(made), len(made[1].tokens)) == (["fast"] * 2, ids(exact), 7)


def test_keys_and_values_are_not_repeated_and_move_only_when_a_bucket_is_full(tiny, monkeypatch):
    attend, seen = torch.nn.functional.scaled_dot_product_attention, []

    def watching(query, key, *args, **kwargs):
        if len(key) == 2:
            seen.append(key)
        return attend(query, key, *args, **kwargs)

    monkeypatch.setattr(torch.nn.functional, "scaled_dot_product_attention", watching)
    fast(tiny, {}, {"system": LONG}, max_new_tokens=13)
    first_layer = seen[:: models.TINY["num_hidden_layers"]]
    assert [key.shape[1] for key in first_layer] == [models.TINY["num_key_value_heads"]] * 12
    assert len({key.untyped_storage().data_ptr() for key in first_layer}) == 2


@pytest.mark.parametrize("pack", [False, True])
@pytest.mark.parametrize("rows", [4, 9])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_tuned_linear_layers_round_and_overflow_as_torch_does(dtype, rows, pack):
    torch.manual_seed(0)
    model, inputs = torch.nn.Sequential(torch.nn.Linear(600, 2000, dtype=dtype)), torch.randn(rows, 1, 600, dtype=dtype)
    model.device, inputs[1], inputs[2, 0, 0] = inputs.device, 60_000, float("nan")
    with torch.no_grad():
        exactly = (inputs.double() @ model[0].weight.double().T + model[0].bias.double()).to(dtype)
        tune_linear_layers(model, pack=pack)
        torch.testing.assert_close(model(inputs)[[0, 2, 3]], exactly[[0, 2, 3]], equal_nan=True, atol=1e-4, rtol=0.01)
        assert torch.equal(model(inputs).isinf(), exactly.isinf())
    assert exactly.isinf().any() == (dtype == torch.float16)


@pytest.mark.parametrize("spoil", [lambda weight: weight.mul_(1e-7), lambda weight: weight[0, 0].fill_(float("inf"))])
def test_packing_keeps_weights_that_float16_could_not_hold(spoil):
    model, inputs = torch.nn.Sequential(torch.nn.Linear(64, 64, bias=False, dtype=torch.bfloat16)), torch.eye(64)
    model.device = inputs.device
    with torch.no_grad():
        spoil(model[0].weight)
        expected = model(inputs.bfloat16())
        tune_linear_layers(model, pack=True)
        torch.testing.assert_close(model(inputs.bfloat16()), expected, equal_nan=True, atol=0, rtol=0)


def test_each_clock_holds_the_whole_shared_step_once(tiny, meddle, monkeypatch):
    now = [0.0]
    meddle(lambda fed, _: now.append(now[-1] + len(fed)))
    for module in (decode, runner):
        monkeypatch.setattr(module, "perf_counter", lambda: now[-1])
    made = fast(tiny, {"max_new_tokens": 5}, {}, {}, {"mode": "exact"}, max_new_tokens=7)
    seconds = [[each.tokens.step_ms(index) / 1000 for index in range(1, len(each.tokens))] for each in made]
    assert seconds == [[1, 1, 3, 3], [1, 1, 3, 3, 3, 3], [1, 1, 3, 3, 3, 3], [1] * 6]


@pytest.mark.parametrize("attention", ["sdpa", "eager"])
def test_nan_in_one_lanes_cache_stays_there(tiny, tmp_path, attention):
    def spoil(model):
        model.model.embed_tokens.weight[777] = float("nan")

    model = models.altered(tmp_path, tiny, spoil)
    expected = [Stock(model).generate(system=system, max_new_tokens=40) for system in ("Hi", LONG)]
    healthy, broken = [{"system": "Hi"}, {"system": LONG}], {"prefix": [500] * 4 + [777], "max_new_tokens": 60}
    trace = run(model, mode="fast", attention=attention, max_new_tokens=40, lanes=[broken, *healthy])
    assert paths(trace.lanes) == ["fast"] * 3
    assert (trace.lanes[0].tokens.nonfinite, trace.lanes[0].finish) == ([0] * 5 + [49_152] * 32, "collapsed")
    assert "nonfinite-logits" in faults(trace, "lane 1")
    assert ids(trace.lanes[1:]) == ids(fast(model, *healthy, attention=attention, max_new_tokens=40)) == expected


def test_a_crash_in_the_shared_step_or_in_a_sampler_ends_only_the_lane_that_caused_it(tiny, tiny_lora, meddle):
    expected = [Stock(tiny, tiny_lora).generate(system="Hi"), Stock(tiny).generate(**SAMPLED)]
    meddle(lambda fed, _: 1 / int(777 not in fed))
    crashing = [{"prefix": [500] * 4 + [777]}, {"prefix": [500] * 7, "temperature": 1e-44}]
    made = fast(tiny, {"adapter": tiny_lora, "system": "Hi"}, *crashing, SAMPLED)
    assert (paths(made), ids(made)) == (["fast"] * 4, [expected[0], [500] * 4 + [777], [500] * 7, expected[1]])
    assert "ZeroDivision" in made[1].error
    assert "sampler" in made[2].error


@pytest.mark.parametrize("failing", [False, True])
def test_a_cache_that_cannot_grow_costs_only_a_lane_that_has_no_room_alone(tiny, monkeypatch, failing):
    padded, calls, systems = cache._padded, count(), (LONG * 3, "Hi", None)

    def scarce(rows, lengths, width):
        # Keys and values of two layers: call 11 is in the second layer of the third move.
        is_short = next(calls) >= 11 and (len(rows) == 3 or (failing and lengths[0] > long_prompt))
        return torch.empty(2**60, dtype=torch.uint8) if is_short else padded(rows, lengths, width)

    long_prompt = len(Stock(tiny).prompt_ids(system=LONG * 3))

    monkeypatch.setattr(cache, "_padded", scarce)
    made = fast(tiny, *({"system": system} for system in systems), max_new_tokens=30)
    lost = int(failing)
    assert [each.error.startswith("Out of memory") for each in made if each.error] == [True] * lost
    assert ids(made[lost:]) == [Stock(tiny).generate(system=system, max_new_tokens=30) for system in systems[lost:]]


def test_stop_ends_a_batch_and_keeps_its_tokens(tiny):
    traces = []
    running = case(tiny, mode="fast", max_new_tokens=500, lanes=[{}, {}])
    for trace in stream(
        running, RunContext(Access(), should_stop=lambda: any(len(each.lanes[1].tokens) > 5 for each in traces))
    ):
        traces.append(trace)
    assert (ids(trace.lanes), paths(trace.lanes)) == ([Stock(tiny).generate(max_new_tokens=6)] * 2, ["fast"] * 2)
    assert [each.finish for each in trace.lanes] == ["cancelled"] * 2


def assert_falls_back(words, model, **settings):
    made, exact = fast(model, {}, {"mode": "exact"}, **settings)
    assert words in made.fallback
    assert (made.settings["mode"], made.sources["mode"], made.shared_steps_with) == ("exact", "workbench", [])
    assert (made.tokens.id, made.tokens.logprob, made.error) == (exact.tokens.id, exact.tokens.logprob, None)


@pytest.mark.parametrize(
    ("words", "settings"),
    [
        ("`batch_with`", {"batch_with": "Hi"}),
        ("without a cache", {"use_cache": False}),
        ("first 3 tokens", {"max_new_tokens": 3}),
        ("quantized", {"quantization": "8bit"}),
    ],
)
def test_settings_that_do_not_suit_fall_back(tiny, words, settings):
    assert_falls_back(words, tiny, **settings)


def test_a_generation_config_that_needs_the_order_of_tokens_falls_back(tiny, tmp_path):
    assert_falls_back(
        "NoRepeatNGram", models.with_json(tmp_path, tiny, "generation_config.json", no_repeat_ngram_size=2)
    )


def test_a_replay_falls_back():
    assert_falls_back("no model", None, force="one two three four")


@pytest.mark.parametrize(
    ("words", "kind", "config"),
    [
        ("sliding window of 42", "mistral", {"sliding_window": 42}),
        ("local attention", "gpt_neo", {"attention_types": [[["global", "local"], 1]], "num_layers": 2}),
        ("recurrent", "lfm2", {"layer_types": ["conv", "full_attention"]}),
        ("RoPE is dynamic", "llama", {"rope_parameters": {"rope_type": "dynamic", "factor": 4.0, "rope_theta": 100.0}}),
    ],
)
def test_models_that_do_not_suit_fall_back(tmp_path, words, kind, config):
    assert_falls_back(words, models.tiny_model(tmp_path, kind, models.SMOL, **config))


ADAPTERS = {
    "DoRA": lambda: lora(use_dora=True),
    "variant": lambda: lora(alora_invocation_tokens=[520, 9531]),
    "changes lm_head": lambda: lora(modules_to_save=["lm_head"]),
    "IA3": lambda: IA3Config(task_type="CAUSAL_LM"),
    "PROMPT_TUNING": lambda: PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=4),
}


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("words", ADAPTERS)
def test_an_adapter_that_does_not_suit_falls_back_and_the_base_stays_fast(tiny, tmp_path, words):
    adapter = models.adapter(tmp_path, tiny, ADAPTERS[words]())
    tuned, *bases = made = fast(tiny, {"adapter": adapter}, {}, {})
    assert words in tuned.fallback
    assert [each.shared_steps_with for each in bases] == [["lane 3"], ["lane 2"]]
    assert ids(made) == [Stock(tiny, adapter).generate(), *[Stock(tiny).generate()] * 2]


@pytest.mark.parametrize(
    ("words", "spoil"),
    [
        ('token 1 of "lane 2": the logits differed', lambda logits: logits[1].mul_(1.01)),
        ("NaN or infinite", lambda logits: logits[0, 0, 5].fill_(float("nan"))),
        ("failed in a batch (ZeroDivisionError", lambda _: 1 / 0),
    ],
)
def test_a_batch_that_fails_the_check_leaves_every_lane_exact(tiny, meddle, words, spoil):
    meddle(lambda fed, outputs: len(fed) > 1 and spoil(outputs.logits))
    made = fast(tiny, {}, SAMPLED)
    assert [words in each.fallback and each.settings["mode"] for each in made] == ["exact"] * 2
    assert ids(made) == [Stock(tiny).generate(), Stock(tiny).generate(**SAMPLED)]

"""Observing changes nothing: a lane yields what `model.generate` yields for it alone."""

import pytest
import torch
from peft import IA3Config, LoraConfig, PeftModel, PrefixTuningConfig, PromptTuningConfig
from transformers import BitsAndBytesConfig

from tests.support import models
from tests.support.engine import made_ids, made_tokens
from tests.support.stock import PROMPT, Stock, lane, run

SAMPLERS = {
    "greedy": {"temperature": 0},
    "sampled": {"temperature": 0.9, "top_p": 0.9, "top_k": 40, "seed": 7},
    "hot": {"temperature": 3.0, "top_k": 0, "seed": 8, "repetition_penalty": 1.2},
    "penalised": {"temperature": 0, "repetition_penalty": 1.6},
}


@pytest.fixture(scope="module", params=["smol", "gpt2", "qwen2", "mistral", "gemma2"])
def family(request, tokenizers, tmp_path_factory):
    """A model, and an adapter for it."""
    if request.param in ("smol", "gpt2"):
        model, scale = tokenizers[request.param], 0.03
    else:
        # The window is shorter than the prompt, so sliding attention is really used.
        tokenizer = tokenizers["qwen" if request.param == "qwen2" else "mistral"]
        model = models.tiny_model(tmp_path_factory.mktemp(request.param), request.param, tokenizer, sliding_window=8)
        scale = 0.3
    return model, models.adapter(tmp_path_factory.mktemp("adapter"), model, scale=scale)


def test_lanes_equal_generate_alone_and_beside_each_other(family):
    model, adapter = family
    lanes, expected, stock = [], [], Stock(model, dtype="float32")
    for applied in (None, adapter):
        if applied:
            stock.model = PeftModel.from_pretrained(stock.model, applied)
        for name, sampler in SAMPLERS.items():
            system = f"You are a {name} assistant"
            lanes.append({"adapter": applied, "system": system, **sampler})
            expected.append(stock.generate(system=system, **sampler))
    assert expected[:4] != expected[4:], "the adapter changes nothing, so this would not test it"
    assert made_ids(model, dtype="float32", lanes=lanes) == expected
    assert [made_ids(model, dtype="float32", **settings)[0] for settings in lanes] == expected


@pytest.mark.parametrize("dtype", ["auto", "float16"])
def test_narrow_dtypes_equal_generate(dtype):
    ((header, tokens),) = made_tokens(models.SMOL, dtype=dtype, **SAMPLERS["sampled"])
    assert [token.id for token in tokens] == Stock(models.SMOL, dtype=dtype).generate(**SAMPLERS["sampled"])
    assert header.settings["dtype"] == {"auto": "bfloat16"}.get(dtype, dtype)


def test_a_run_leaves_the_global_random_state_alone(tiny):
    lane(tiny)
    before = torch.get_rng_state()
    lane(tiny, temperature=1, seed=3)
    assert torch.equal(torch.get_rng_state(), before)


def test_an_unseeded_lane_records_a_seed_that_repeats_it(tiny):
    first, second = run(tiny, temperature=1.5, lanes=[{}, {}]).lanes
    assert first.tokens.id == second.tokens.id == Stock(tiny).generate(temperature=1.5, seed=first.settings["seed"])


def test_unset_settings_come_from_the_checkpoint(tiny, tmp_path):
    defaults = {"do_sample": True, "temperature": 1.7, "top_k": 9, "min_p": 0.05, "no_repeat_ngram_size": 1}
    model = models.with_json(tmp_path, tiny, "generation_config.json", max_new_tokens=7, **defaults)
    made = lane(model, max_new_tokens=None, seed=5)
    assert made.tokens.id == Stock(model).generate(seed=5, max_new_tokens=7)
    assert (made.settings["temperature"], made.settings["top_k"], made.settings["max_new_tokens"]) == (1.7, 9, 7)
    assert lane(model, temperature=0).tokens.id == Stock(model).generate(temperature=0)


def test_beam_search_in_the_checkpoint_is_listed_as_not_followed(tiny, tmp_path):
    made = lane(models.with_json(tmp_path, tiny, "generation_config.json", num_beams=3))
    assert made.tokens.id == Stock(tiny).generate()
    assert "num_beams" in made.unobserved[0]


def test_the_settings_in_effect_run_the_same_lane_again(tiny, tiny_lora):
    first = lane(tiny, adapter=tiny_lora, temperature=0.8, stop=["zzz"])
    assert lane(**first.settings).tokens.id == first.tokens.id


def test_lanes_do_not_share_state_that_modules_keep(tmp_path):
    rope = {"rope_type": "dynamic", "factor": 4.0, "rope_theta": 100.0}
    model = models.tiny_model(tmp_path, "llama", models.SMOL, rope_parameters=rope, max_position_embeddings=8)
    systems = ["word " * 60, "short"]
    made = run(model, lanes=[{"system": system} for system in systems]).lanes
    assert [each.tokens.id for each in made] == [Stock(model).generate(system=system) for system in systems]


def test_a_model_with_no_attention_cache_equals_generate(tmp_path):
    model = models.tiny_model(tmp_path, "mamba", models.SMOL, state_size=4)
    assert [each.tokens.id for each in run(model, lanes=[{}, {}]).lanes] == [Stock(model).generate()] * 2


@pytest.mark.parametrize("values", [{"use_cache": False}, {"cache_implementation": "static"}])
def test_other_cache_settings_equal_generate(tiny, tmp_path, values):
    model = models.with_json(tmp_path, tiny, "generation_config.json", **values)
    assert [each.tokens.id for each in run(model, lanes=[{}, {}]).lanes] == [Stock(model).generate()] * 2


def test_the_attention_implementation_is_the_one_asked_for(tiny):
    eager, sdpa = run(tiny, lanes=[{"attention": "eager"}, {"attention": "sdpa"}]).lanes
    assert (eager.settings["attention"], sdpa.settings["attention"]) == ("eager", "sdpa")
    assert eager.tokens.id == Stock(tiny, attn_implementation="eager").generate()


@pytest.mark.parametrize(
    ("quantization", "config"),
    [("8bit", {"load_in_8bit": True}), ("nf4", {"load_in_4bit": True, "bnb_4bit_quant_type": "nf4"})],
)
def test_quantized_lanes_equal_generate(quantizable, tmp_path, quantization, config):
    model, adapter = quantizable, models.adapter(tmp_path, quantizable)
    expected = [
        Stock(model, applied, device_map="cpu", quantization_config=BitsAndBytesConfig(**config)).generate()
        for applied in (adapter, None)
    ]
    lanes = [{"adapter": adapter}, {}, {"quantization": None}]
    tuned, base, plain = run(model, quantization=quantization, lanes=lanes).lanes
    assert [tuned.tokens.id, base.tokens.id] == expected
    assert base.tokens.logprob != plain.tokens.logprob


def lora(**options):
    return LoraConfig(r=4, target_modules=["q_proj", "v_proj", "down_proj"], task_type="CAUSAL_LM", **options)


def shift_embedding(model):
    model.get_input_embeddings().weight.mul_(-1)


ADAPTERS = {
    "saved embedding": (lora, {"change_base": shift_embedding, "save_embedding_layers": True}),
    "trained biases": (lambda: lora(bias="all"), {}),
    "modules to save": (lambda: lora(modules_to_save=["lm_head"]), {}),
    "dora": (lambda: lora(use_dora=True), {}),
    "pissa": (lambda: lora(init_lora_weights="pissa"), {}),
    # These ids spell "assistant", which ends the prompt.
    "activated": (lambda: lora(alora_invocation_tokens=[520, 9531]), {}),
    "ia3": (lambda: IA3Config(task_type="CAUSAL_LM"), {}),
    "prompt tuning": (lambda: PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=4), {}),
    "prefix tuning": (lambda: PrefixTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=4), {"scale": 3}),
}


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("kind", ADAPTERS)
def test_each_kind_of_adapter_equals_peft_and_off_is_the_true_base(kind, tmp_path):
    model = models.tiny_model(tmp_path / "model", "llama", models.SMOL, attention_bias=True)
    config, options = ADAPTERS[kind]
    adapter = models.adapter(tmp_path / "adapter", model, config(), **options)
    base, tuned = Stock(model).generate(), Stock(model, adapter).generate()
    assert base != tuned
    made = run(model, adapter=adapter, lanes=[{"adapter": None}, {}, {"adapter": None}]).lanes
    assert [each.tokens.id for each in made] == [base, tuned, base]
    assert lane(model).tokens.id == base


def test_several_adapters_merged_or_not_equal_peft(tiny, tiny_lora, tmp_path):
    second = models.adapter(tmp_path, tiny, seed=2)
    both, merged = Stock(tiny, tiny_lora), Stock(tiny, tiny_lora)
    both.model.load_adapter(second, adapter_name="second")
    both.model.base_model.set_adapter(["default", "second"])
    merged.model = PeftModel.from_pretrained(merged.model.merge_and_unload(), second).merge_and_unload()
    lanes = [{"merge_adapter": True}, {}, {"adapter": None}, {"adapter": tiny_lora}]
    made = [each.tokens.id for each in run(tiny, adapter=[tiny_lora, second], lanes=lanes).lanes]
    assert made == [merged.generate(), both.generate(), Stock(tiny).generate(), Stock(tiny, tiny_lora).generate()]
    assert made[1] != made[3]


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("sampler", ["greedy", "hot"])
def test_a_batched_lane_equals_its_row_of_generate(tiny, side, sampler):
    stock, others = Stock(tiny), ["A longer question, " * 5, "Hi"]
    rows = {"input_ids": [stock.prompt_ids(prompt) for prompt in [PROMPT, *others]]}
    batch = stock.tokenizer.pad(rows, padding_side=side, return_tensors="pt")
    options = {"do_sample": True, "temperature": 3.0, "top_k": 0, "repetition_penalty": 1.2} if sampler == "hot" else {}
    torch.manual_seed(8)
    expected = stock.model.generate(**batch, max_new_tokens=12, **options)[0, -12:].tolist()
    assert lane(tiny, batch_with=others, padding_side=side, **SAMPLERS[sampler]).tokens.id == expected


def test_stops_end_the_lane_where_generate_does(tiny):
    stock = Stock(tiny)
    free = stock.generate()
    text = stock.tokenizer.decode(free[4:6])[1:]
    by_id, by_text = run(tiny, lanes=[{"stop": free[3]}, {"stop": [text]}]).lanes
    assert (by_id.tokens.id, by_id.finish) == (free[:4], "stop")
    assert by_id.settings["stop"] == [stock.tokenizer.eos_token_id, free[3]]
    assert by_text.tokens.id == stock.generate(stop_strings=[text], tokenizer=stock.tokenizer)
    assert (len(by_text.tokens), by_text.finish) == (6, "stop")


def test_a_special_token_can_be_named_as_a_stop(tiny):
    assert lane(tiny, stop="<|im_start|>").settings["stop"] == [2, 1]


def test_a_reply_that_ends_by_itself_keeps_its_stop_token():
    made = lane(models.SMOL, prompt="What is the capital of France?", max_new_tokens=40, dtype="float32")
    assert (made.finish, made.tokens.id[-1], made.text) == ("stop", 2, "The capital of France is Paris.")
    assert lane(**made.settings | {"max_new_tokens": len(made.tokens)}).finish == "stop"


def test_a_prefix_goes_on_as_generate_would(tiny):
    stock, sampler = Stock(tiny), SAMPLERS["sampled"]
    prefix = stock.tokenizer.encode("Well, then")
    rest = stock.generate(stock.prompt_ids() + prefix, max_new_tokens=12 - len(prefix), **sampler)
    assert lane(tiny, prefix="Well, then", **sampler).tokens.id == prefix + rest

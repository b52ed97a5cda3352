import pytest
import torch
from peft import PeftModel
from transformers import AutoModelForCausalLM, LlamaForCausalLM
from transformers.models.llama.modeling_llama import LlamaMLP

from tests.support import models
from tests.support.families import TEXT, family_model
from tests.support.stock import Stock, lane, only, run
from workbench.engines.local import chunks
from workbench.engines.local.peak_recorder import PeakRecorder
from workbench.engines.local.peaks import PeakWatch, peaks_in_float32, record_peaks
from workbench.engines.local.prompt_ids import Batch
from workbench.engines.local.step_peaks import StepPeaks


def test_peaks_are_those_that_hooks_on_the_stock_model_see(tiny):
    made, model, seen = lane(tiny), Stock(tiny).model, {}

    def note(name):
        def hook(_module, args, output):
            seen[name] = (output[0] if isinstance(output, tuple) else output)[0].abs().amax(-1)
            if name.endswith("_proj"):
                seen[f"{name} (input)"] = args[0][0].abs().amax(-1)

        return hook

    for name, module in model.model.layers.named_modules(prefix="model.layers"):
        module.register_forward_hook(note(name))
    with torch.no_grad():
        model(torch.tensor([made.prompt_ids + made.tokens.id[:-1]]))
    for layer, values in enumerate(made.peaks.values):
        inside = torch.stack([each for name, each in seen.items() if name.startswith(f"model.layers.{layer}")])
        assert values == pytest.approx(inside.amax(0).tolist(), rel=1e-3)
        named = [float(seen[made.peaks.module_at(layer, position)][position]) for position in range(len(values))]
        assert values == pytest.approx(named, rel=1e-3)


def test_a_tensor_that_is_changed_in_place_is_looked_at_again(tiny, monkeypatch):
    def forward(mlp, hidden):
        return mlp.down_proj(mlp.up_proj(hidden)).fill_(70_000)

    monkeypatch.setattr(LlamaMLP, "forward", forward)
    assert lane(tiny).peaks.first_beyond_float16.module == "model.layers.0.mlp"


@pytest.mark.parametrize("kind", ["llama", "mixtral", "mamba", "gpt_neox"])
def test_a_long_sequence_taken_in_chunks_gives_the_same_peaks(tmp_path, monkeypatch, kind):
    model = models.tiny_model(tmp_path, kind, models.SMOL)
    others = None if kind == "mamba" else ["word " * 12]
    whole = lane(model, batch_with=others).peaks
    monkeypatch.setattr(chunks, "_CHUNK", 13)
    chunked = lane(model, batch_with=others).peaks
    assert chunked.values[1][-30:] == pytest.approx(whole.values[1][-30:], rel=1e-2)


@pytest.mark.parametrize(
    ("peak", "in_float16", "wider"), [(50_000, None, None), (62_000, "warning", None), (90_000, None, "note")]
)
def test_headroom(tiny, tmp_path, peak, in_float16, wider):
    def scaled(folder, factor):
        def change(model):
            attention = model.model.layers[1].self_attn
            attention.v_proj.weight *= factor
            attention.o_proj.weight /= factor

        return models.altered(tmp_path / folder, tiny, change)

    factor = 1000 * peak / lane(scaled("probe", 1000), force="Yes").peaks.highest()[0]
    trace = run(scaled("model", factor), force="Yes", lanes=[{"dtype": "float16"}, {"dtype": "float32"}])
    found = {each.lane: each.severity for each in trace.findings if each.code == "low-headroom"}
    assert (found.get("lane 1"), found.get("lane 2")) == (in_float16, wider)
    if wider:
        assert only(trace, "low-headroom").evidence["module"] == "model.layers.1.self_attn.v_proj"
        assert only(trace, "nonfinite-logits").message.endswith("It starts in model.layers.1.self_attn.v_proj.")


def test_a_nan_that_comes_late_leaves_earlier_positions_healthy(tiny, tmp_path):
    def spoil(model):
        model.model.embed_tokens.weight[999] = float("nan")

    made = lane(models.altered(tmp_path, tiny, spoil), force=[504, 505, 999, 506, 507])
    origin = made.peaks.origin
    assert (origin.module, made.peaks.place(origin.position), origin.is_nan) == (
        "model.layers.0 (input)",
        "token 2",
        True,
    )
    assert None not in made.peaks.values[1][: origin.position]


def test_eager_attention_scores_count_although_no_module_returns_them(tiny, tmp_path):
    def change(model):
        model.model.layers[1].self_attn.q_proj.weight *= 100
        model.model.layers[1].self_attn.k_proj.weight *= 100

    trace = run(models.altered(tmp_path, tiny, change), lanes=[{"attention": "eager"}, {"attention": "sdpa"}])
    finding = only(trace, "low-headroom")
    assert (finding.lane, finding.evidence["module"]) == ("lane 1", "model.layers.1 (attention scores)")


@pytest.mark.parametrize(("attention", "after_the_run"), [("sdpa", []), ("eager", [11])])
def test_the_prompt_is_read_once_and_the_reply_again_only_if_its_steps_cannot_serve(
    tiny, monkeypatch, attention, after_the_run
):
    def counting(self, *args, **kwargs):
        fed.append(kwargs["input_ids"].shape[1])
        return forward(self, *args, **kwargs)

    fed, forward = [], LlamaForCausalLM.forward
    counting.__wrapped__ = forward
    monkeypatch.setattr(LlamaForCausalLM, "forward", counting)
    made = lane(tiny, attention=attention)
    assert fed == [len(made.prompt_ids), *[1] * 11, *after_the_run]
    assert len(made.peaks.values[0]) == len(made.prompt_ids) + 11


def test_a_failure_in_watching_the_prompt_costs_the_lane_nothing(tiny, monkeypatch):
    monkeypatch.setattr(PeakRecorder, "_note", lambda *_: 1 / 0)
    made = lane(tiny, temperature=0.9, seed=7)
    assert (made.tokens.id, made.peaks) == (Stock(tiny).generate(temperature=0.9, seed=7), None)
    assert "ZeroDivisionError" in made.unobserved[0]


def test_a_failure_in_watching_a_step_costs_the_lane_nothing(tiny, monkeypatch):
    whole = lane(tiny, temperature=0.9, seed=7)
    monkeypatch.setattr(StepPeaks, "close_step", lambda *_: 1 / 0)
    made = lane(tiny, temperature=0.9, seed=7)
    assert made.tokens.id == whole.tokens.id
    assert made.peaks.values[1] == pytest.approx(whole.peaks.values[1], rel=1e-3)


@pytest.mark.parametrize("family", [*TEXT, "gpt_neox", "phi", "lora"])
def test_the_steps_give_the_peaks_that_a_pass_gives(tmp_path, monkeypatch, tiny, tiny_lora, family):
    build = family_model if family in TEXT else models.tiny_model
    model, adapter = (tiny, tiny_lora) if family == "lora" else (build(tmp_path, family, models.SMOL), None)
    stepped = lane(model, adapter=adapter).peaks
    monkeypatch.setattr(StepPeaks, "close_step", lambda _: False)
    passed = lane(model, adapter=adapter).peaks
    assert (stepped.modules, stepped.where) == (passed.modules, passed.where)
    assert stepped.values == [pytest.approx(row, rel=1e-3) for row in passed.values]


@pytest.mark.parametrize("family", [*TEXT, "gpt2", "lora"])
def test_widening_gives_the_peaks_of_the_same_weights_in_float32(tmp_path, tiny, tiny_lora, family):
    build = family_model if family in TEXT else models.tiny_model
    folder = tiny if family == "lora" else build(tmp_path, family, models.SMOL)
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float16)
    model = PeftModel.from_pretrained(model, tiny_lora) if family == "lora" else model
    batch, dtypes = Batch([5, 6, 7, 8], [[5, 6, 7, 8]], [[1] * 4]), [each.dtype for each in model.parameters()]
    wide = peaks_in_float32(model, batch, [9, 10], lambda _: None)
    assert [each.dtype for each in model.parameters()] == dtypes
    stock = record_peaks(model.float, batch, [9, 10], None, PeakWatch(batch, steps_alone=False), lambda _: None)
    assert wide.modules == stock.modules
    assert wide.values == [pytest.approx(row, rel=5e-4) for row in stock.values]


def test_a_peak_that_a_step_overwrites_is_not_lost(tiny, monkeypatch):
    def forward(mlp, hidden):
        return mlp.down_proj(mlp.up_proj(hidden).mul_(1e3)).zero_()

    monkeypatch.setattr(LlamaMLP, "forward", forward)
    peaks = lane(tiny).peaks
    assert min(peaks.values[0]) > 1_000
    assert peaks.module_at(0, len(peaks.values[0]) - 1) == "model.layers.0.mlp.down_proj"

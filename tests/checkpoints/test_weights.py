import os
import shutil
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file
from transformers import AutoTokenizer

from tests.support import models
from tests.support.stock import Stock, check, faults, only, run
from workbench import WorkbenchError
from workbench.checkpoints import assembly, tensors

TENSOR = "model.layers.1.mlp.up_proj.weight"


def with_value(folder, base, value, name=TENSOR):
    def change(tensors):
        tensors[name].view(-1)[-1] = value
        return tensors

    return models.with_tensors(folder, base, change)


@pytest.mark.parametrize("model", [models.SMOL, models.GPT2])
def test_real_checkpoints_pass_with_nothing_left_out_and_no_weights_loaded(model, monkeypatch):
    monkeypatch.setattr(assembly, "load_model", pytest.fail)
    trace = check(model, dtype="float16")
    assert (faults(trace), trace.lanes[0].unobserved) == ([], [])


@pytest.mark.parametrize(
    ("kind", "options"),
    [("gemma2", {}), ("qwen2", {"vocab_size": 49_664}), ("mixtral", {}), ("llama", {"tie_word_embeddings": True})],
    ids=["zero norm scales", "zero biases and spare rows", "experts renamed on load", "tied head"],
)
def test_these_are_normal(tmp_path, kind, options):
    trace = check(models.tiny_model(tmp_path, kind, models.SMOL, **options))
    assert (faults(trace), trace.lanes[0].unobserved) == ([], [])


@pytest.mark.parametrize("value", [float("nan"), float("-inf")])
def test_a_nonfinite_value_is_found_in_any_slice_and_its_tensor_named(tiny, tmp_path, monkeypatch, value):
    monkeypatch.setattr(tensors, "_SLICE_VALUES", 2**16)
    finding = only(check(with_value(tmp_path, tiny, value, "lm_head.weight")), "nonfinite-weights")
    assert finding.message == "lm_head.weight holds NaN or infinity in 1 of its 1,572,864 values."


def test_a_large_value_is_a_fault_only_in_float16(tiny, tmp_path):
    trace = check(with_value(tmp_path, tiny, -1e5), lanes=[{"dtype": "float16"}, {"dtype": "bfloat16"}])
    assert (faults(trace, "lane 1"), faults(trace, "lane 2")) == (["nonfinite-weights"], [])
    assert f"{TENSOR} holds up to 100,000" in trace.findings[0].message


def test_pickled_weights_are_audited_too(tiny, tmp_path):
    file = Path(with_value(tmp_path, tiny, float("nan")), "model.safetensors")
    torch.save(load_file(file), tmp_path / "pytorch_model.bin")
    file.unlink()
    assert only(check(str(tmp_path)), "nonfinite-weights").evidence["tensor"] == TENSOR


@pytest.mark.parametrize(
    ("change", "severity", "words"),
    [
        (lambda saved: {k: v for k, v in saved.items() if k != TENSOR}, "error", f"lacks {TENSOR}"),
        (lambda saved: {f"wrapper.{k}": v for k, v in saved.items()}, "error", "It holds wrapper.lm_head.weight"),
        (lambda saved: saved | {TENSOR: saved[TENSOR] * 0}, "warning", f"Every value is zero in {TENSOR}"),
    ],
)
def test_missing_and_zero_tensors_are_named_and_the_model_still_runs(tiny, tmp_path, change, severity, words):
    trace = run(models.with_tensors(tmp_path, tiny, change))
    finding = only(trace, "missing-weights")
    assert (finding.severity, len(trace.lanes[0].tokens)) == (severity, 12)
    assert words in finding.message


def test_a_head_wrongly_untied_or_tied(tiny, tmp_path):
    tied = models.tiny_model(tmp_path / "tied", "llama", models.SMOL, tie_word_embeddings=True)
    untied = check(models.with_json(tmp_path / "a", tied, "config.json", tie_word_embeddings=False))
    assert "set tie_word_embeddings to true" in only(untied, "missing-weights").message
    retied = check(models.with_json(tmp_path / "b", tiny, "config.json", tie_word_embeddings=True))
    assert "Set tie_word_embeddings to false" in only(retied, "missing-weights").message


@pytest.mark.parametrize(
    ("config", "code"), [({"vocab_size": 50_000}, "vocab-mismatch"), ({"intermediate_size": 96}, "missing-weights")]
)
def test_the_audit_works_where_loading_fails_and_its_words_reach_the_refusal(tiny, tmp_path, config, code):
    model = models.with_json(tmp_path, tiny, "config.json", **config)
    assert faults(check(model)) == [code]
    with pytest.raises(WorkbenchError, match=r"weight is saved as .* and the model expects"):
        run(model)


def test_tokens_added_without_resizing(tiny, tmp_path):
    tokenizer = AutoTokenizer.from_pretrained(shutil.copytree(tiny, tmp_path / "model"))
    tokenizer.add_tokens(["<tool>"])
    tokenizer.save_pretrained(tmp_path / "model")
    trace = run(str(tmp_path / "model"), lanes=[{}, {"prompt": "<tool>"}])
    assert [(each.lane, each.severity) for each in trace.findings if each.code == "vocab-mismatch"] == [
        ("lane 2", "error"),
        ("lane 1", "warning"),
    ]
    assert trace.lanes[0].tokens.id == Stock(tiny).generate()
    assert "embedding has only 49,152 rows" in trace.lanes[1].error


def test_another_models_tokenizer_is_noticed_even_when_it_fits(tmp_path):
    assert "stand for other text" in only(check(models.GPT2, tokenizer=models.SMOL), "vocab-mismatch").message
    wide = models.tiny_model(tmp_path, "llama", models.SMOL, vocab_size=60_000)
    assert "too many more to be padding" in only(check(wide), "vocab-mismatch").message


def test_the_scan_is_cached_until_the_file_changes(tiny, tmp_path, monkeypatch):
    model = with_value(tmp_path, tiny, 1.0)
    file, reads, read = tmp_path / "model.safetensors", [], tensors._safetensors_slices
    monkeypatch.setattr(tensors, "_safetensors_slices", lambda *given: reads.append(1) or read(*given))
    assert faults(check(model)) == faults(check(model)) == []
    assert len(reads) == 1
    before = file.stat()
    with_value(tmp_path, tiny, float("nan"))
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert faults(check(model)) == ["nonfinite-weights"]


def test_layers_that_the_config_leaves_out_are_named(tiny, tmp_path):
    trace = check(models.with_json(tmp_path, tiny, "config.json", num_hidden_layers=1))
    assert "no place for model.layers.1." in only(trace, "missing-weights").message

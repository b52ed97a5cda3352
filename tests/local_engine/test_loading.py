"""What cannot be loaded is refused in plain words, and what was loaded is kept while there is room."""

import json
import re
import shutil
import sys
from pathlib import Path

import pytest
import torch
import transformers
from accelerate import dispatch_model
from safetensors.torch import save_file

from tests.support import models
from tests.support.stock import PROMPT, Stock, faults, lane, run
from workbench import Case, WorkbenchError
from workbench import run as run_case
from workbench.checkpoints import assembly, hardware
from workbench.checkpoints.cloning import clone_sharing_weights
from workbench.checkpoints.failures import OutOfMemoryError
from workbench.checkpoints.finding import Checkpoint
from workbench.checkpoints.model_cache import ModelCache
from workbench.checkpoints.models import LoadOptions, bytes_needed, load_model
from workbench.engines.local import engine


def refusal(model, **settings):
    with pytest.raises(WorkbenchError) as refused:
        run(str(model), **settings)
    return str(refused.value)


def without(folder, model, *patterns):
    return shutil.copytree(model, folder / "model", ignore=shutil.ignore_patterns(*patterns))


def test_what_is_not_a_model_is_named(tiny, tiny_lora, tmp_path):
    assert "no such folder" in refusal(tmp_path / "absent")
    assert "no config.json" in refusal(tmp_path)
    assert "is a file" in refusal(Path(tiny) / "config.json")
    assert f"is an adapter, not a model. Give it as `adapter`, and {tiny} as `model`" in refusal(tiny_lora)
    assert "is a whole model, not an adapter" in refusal(tiny, adapter=tiny)
    assert "no adapter_config.json" in refusal(tiny, adapter=str(tmp_path))
    without(tmp_path, tiny)
    assert "Did you mean its subfolder model?" in refusal(tmp_path)
    (tmp_path / "q4.gguf").touch()
    assert "GGUF" in refusal(tmp_path)


@pytest.mark.parametrize(
    ("kind", "words"), [("bert", "encoder-only"), ("t5", "encoder-decoder"), ("vit", "not a model that generates")]
)
def test_models_that_cannot_generate_are_refused_before_their_weights_are_needed(tmp_path, kind, words):
    transformers.AutoConfig.for_model(kind).save_pretrained(tmp_path)
    assert words in refusal(tmp_path)


@pytest.mark.parametrize(
    ("missing", "words"), [("*.safetensors", "lacks the weights file"), ("tokenizer*", "set `tokenizer`")]
)
def test_a_missing_file_is_named(tiny, tmp_path, missing, words):
    assert words in refusal(without(tmp_path, tiny, missing))


@pytest.mark.parametrize("file", ["model.safetensors", "config.json"])
def test_a_cut_file_is_named_as_damaged(tiny, tmp_path, file):
    model = without(tmp_path, tiny)
    (model / file).write_bytes((model / file).read_bytes()[:300])
    assert "damaged" in refusal(model)


def test_an_adapter_for_another_model_is_refused_and_spoils_nothing(tiny, tmp_path):
    other = models.tiny_model(tmp_path / "other", "llama", models.SMOL, hidden_size=64)
    assert f"trained on {other}" in refusal(tiny, adapter=models.adapter(tmp_path / "adapter", other))
    assert lane(tiny).tokens.id == Stock(tiny).generate()


def test_settings_that_this_model_or_machine_cannot_meet(tiny):
    assert "no device cuda:9" in refusal(tiny, device="cuda:9")
    assert "`force` holds token id 99999" in refusal(tiny, force=[5, 99_999])
    assert "`stop` holds token id 99999" in refusal(tiny, stop=[99_999])


def test_quantization_without_its_package_names_the_package(tiny, monkeypatch):
    monkeypatch.setitem(sys.modules, "bitsandbytes", None)
    assert "pip install bitsandbytes" in refusal(tiny, quantization="4bit")


def test_one_lane_that_cannot_load_leaves_the_others_running(tiny, tmp_path):
    trace = run(tiny, lanes=[{"model": str(tmp_path)}, {}])
    assert [each.finish for each in trace.lanes] == ["error", "length"]
    assert faults(trace) == ["lane-failed"]


def test_remote_code_runs_only_when_the_caller_allows_it(tiny, tmp_path):
    ran = tmp_path / "ran"
    auto_map = {"AutoConfig": "own.OwnConfig", "AutoModelForCausalLM": "own.OwnModel"}
    model = models.with_json(tmp_path / "model", tiny, "config.json", model_type="own", auto_map=auto_map)
    Path(model, "own.py").write_text(
        f"import transformers\nopen({json.dumps(str(ran))}, 'w').close()\n"
        "class OwnConfig(transformers.LlamaConfig):\n    model_type = 'own'\n"
        "class OwnModel(transformers.LlamaForCausalLM):\n    config_class = OwnConfig\n"
    )
    assert "--trust-remote-code" in refusal(model)
    assert not ran.exists()
    trace = run_case(Case(model=model, prompt=PROMPT, max_new_tokens=12, device="cpu"), trust_remote_code=True)
    assert trace.lanes[0].tokens.id == Stock(tiny).generate()
    assert ran.exists()
    assert "--trust-remote-code" in refusal(model)


@pytest.fixture
def loads(monkeypatch):
    """The names of the models loaded from disk, starting from an empty shelf."""
    names, load = [], assembly.load_model
    monkeypatch.setattr(engine, "_MODELS", ModelCache())
    monkeypatch.setattr(assembly, "load_model", lambda *given: names.append(given[0].name) or load(*given))
    return names


def test_a_model_is_loaded_once_for_all_lanes_adapters_and_runs(tiny, tiny_lora, loads):
    run(tiny, lanes=[{}, {"adapter": tiny_lora}, {"dtype": "float32"}, {"attention": "eager"}])
    run(tiny, adapter=tiny_lora)
    assert loads == [tiny]


def test_changed_files_are_loaded_again(tiny, tmp_path):
    first = lane(tiny, adapter=models.adapter(tmp_path, tiny, seed=1)).tokens.id
    second = lane(tiny, adapter=models.adapter(tmp_path, tiny, seed=2)).tokens.id
    assert first != second == Stock(tiny, str(tmp_path)).generate()


def test_idle_models_are_freed_only_when_memory_is_short(tiny, tiny_nan, loads, monkeypatch):
    size = Path(tiny, "model.safetensors").stat().st_size
    run(tiny), run(tiny_nan), run(tiny)
    assert loads == [tiny, tiny_nan]
    monkeypatch.setattr(hardware, "free_bytes", lambda _: size)
    run(tiny, attention="sdpa"), run(tiny_nan)
    assert loads == [tiny, tiny_nan, tiny, tiny_nan]


def test_a_model_that_cannot_fit_is_refused_before_the_kernel_kills_us(tiny, loads, monkeypatch):
    with monkeypatch.context() as cramped:
        cramped.setattr(hardware, "free_bytes", lambda _: 1000)
        assert refusal(tiny).startswith("Out of memory")
    assert loads == []
    assert lane(tiny).finish == "length"


def test_a_load_that_runs_out_of_memory_is_tried_again_with_the_shelf_cleared():
    shelf, attempts = ModelCache(), []
    shelf.get("idle", lambda: "old")
    shelf.release()

    def load():
        attempts.append(1)
        if len(attempts) == 1:
            raise OutOfMemoryError("Out of memory")
        return "new"

    assert shelf.get("wanted", load) == "new"
    assert shelf.get("idle", lambda: "loaded again") == "loaded again"


def test_a_twin_of_a_dispatched_model_shares_weights_and_nothing_else(tiny):
    model = dispatch_model(Stock(tiny).model, {"model": "cpu", "lm_head": "cpu"}, force_hooks=True)
    other, ids = clone_sharing_weights(model), torch.tensor([[5, 6]])
    expected = model(ids).logits
    model.model.norm = torch.nn.Identity()
    assert other.lm_head.weight is model.lm_head.weight
    assert torch.equal(other(ids).logits, expected)


def test_a_twin_keeps_its_own_buffers_config_and_hooks(tiny):
    model = Stock(tiny).model
    twin = clone_sharing_weights(model)
    twin.model.rotary_emb.register_buffer("inv_freq", torch.zeros(1))
    twin.model.register_forward_hook(print)
    assert twin.config is twin.model.layers[0].self_attn.config is not model.config
    assert (len(model.model.rotary_emb.inv_freq) > 1, model.model._forward_hooks) == (True, {})


def with_gpus(monkeypatch, gpus, capability=(8, 0), built=("sm_75", "sm_80", "sm_90", "sm_120", "compute_120")):
    faked = {"is_available": gpus > 0, "device_count": gpus, "get_arch_list": built}
    for name, value in (faked | {"get_device_capability": capability, "get_device_name": "Tesla V100"}).items():
        monkeypatch.setattr(torch.cuda, name, lambda *_, value=value: value)


@pytest.mark.parametrize(
    ("gpus", "mps", "device"), [(2, False, "cuda:0"), (1, True, "cuda:0"), (0, True, "mps"), (0, False, "cpu")]
)
def test_the_best_device_is_chosen(monkeypatch, gpus, mps, device):
    with_gpus(monkeypatch, gpus)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: mps)
    assert hardware.choose_device(None) == device


@pytest.mark.parametrize("capability", [(7, 5), (8, 9), (12, 1), (13, 0)])
def test_a_card_runs_on_kernels_for_an_earlier_one_of_its_kind(monkeypatch, capability):
    with_gpus(monkeypatch, 1, capability)
    assert hardware.choose_device("cuda") == "cuda:0"


@pytest.mark.parametrize(("capability", "advice"), [((7, 0), "cu126"), ((10, 0), "newer CUDA")])
def test_a_card_that_torch_has_no_kernels_for_is_named(tiny, monkeypatch, capability, advice):
    with_gpus(monkeypatch, 1, capability)
    assert re.search(f"no kernels for the Tesla V100 .*{advice}", refusal(tiny, device="auto"))
    assert hardware.choose_device("cpu") == "cpu"


@pytest.mark.parametrize(
    ("name", "dtype", "loaded"),
    [("up.weight", torch.float8_e4m3fn, 2), ("experts.up_blocks", torch.uint8, 4), ("up.qweight", torch.int32, 4)],
)
def test_weights_that_are_unpacked_as_they_load_count_at_their_full_size(tmp_path, name, dtype, loaded):
    save_file({name: torch.zeros(100, dtype=dtype)}, tmp_path / "model.safetensors")
    options = LoadOptions("bfloat16", None, None, "cpu", False)
    assert bytes_needed([tmp_path / "model.safetensors"], options) == 100 * loaded


def test_a_model_that_rescales_its_weights_on_first_use_gives_the_same_reply_every_time(tmp_path):
    model = models.tiny_model(tmp_path, "rwkv", models.SMOL, rescale_every=1, attention_hidden_size=32)
    assert [lane(model).tokens.id for _ in range(2)] == [Stock(model).generate()] * 2


def test_measuring_leaves_a_quantized_model_as_it_was(quantizable, tmp_path):
    adapter = models.adapter(tmp_path, quantizable)
    first, second = (lane(quantizable, adapter=adapter, quantization="nf4", batch_with="Hi") for _ in range(2))
    assert first.peaks
    assert first.tokens.logprob == second.tokens.logprob


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_loaded_model_does_not_change_with_its_file(tiny, tmp_path, dtype):
    folder = shutil.copytree(tiny, tmp_path / "copy")
    options = LoadOptions(dtype, None, None, "cpu", trust_remote_code=False)
    model = load_model(Checkpoint(str(folder), folder), options, lambda _: None)
    before = model.model.norm.weight.clone()
    with (file := folder / "model.safetensors").open("r+b") as weights:
        weights.write(bytes(file.stat().st_size))
    assert (model.model.norm.weight.equal(before), bool(before.any())) == (True, True)

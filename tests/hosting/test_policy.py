"""What a stranger's case may name, against a Hub on loopback."""

import json
import os
import shutil
from pathlib import Path

import pytest
import torch
from huggingface_hub import constants
from safetensors.torch import load_file

from tests.support import models
from tests.support.gguf_file import write_gguf
from tests.support.hub import COMMIT, hub_of
from tests.support.stock import Stock, case
from workbench import WorkbenchError
from workbench.checkpoints.cache_folder import cache_folder, without_cache_paths
from workbench.checkpoints.model_cache import ModelCache
from workbench.engines.interface import RunContext
from workbench.engines.local import engine
from workbench.engines.local.tokenizer_alone import tokenizer_alone
from workbench.policy.access import Access
from workbench.policy.keys import keys_for
from workbench.policy.public import PublicPolicy
from workbench.runner import stream

TEAM = PublicPolicy(("team/*",))


@pytest.fixture
def hub(small, small_lora, tmp_path, monkeypatch):
    monkeypatch.setattr(engine, "_MODELS", ModelCache())
    monkeypatch.setenv("WORKBENCH_CACHE", str(tmp_path / "ours"))
    names = dict.fromkeys(["model", "second", "third", "private", "gated"], small) | {"lora": small_lora}
    with hub_of(names, tmp_path / "cache", monkeypatch) as hub:
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", False)
        monkeypatch.setenv("HF_TOKEN", "hf_owner")
        yield hub


def run(model="team/model", public=TEAM, **settings):
    *_, trace = stream(case(model, **settings), RunContext(Access(public=public)))
    return trace


def refusal(*given, **settings):
    with pytest.raises(WorkbenchError) as refused:
        run(*given, **settings)
    return str(refused.value)


def test_an_allowed_model_and_adapter_run_as_ever_and_the_token_stays_home(hub, small, small_lora):
    assert run(adapter="team/lora").lanes[0].tokens.id == Stock(small, small_lora).generate()
    assert hub.tokens == {None}


@pytest.mark.parametrize("role", ["model", "adapter", "tokenizer"])
@pytest.mark.parametrize(
    ("name", "words"),
    [
        *((path, "no local paths") for path in ("/etc", "~", "../x", "./team/x", "team/../..", "team/a/b", "C:\\x")),
        ("other/model", "not allowed"),
        ("planted:overflow", "not allowed"),
    ],
)
def test_other_names_are_refused_in_any_lane_before_anything_is_asked(hub, role, name, words):
    assert words in refusal(lanes=[{}, {role: name}])
    assert hub.tokens == set()


def test_a_refusal_does_not_tell_whether_a_path_exists(small):
    assert refusal(small, PublicPolicy(("*",))) == refusal(small + "-not", PublicPolicy(("*",)))


def test_the_loader_refuses_by_itself(small):
    with pytest.raises(WorkbenchError, match="no local paths"):
        tokenizer_alone(case(small), Access(public=TEAM), lambda _: None)


def test_a_folder_does_not_shadow_a_hub_id(hub, small, tmp_path, monkeypatch):
    models.altered(tmp_path / "team/model", small, lambda model: model.lm_head.weight.neg_())
    monkeypatch.chdir(tmp_path)
    assert run().lanes[0].tokens.id == Stock(small).generate()


def test_the_owner_can_offer_one_folder(small):
    assert run(small, PublicPolicy((small,))).lanes[0].finish == "length"
    assert "no local paths" in refusal(f"{small}/..", PublicPolicy((small,)))


@pytest.mark.parametrize("name", ["team/private", "team/gated"])
def test_what_the_owner_downloaded_with_a_token_is_not_served(hub, name):
    assert run(name, None).lanes[0].finish == "length"
    assert "private or gated" in refusal(name)
    hub.unplug()
    assert "cannot be reached" in refusal(name)


def test_a_model_that_is_named_exactly_outlives_the_network(hub):
    first = run(public=PublicPolicy(("team/model",)))
    hub.unplug()
    assert run(public=PublicPolicy(("team/model",))).lanes[0].text == first.lanes[0].text


def test_only_main_and_listed_revisions_are_taken(hub):
    for revision in ("refs/pr/1", "v1", "1234567"):
        assert "only at revision main" in refusal(revision=revision)
    assert run(revision=COMMIT).lanes[0].finish == "length"
    pinned = PublicPolicy(("team/model@v1",))
    assert run(public=pinned, revision="v1").lanes[0].finish == "length"
    assert "only at revision v1" in refusal(public=pinned)


@pytest.mark.parametrize("lists_sizes", [True, False])
def test_the_size_cap_is_checked_before_any_download(hub, small, lists_sizes):
    hub.lists_sizes, size = lists_sizes, Path(small, "model.safetensors").stat().st_size
    assert "size cap" in refusal(public=PublicPolicy(("team/*",), (size - 1) / 1e9))
    assert hub.fetched == []
    assert run(public=PublicPolicy(("team/*",), (size + 1) / 1e9)).lanes[0].finish == "length"


def _index(folder, shard):
    (folder / "model.safetensors").rename(folder / "part.safetensors")
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": {"lm_head.weight": shard}}))


def test_shards_with_unusual_names_are_measured_too(hub, small, tmp_path):
    hub.repositories["odd"] = shutil.copytree(small, tmp_path / "odd")
    _index(tmp_path / "odd", "part.safetensors")
    assert "size cap" in refusal("team/odd", PublicPolicy(("team/*",), 1e-4))
    assert "part.safetensors" not in hub.fetched


def test_an_index_cannot_name_a_file_of_this_machine(hub, small, tmp_path):
    hub.repositories["odd"] = shutil.copytree(small, tmp_path / "odd")
    _index(tmp_path / "odd", f"{small}/model.safetensors")
    assert "lacks the weights file" in refusal("team/odd")


@pytest.mark.parametrize("decoy", [False, True])
@pytest.mark.parametrize(("role", "file"), [("model", "pytorch_model.bin"), ("adapter", "adapter_model.bin")])
def test_pickled_weights_are_never_downloaded(hub, small, small_lora, tmp_path, role, file, decoy):
    folder = hub.repositories["old"] = shutil.copytree(small if role == "model" else small_lora, tmp_path / "old")
    (saved,) = folder.glob("*.safetensors")
    torch.save(load_file(saved), folder / file)
    saved.rename(folder / "decoy.safetensors") if decoy else saved.unlink()
    assert "pickled weights" in refusal(**{role: "team/old"})
    assert file not in hub.fetched


@pytest.mark.parametrize(
    ("file", "values", "words"),
    [
        ("config.json", {"model_type": "own", "auto_map": {"AutoConfig": "own.Config"}}, "remote code"),
        ("config.json", {"attn_implementation": "someone/kernel"}, "kernel code"),
        ("config.json", {"transformers_weights": "adapter_model.bin"}, "points to other files"),
        ("config.json", {"num_hidden_layers": 10**6}, "above 1,024"),
        ("config.json", {"intermediate_size": 10**9}, "size cap"),
        ("tokenizer_config.json", {"vocab_file": "/somewhere/else"}, "points to other files"),
        ("adapter_config.json", {"peft_type": "XLORA"}, "peft_type"),
        ("adapter_config.json", {"megatron_config": {"a": 1}}, "points to other files"),
    ],
)
def test_a_config_cannot_reach_further(hub, small, small_lora, tmp_path, file, values, words):
    role, source = ("adapter", small_lora) if file.startswith("adapter") else ("model", small)
    hub.repositories["odd"] = models.with_json(tmp_path / "odd", source, file, **values)
    assert words in refusal(**{role: "team/odd"})


def test_code_beside_a_built_in_model_is_neither_fetched_nor_run(hub, small, tmp_path):
    auto_map = {"AutoModelForCausalLM": "own.Model"}
    hub.repositories["coded"] = models.with_json(tmp_path / "coded", small, "config.json", auto_map=auto_map)
    (tmp_path / "coded/own.py").write_text("raise SystemExit")
    *_, trace = stream(case("team/coded"), RunContext(Access(trust_remote_code=True, public=TEAM)))
    assert trace.lanes[0].tokens.id == Stock(small).generate()
    assert "own.py" not in hub.fetched


def test_the_base_that_an_adapter_names_is_not_looked_at(hub, small, small_lora, tmp_path):
    secret = models.altered(tmp_path / "secret", small, lambda model: [each.neg_() for each in model.parameters()])
    hub.repositories["nosy"] = models.with_json(
        tmp_path / "nosy", small_lora, "adapter_config.json", base_model_name_or_path=secret
    )
    verdicts = [run(public=each, adapter="team/nosy").lanes[0].audit.adapters[0].other_base for each in (None, TEAM)]
    assert verdicts == ["by weights", None]


def test_devices_and_long_prompts_are_refused(hub):
    assert "Remove `device`" in refusal(device="cuda:1")
    assert "limit is 100,000" in refusal(prompt="a" * 100_001)
    assert "takes 8,192" in refusal(batch_with=["a" * 5_000])
    assert "takes 8,192" in refusal(template="{{ 'a' * 9000 }}")


@pytest.mark.parametrize(
    "endpoint",
    [
        "http://allowed.test:8001/v1",
        "https://allowed.test:8000/v1",
        "http://allowed.test:8000/admin/v1",
        "http://allowed.test.other.test:8000/v1",
    ],
)
def test_an_endpoint_must_be_the_allowed_one(endpoint):
    access = Access(public=PublicPolicy(endpoints=("http://allowed.test:8000",)))
    access.admit(case("any served name", endpoint="http://ALLOWED.test:8000/v1/chat/completions"))
    with pytest.raises(WorkbenchError, match=r"contacts only http://allowed\.test:8000/v1"):
        access.admit(case("any", endpoint=endpoint))
    with pytest.raises(WorkbenchError, match="contacts no servers"):
        Access(public=PublicPolicy()).admit(case("any", endpoint=endpoint))


def test_a_key_is_typed_and_never_read_from_the_environment(monkeypatch):
    monkeypatch.setenv("OWNERS_KEY", "secret")
    public, asking = (
        PublicPolicy(endpoints=("allowed.test",)),
        case("m", endpoint="allowed.test", api_key_env="OWNERS_KEY"),
    )
    with pytest.raises(WorkbenchError, match="reads no environment variables"):
        Access(public=public).admit(asking)
    access = Access(keys=keys_for({"allowed.test": "typed"}), public=public)
    access.admit(asking)
    assert access.keys.of(asking) == "typed"


def test_models_in_memory_stay_within_their_budget(hub, small):
    public = PublicPolicy(("team/*",), Path(small, "model.safetensors").stat().st_size * 1.01 / 1e9)
    lanes = [{"model": f"team/{name}", "attention": kind} for name in ("model", "second") for kind in ("eager", "sdpa")]
    for lane in lanes:
        assert run(public=public, **lane).lanes[0].finish == "length"
        assert 0 < engine._MODELS.held_bytes() <= public.memory_bytes
    together = run(public=public, lanes=lanes).lanes
    assert [lane.finish for lane in together] == ["length"] * 4
    assert engine._MODELS.held_bytes() <= public.memory_bytes


def test_visitors_downloads_make_room_for_each_other_and_spare_the_owners(hub, small, tmp_path, monkeypatch):
    monkeypatch.setattr("workbench.policy.public.PUBLIC_DOWNLOAD_CAPS", 1.5)
    public = PublicPolicy(("team/*",), sum(file.stat().st_size for file in Path(small).iterdir()) / 1e9)
    run("team/model", None), run("team/model", public), run("team/second", public)
    assert "no room" in refusal("team/third", public)
    for mark in cache_folder("visitors").iterdir():
        os.utime(mark, (0, 0))
    assert run("team/third", public).lanes[0].finish == "length"
    assert sorted(each.name[14:] for each in (tmp_path / "cache").glob("models--*")) == ["model", "third"]


def test_a_librarys_message_names_the_repository_and_not_the_cache():
    said = f"No file in '/home/owner/.cache/hub/models--team--model/snapshots/{COMMIT}/config.json'"
    assert without_cache_paths(said) == "No file in 'team/model/config.json'"


@pytest.mark.parametrize("url", ["/etc/hostname", "file:///etc/hostname", "http://127.0.0.1:9/a.png"])
def test_an_image_is_taken_only_as_data(hub, url):
    turns = [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": url}}]}]
    assert "no path or address" in refusal(messages=turns)


@pytest.mark.parametrize(
    ("config", "words"), [({"num_hidden_layers": 10**6}, "above"), ({"intermediate_size": 10**8}, "size cap")]
)
def test_the_config_setting_is_vetted_like_the_checkpoints_own(hub, config, words):
    assert words in refusal(config=config)


def test_a_gguf_file_runs_from_the_hub_and_its_dequantized_size_counts(hub, tiny, tmp_path):
    def halve(weights):
        weights.update({name: each.half() for name, each in weights.items() if each.dim() > 1})

    (folder := tmp_path / "packed").mkdir()
    size = write_gguf(folder / "tiny.gguf", tiny, halve).stat().st_size
    hub.repositories["packed"] = folder
    assert len(run("team/packed/tiny.gguf").lanes[0].tokens) == 12
    assert "dequantized" in refusal("team/packed/tiny.gguf", PublicPolicy(("team/*",), 1.1 * size / 1e9))


def test_training_rows_are_taken_only_in_the_case(hub):
    assert "opens no path" in refusal(trained_on="/etc/hostname")

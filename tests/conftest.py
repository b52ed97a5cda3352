import gc
import os
from pathlib import Path

# Two workers with a thread each finish sooner than one with two, and never spin against each other.
os.environ.setdefault("OMP_NUM_THREADS", "1")

import pytest
from huggingface_hub import snapshot_download
from hypothesis import HealthCheck, settings

from tests.support import models
from tests.support.gguf_file import write_gguf

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def cache_folder(tmp_path_factory):
    """Examples are built afresh, and the user's own cache and history are left alone."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("WORKBENCH_CACHE", str(folder := tmp_path_factory.mktemp("cache")))
        patch.setenv("WORKBENCH_DATA", str(tmp_path_factory.mktemp("data")))
        yield folder


@pytest.fixture(scope="session")
def tokenizers(tmp_path_factory):
    return {
        "smol": models.SMOL,
        "gpt2": models.GPT2,
        "mistral": models.mistral_tokenizer(tmp_path_factory.mktemp("mistral-tokenizer")),
        "qwen": models.qwen_tokenizer(tmp_path_factory.mktemp("qwen-tokenizer")),
    }


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """A random two-layer Llama with SmolLM2's tokenizer."""
    return models.tiny_model(tmp_path_factory.mktemp("tiny"), "llama", models.SMOL)


@pytest.fixture(scope="session")
def quantizable(tmp_path_factory):
    """On a processor with AVX-512 BF16, bitsandbytes needs rows of whole blocks of 64."""
    return models.tiny_model(tmp_path_factory.mktemp("quantizable"), "llama", models.SMOL, hidden_size=64, head_dim=16)


@pytest.fixture(scope="session")
def tiny_lora(tmp_path_factory, tiny):
    return models.adapter(tmp_path_factory.mktemp("tiny-lora"), tiny)


@pytest.fixture(scope="session")
def tiny_nan(tmp_path_factory, tiny):
    def spoil(model):
        model.model.norm.weight[3] = float("nan")

    return models.altered(tmp_path_factory.mktemp("tiny-nan"), tiny, spoil)


@pytest.fixture(scope="session")
def smol():
    return snapshot_download(models.SMOL, allow_patterns=["*.json", "merges.txt", "model.safetensors"])


@pytest.fixture(scope="session")
def smol_gguf(tmp_path_factory):
    yield (file := write_gguf(tmp_path_factory.mktemp("gguf") / "smol.gguf", models.SMOL))
    file.unlink()


@pytest.fixture
def short_reruns(monkeypatch):
    """A broken model's reply at the higher token limit is most of a diagnosis's time."""
    monkeypatch.setattr("workbench.diagnosis.expectation.experiments._LEAST_ROOM", 16)
    monkeypatch.setattr("workbench.diagnosis.search._MOST_ROOM", 48)
    monkeypatch.setattr("workbench.diagnosis.search._LEAST_ROOM", 48)
    monkeypatch.setattr("workbench.engines.local.training.end_token._PATIENCE", 48)
    monkeypatch.setattr("workbench.engines.local.training.recited_format._LONGEST_ANSWER", 24)


@pytest.fixture
def no_guesses(monkeypatch):
    """Each guess at a damaged model's fault takes a pass over a text. Their own tests try them all."""
    monkeypatch.setattr("workbench.diagnosis.other_configs.usual_configs", lambda _: [])
    monkeypatch.setattr("workbench.engines.local.rearranging.usual_mistakes", list)


# Folders whose tests need nothing from outside, unless they use one of these fixtures or are marked.
QUICK = (
    "analysis",
    "chat",
    "cli",
    "diagnosis",
    "evaluations",
    "export",
    "inputs",
    "issues",
    "regression",
    "released",
    "server",
    "text",
)
FROM_OUTSIDE = {"tiny", "quantizable", "tokenizers", "small", "smol_gguf", "local_ids", "served_by_transformers"}


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="only tests that need no download, browser or server program")


def pytest_ignore_collect(collection_path, config):
    is_folder_of_tests = collection_path.parent == Path(__file__).parent and collection_path.is_dir()
    return True if config.getoption("--quick") and is_folder_of_tests and collection_path.name not in QUICK else None


def pytest_collection_modifyitems(config, items):
    if config.getoption("--quick"):
        items[:] = [
            each for each in items if FROM_OUTSIDE.isdisjoint(each.fixturenames) and not each.get_closest_marker("slow")
        ]


def pytest_configure():
    gc.set_threshold(100_000)


def pytest_collection_finish():
    """Each tokenizer that loads, and each model that is freed, would walk all that the libraries hold."""
    gc.freeze()

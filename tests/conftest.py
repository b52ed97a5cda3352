import os

# Two workers with a thread each finish sooner than one with two, and never spin against each other.
os.environ.setdefault("OMP_NUM_THREADS", "1")

import pytest
from hypothesis import HealthCheck, settings

from tests.support import models

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def cache_folder(tmp_path_factory):
    """Examples are built afresh, and the user's own cache is left alone."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("WORKBENCH_CACHE", str(folder := tmp_path_factory.mktemp("cache")))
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
def tiny_lora(tmp_path_factory, tiny):
    return models.adapter(tmp_path_factory.mktemp("tiny-lora"), tiny)


@pytest.fixture(scope="session")
def tiny_nan(tmp_path_factory, tiny):
    def spoil(model):
        model.model.norm.weight[3] = float("nan")

    return models.altered(tmp_path_factory.mktemp("tiny-nan"), tiny, spoil)

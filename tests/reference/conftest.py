import re

import pytest
import torch
from transformers import AutoTokenizer

import workbench
from tests.support import models
from tests.support.small import ending_model
from tests.support.stock import case
from workbench.diagnosis.diagnose import add_diagnoses
from workbench.engines.interface import RunContext

CODE = "differs-from-reference"


@pytest.fixture(scope="session")
def good(tmp_path_factory):
    return ending_model(tmp_path_factory.mktemp("good"), initializer_range=0.15, hidden_size=64, head_dim=16)


@pytest.fixture(scope="session")
def original(tmp_path_factory):
    shape = {"hidden_size": 128, "head_dim": 32, "initializer_range": 0.12}
    tokens = AutoTokenizer.from_pretrained(models.SMOL).get_vocab()
    # llama-server fails on a reply that is not UTF-8, so this model writes only words.
    others = [token for name, token in tokens.items() if not re.fullmatch("Ġ[a-z]+", name)]
    random = models.tiny_model(tmp_path_factory.mktemp("random"), "llama", models.SMOL, **shape)
    return models.altered(
        tmp_path_factory.mktemp("original"),
        random,
        lambda model: model.lm_head.weight.index_fill_(0, torch.tensor(others), 0),
    )


def pair(good, bad, **settings):
    """Each side is a model's name, or a lane's settings."""
    sides = ({"model": each} if isinstance(each, str) else each for each in (good, bad))
    lanes = [{"name": name} | side for name, side in zip(("good", "bad"), sides, strict=True)]
    return case(None, reference="good", lanes=lanes, **{"max_new_tokens": 24} | settings)


def severity(trace):
    (found,) = [each.severity for each in trace.findings if (each.code, each.lane) == (CODE, "bad")]
    return found


def diagnosed(good, bad, **settings):
    """A random model's own loud faults are left alone."""
    trace = workbench.run(pair(good, bad, **settings))
    *_, trace = add_diagnoses(trace, RunContext(), budget_s=600, lane="bad", code=CODE)
    return trace, trace.diagnoses[0]

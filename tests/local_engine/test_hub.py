"""Downloads, against a Hub on loopback."""

import pytest

from tests.support.hub import COMMIT, hub_of
from tests.support.stock import PROMPT, Stock, lane
from workbench import Case, WorkbenchError
from workbench.engines.interface import RunContext
from workbench.policy.access import Access
from workbench.runner import stream


@pytest.fixture
def hub(tiny, tiny_lora, tmp_path, monkeypatch):
    stock = Stock(tiny)
    stock.model.save_pretrained(tmp_path / "sharded", max_shard_size="7MB")
    stock.tokenizer.save_pretrained(tmp_path / "sharded")
    # Named for the test, so that no model comes from memory.
    name = tmp_path.name.strip("_")
    with hub_of({name: tmp_path / "sharded", "gated": tiny, "lora": tiny_lora}, tmp_path / "cache", monkeypatch) as hub:
        hub.model = f"team/{name}"
        yield hub


def test_a_sharded_model_and_an_adapter_download_with_progress(hub, tiny, tiny_lora):
    reports = []
    case = Case(model=hub.model, adapter="team/lora", prompt=PROMPT, max_new_tokens=12, device="cpu")
    *_, trace = stream(case, RunContext(Access(), on_progress=reports.append))
    assert trace.lanes[0].tokens.id == Stock(tiny, tiny_lora).generate()
    assert trace.lanes[0].settings["revision"] == COMMIT
    measured = [report.message for report in reports if report.fraction is not None]
    assert f"Downloading {hub.model}, file 2 of 2 (6 MB)" in measured
    assert f"Loading {hub.model}" in measured
    assert "other.safetensors" not in hub.fetched


def test_a_second_run_asks_only_whether_the_model_has_changed(hub):
    lane(hub.model)
    hub.asked.clear()
    assert lane(hub.model).settings["revision"] == COMMIT
    assert hub.asked == [f"/api/models/{hub.model}"]


def test_without_a_network_the_cache_serves_and_the_rest_is_explained(hub, tiny):
    lane(hub.model)
    hub.unplug()
    assert lane(hub.model, attention="eager").tokens.id == Stock(tiny).generate()
    with pytest.raises(WorkbenchError, match=r"the Hub cannot be reached.*give a local folder"):
        lane("team/lora")


def test_unknown_gated_and_wrong_revision_are_told_apart(hub):
    with pytest.raises(WorkbenchError, match=r"team/typo was not found.*spelling"):
        lane("team/typo")
    with pytest.raises(WorkbenchError, match=r"team/gated is gated.*HF_TOKEN"):
        lane("team/gated")
    with pytest.raises(WorkbenchError, match="no revision v9"):
        lane(hub.model, revision="v9")

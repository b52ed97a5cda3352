"""`python app.py` as a ZeroGPU Space starts it, with the real `spaces` package and its real fork."""

import ast
import re
import sys
import tomllib
from importlib.metadata import packages_distributions

import psutil
import pytest
import yaml
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.support.deployment import deployed
from tests.support.hub import Hub
from tests.support.models import ROOT
from tests.support.stock import PROMPT, Stock
from tests.support.tab import Tab, last, until
from tests.support.zero_gpu import Scheduler, unpack_spaces
from workbench.schema.limits import ZERO_GPU_S

SHORT = {"model": "team/model", "prompt": PROMPT, "max_new_tokens": 12}
LONG = SHORT | {"max_new_tokens": 16_384}
# A token whose payload is an empty JSON object.
VISITOR = "e30.e30.visitor"


@pytest.fixture(scope="module")
def hub(small, small_lora):
    yield (hub := Hub({"model": small, "lora": small_lora}))
    hub.unplug()


@pytest.fixture(scope="module")
def scheduler():
    with Scheduler() as scheduler:
        yield scheduler
        scheduler.shutdown()


@pytest.fixture(scope="module")
def space(tmp_path_factory, hub, scheduler):
    platform = unpack_spaces(tmp_path_factory.mktemp("platform"))
    variables = {
        "SPACE_ID": "team/workbench",
        "SYSTEM": "spaces",
        "SPACES_ZERO_GPU": "true",
        "SPACES_ZERO_DEVICE_API_URL": scheduler.address,
        "ZEROGPU_PROC_SELF_CGROUP_PATH": platform / "cgroup",
        "PYTHONPATH": platform,
        "HF_ENDPOINT": hub.address,
        "HF_TOKEN": "hf_owner",
        "WORKBENCH_MODELS": "team/*",
        "WORKBENCH_ENDPOINTS": hub.address,
    }
    with deployed(tmp_path_factory.mktemp("space"), "app.py", **variables) as space:
        assert scheduler.asked("/startup-report")
        yield space
    assert hub.tokens <= {None}


@pytest.fixture
def tab(space, scheduler):
    scheduler.calls.clear()
    scheduler.out_of_quota = False
    with Tab(space.address, {"X-IP-Token": VISITOR}) as tab:
        yield tab


def test_a_run_crosses_the_fork_and_is_charged_to_its_visitor(tab, space, scheduler, small, small_lora):
    seen = tab.run(**SHORT, lanes=[{}, {"adapter": "team/lora"}])
    assert seen.ids == {0: Stock(small).generate(), 1: Stock(small, small_lora).generate()}
    assert "Loading team/model" in seen.progress
    (asked,), (allowed,) = scheduler.asked("/schedule"), scheduler.asked("/allow")
    assert asked["token"] == VISITOR
    assert int(asked["durationSeconds"]) < ZERO_GPU_S / 2
    assert psutil.Process(int(allowed["pid"])).ppid() == space.process.pid


def test_the_viewers_actions_cross_it_too(tab, scheduler):
    tab.run(**SHORT, force="é!", streamer="strict", adapter="team/lora")
    (diagnosis,) = tab.act(kind="diagnose", lane="lane 1", code="split-character").diagnoses
    assert (diagnosis["cause"], diagnosis["verified"]) == ("streamer", True)
    assert tab.act(kind="compare", lane="lane 1", under=None).comparisons[0]["under"] == "the base model"
    assert tab.act(kind="branch", lane="lane 1", index=1, token=7).ids[1][1] == 7
    assert len(scheduler.asked("/schedule")) == 4


def test_a_test_crosses_it_and_its_cells_open(tab, small):
    seen = tab.run("test", **SHORT, prompts=[PROMPT, "Another"])
    assert [len(row["cells"][0]) for row in seen.results["rows"]] == [1, 1]
    assert last(tab.follow(tab.call("open_cell", id=tab.id, row=0, repeat=0))).ids == {0: Stock(small).generate()}


def test_stop_ends_the_lanes_and_frees_the_gpu(tab, scheduler):
    running = tab.start(**LONG)
    until(running, lambda seen: seen.ids.get(0))
    tab.stop()
    seen = last(running)
    assert (seen.finishes, seen.refusal) == (["cancelled"], None)
    assert int(scheduler.asked("/schedule")[0]["durationSeconds"]) == ZERO_GPU_S
    assert [each["fail"] for each in scheduler.asked("/release")] == ["false"]


def test_errors_keep_their_text(tab, scheduler):
    assert "`force` holds token id 999" in tab.run(**SHORT, force=[999]).refusal
    assert "Roles differ" in tab.run(**SHORT, template="{{ raise_exception('Roles differ') }}").findings[0]["message"]
    assert len(scheduler.asked("/schedule")) == 2
    scheduler.out_of_quota = True
    assert re.search(r"quota \(\d+s requested vs\. 3s left\)", tab.run(**SHORT).refusal)


def test_refusals_servers_and_replays_ask_for_no_gpu(tab, hub, scheduler, small):
    assert "no local paths" in tab.run(**SHORT | {"model": small}).refusal
    assert "not found" in tab.run(**SHORT | {"model": "team/typo"}).refusal
    assert tab.run(**SHORT, endpoint=hub.address).finishes == ["error"]
    assert tab.run(model=None, tokenizer="team/model", force="ab").finishes == ["stop"]
    assert scheduler.calls == []


def test_a_killed_worker_leaves_its_tokens_and_the_next_run_works(tab, space):
    running = tab.start(**LONG)
    until(running, lambda seen: seen.ids.get(0))
    (worker,) = psutil.Process(space.process.pid).children()
    worker.kill()
    seen = last(running)
    assert (seen.finishes, "GPU task aborted" in seen.refusal) == (["cancelled"], True)
    assert tab.run(**SHORT).finishes == ["length"]


def listed():
    lines = (ROOT / "requirements.txt").read_text(encoding="utf-8").splitlines()
    return {each.name: each for each in map(Requirement, (line for line in lines if not line.startswith("#")))}


def test_the_readme_and_the_requirements_suit_the_platform():
    card = yaml.safe_load((ROOT / "README.md").read_text(encoding="utf-8").split("---\n")[1])
    assert (card["sdk"], card["app_file"], card["python_version"]) == ("gradio", "app.py", "3.12")
    assert len(card["short_description"]) <= 60
    assert card["sdk_version"] in listed()["gradio"].specifier
    assert not listed()["torch"].specifier
    assert listed().keys().isdisjoint({"spaces", "huggingface_hub", "huggingface-hub"})


def test_everything_that_is_imported_is_declared():
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]["optional-dependencies"]
    quantizers = (each.partition(">")[0] for each in extras["quantization"])
    brought = {*map(canonicalize_name, [*listed(), *quantizers]), "huggingface-hub"}
    assert "huggingface-hub" in (ROOT / "requirements-hub.txt").read_text(encoding="utf-8")
    nodes = [node for file in ROOT.glob("workbench/**/*.py") for node in ast.walk(ast.parse(file.read_bytes()))]
    modules = {node.module for node in nodes if isinstance(node, ast.ImportFrom)}
    modules |= {alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names}
    foreign, makers = {each.split(".")[0] for each in modules} - sys.stdlib_module_names, packages_distributions()
    assert {
        name for name in foreign - {"workbench"} if brought.isdisjoint(map(canonicalize_name, makers[name]))
    } == set()

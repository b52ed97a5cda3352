"""A public server, over plain HTTP, with several tabs at once."""

import gzip
import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support import models
from tests.support.deployment import SERVE, deployed
from tests.support.hub import Hub
from tests.support.stock import PROMPT, Stock, run
from tests.support.tab import Tab, last, until
from workbench.schema.limits import MAX_REQUEST_BYTES, PUBLIC_UNPACKED_BYTES, PUBLIC_UPLOAD_BYTES


@pytest.fixture(scope="module")
def listener():
    """Notes every request. It stands for an allowed server, and for one that must never be contacted."""
    yield (hub := Hub({}))
    hub.unplug()


@pytest.fixture(scope="module")
def loras(tmp_path_factory, small):
    return [models.adapter(tmp_path_factory.mktemp("lora"), small, seed=seed) for seed in range(2)]


@pytest.fixture(scope="module")
def server(tmp_path_factory, small, loras, listener):
    allowed = ["--allow-model", ",".join([small, *loras]), "--allow-endpoint", f"{listener.address}/allowed/v1"]
    with deployed(tmp_path_factory.mktemp("public"), *SERVE, "--public", *allowed, OWNERS_KEY="secret") as server:
        yield server
    assert list(server.temporary.glob("workbench-*")) == []
    assert "Traceback" not in server.log.read_text()


@pytest.fixture
def tabs(server, listener):
    listener.tokens.clear()
    opened = []
    yield lambda: opened.append(Tab(server.address)) or opened[-1]
    for tab in opened:
        tab.close()


@pytest.fixture
def short(small):
    return {"model": small, "prompt": PROMPT, "max_new_tokens": 12, "device": "cpu"}


@pytest.fixture
def endless(short):
    return short | {"max_new_tokens": 16_384, "lanes": [{}] * 8}


def test_everyone_gets_their_own_reply_from_their_own_adapter(tabs, short, small, loras):
    wishes = [(adapter, system) for adapter in (None, *loras) for system in ("one", "another")]
    with ThreadPoolExecutor(len(wishes)) as pool:
        runs = [pool.submit(tabs().run, **short, adapter=adapter, system=system) for adapter, system in wishes]
    expected = [Stock(small, adapter).generate(system=system) for adapter, system in wishes]
    assert [each.result().ids[0] for each in runs] == expected
    assert len(set(map(tuple, expected))) == len(wishes)


def test_runs_queue_in_order_and_stop_touches_only_ones_own(tabs, short, endless, listener):
    first, second, third = tabs(), tabs(), tabs()
    running, leaving, waiting = first.start(**endless), second.start(**short), third.start(**short)
    made = len(until(running, lambda seen: seen.ids.get(0)).ids[0])
    assert "position 1 in the queue" in until(leaving, lambda seen: seen.progress).progress[0]
    assert "position 2 in the queue" in until(waiting, lambda seen: seen.progress).progress[0]
    assert tabs().run(model="m", prompt="p", endpoint=f"{listener.address}/allowed/v1").finishes == ["error"]
    assert "not allowed" in tabs().run(model="other/model", prompt="p").refusal
    second.stop()
    assert last(leaving).ids == {}
    until(waiting, lambda seen: "position 1" in seen.progress[-1])
    assert until(running, lambda seen: len(seen.ids[0]) > made + 20).finishes == [None] * 8
    first.stop()
    assert last(running).finishes == ["cancelled"] * 8
    assert last(waiting).finishes == ["length"]


def test_a_history_is_its_browsers_own_even_against_one_that_learnt_an_entrys_name(tabs, server, short):
    owner, other = tabs(), tabs()
    owner.run(**short)
    other.id = owner.id
    other.call("delete", id=owner.id)
    assert (other.entries, other.download().status_code, "gone" in other.news(id=owner.id)) == ([], 422, True)
    assert other.call("download", id=f"../{owner.id}", what="trace").status_code == 422
    with Tab(server.address, browser=owner.browser) as second_tab:
        assert [each["title"] for each in second_tab.entries] == [PROMPT]
    assert owner.download().json()["case"]["prompt"] == PROMPT
    assert list(server.temporary.parent.glob(".local")) == []


def test_the_form_reaches_no_path_server_or_variable(tabs, short, small_lora, listener):
    tab, served = tabs(), {"model": "m", "prompt": "p"}
    assert "no local paths" in tab.run(**short | {"model": small_lora}).refusal
    assert "no local paths" in tab.run("check", **short, adapter=small_lora).refusal
    assert "no path" in tab.run("test", **short, prompts=small_lora).refusal
    assert "not allowed" in tab.run(**served, endpoint=listener.address).refusal
    keyed = tab.run(**served, endpoint=f"{listener.address}/allowed/v1", api_key_env="OWNERS_KEY")
    assert "environment" in keyed.refusal
    assert listener.tokens == set()


def test_an_opened_trace_is_shown_and_its_case_is_held_to_the_policy(tabs, small, small_lora):
    trace, tab = run(small, adapter=small_lora, force=[200, 65], streamer="strict"), tabs()
    assert tab.open(trace.model_dump_json()).ids == {0: trace.lanes[0].tokens.id}
    for action in (
        {"kind": "diagnose", "code": trace.findings[0].code},
        {"kind": "branch", "index": 0, "token": 5},
        {"kind": "compare", "under": None},
        {"kind": "wrong", "expect": {"contains": "never"}},
    ):
        assert "no local paths" in tab.act(lane="lane 1", **action).refusal


@pytest.mark.parametrize(
    "path",
    [
        "/gradio_api/deep_link?session_hash=x",
        "/?deep_link=x",
        "/config?deep_link=x",
        "/gradio_api/proxy=LISTENER",
        "/gradio_api/file=LISTENER",
        "/gradio_api/file=app.py",
        "/gradio_api/file/app.py",
        "/gradio_api/openapi.json",
        "/openapi.json",
        "/gradio_api/runs",
        "/gradio_api/queue/status",
        "/monitoring/summary",
    ],
)
def test_gradios_other_routes_are_closed(tabs, listener, path):
    assert tabs().http.get(path.replace("LISTENER", listener.address)).status_code in (403, 404)
    assert listener.tokens == set()


def test_gradio_takes_no_file_and_an_upload_stays_in_its_folder_and_with_its_tab(tabs, server, listener):
    tab = tabs()
    body = {"data": [{"path": listener.address, "meta": {"_type": "gradio.FileData"}}], "fn_index": 0}
    assert [tab.http.post(f"/gradio_api/{path}", json=body).status_code for path in ("run/predict", "upload")] == [
        403,
        404,
    ]
    token = tab.upload(b"model: m\nprompt: p", "../../case.yaml").json()["answer"]
    assert [file.parent.name for file in server.temporary.rglob("*case.yaml")] == [token]
    assert [each.call("open_files", uploads=[token]).status_code for each in (tabs(), tab)] == [422, 200]
    assert tab.call("models", endpoint=listener.address, keys={}).status_code == 422
    assert (listener.tokens, list(server.temporary.rglob("*case.yaml"))) == (set(), [])


def test_what_is_too_large_is_refused_and_not_kept(tabs, server):
    tab = tabs()
    assert tab.upload(bytes(PUBLIC_UPLOAD_BYTES + 2**17)).status_code == 413
    unmeasured = (bytes(2**20) for _ in range(MAX_REQUEST_BYTES // 2**20 + 1))
    assert tab.http.post("/workbench/call/run", content=unmeasured).status_code == 413
    assert tab.http.post("/workbench/call/run", content=json.dumps([[]]) + "[" * 9_999).status_code == 400
    assert sum(file.stat().st_size for file in server.temporary.glob("*/uploads/*/*")) < 2**21


def test_a_small_upload_that_unpacks_to_too_much_is_refused(tabs):
    tab, packed = tabs(), gzip.compress(b'{"prompt": "a", "response": "b"}' + b" " * PUBLIC_UNPACKED_BYTES, 1)
    for function, given in (
        ("scan", lambda token: {"columns": [None, None], "uploads": [token]}),
        ("prompts", lambda token: {"upload": token}),
    ):
        refusal = tab.call(function, **given(tab.upload(packed, "rows.jsonl.gz").json()["answer"]))
        assert "128 MiB" in refusal.json()["error"]

"""A public server, over plain HTTP, with several tabs at once."""

import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.support import models
from tests.support.deployment import SERVE, deployed, eventually
from tests.support.hub import Hub
from tests.support.stock import PROMPT, Stock, run
from tests.support.tab import Tab, file_data, last, until
from workbench.schema.limits import MAX_REQUEST_BYTES, PUBLIC_UPLOAD_BYTES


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


def test_a_closed_tab_frees_the_model_and_its_files(tabs, short, endless):
    closing = tabs()
    closing.run(**short)
    file = Path(closing.downloads()["trace.json"])
    assert file.exists()
    running = closing.start(**endless)
    until(running, lambda seen: seen.ids.get(0))
    closing.close()
    assert tabs().run(**short).finishes == ["length"]
    eventually(lambda: not file.exists())


def test_another_browser_cannot_use_a_session_whose_name_it_learnt(tabs, short):
    owner, other = tabs(), tabs()
    owner.run(**short)
    other.session = owner.session
    body = other.body(other.event("Stop", "click"))
    answers = [
        other.http.get("/gradio_api/queue/data", params={"session_hash": owner.session}),
        other.http.get(f"/gradio_api/heartbeat/{owner.session}"),
        *(other.http.post(f"/gradio_api/{path}", json=body) for path in ("run/predict", "queue/join", "cancel")),
    ]
    assert [each.status_code for each in answers] == [403] * 5
    assert tabs().downloads() == {}
    saved = owner.http.get(f"/gradio_api/file={owner.downloads()['trace.json']}").json()
    assert saved["case"]["prompt"] == PROMPT


def test_the_form_reaches_no_path_server_or_variable(tabs, short, small_lora, listener):
    tab, served = tabs(), {"model": "m", "prompt": "p"}
    assert "no local paths" in tab.run(**short | {"model": small_lora}).refusal
    assert "no local paths" in tab.run("Check", **short, adapter=small_lora).refusal
    assert "not allowed" in tab.run(**served, endpoint=listener.address).refusal
    keyed = tab.run(**served, endpoint=f"{listener.address}/allowed/v1", api_key_env="OWNERS_KEY")
    assert "environment" in keyed.refusal
    assert listener.tokens == set()


def test_an_opened_trace_is_shown_and_its_case_is_held_to_the_policy(tabs, small, small_lora):
    trace, tab = run(small, adapter=small_lora, force=[200, 65], streamer="strict"), tabs()
    assert tab.open("Open trace", trace.model_dump_json()).ids == {0: trace.lanes[0].tokens.id}
    for action in (
        {"kind": "diagnose", "code": trace.findings[0].code},
        {"kind": "branch", "index": 0, "token": 5},
        {"kind": "compare", "under": None},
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


def test_an_event_can_name_only_an_uploaded_file(tabs, server, listener):
    tab, elsewhere = tabs(), server.temporary / "gradio" / "case.yaml"
    elsewhere.parent.mkdir(exist_ok=True)
    elsewhere.write_text("another app's file")
    (uploaded,) = tab.upload(b"x").json()
    for path in (listener.address, str(elsewhere), f"{Path(uploaded).parent}/../../gradio/case.yaml"):
        body = tab.body(tab.event("Open case", "upload"), {"Open case": file_data(path)})
        assert tab.http.post("/gradio_api/queue/join", json=body).status_code == 403
    assert tab.http.get(f"/gradio_api/file={elsewhere}").status_code == 403
    assert listener.tokens == set()


def test_what_is_too_large_is_refused_and_not_kept(tabs, server):
    tab = tabs()
    assert tab.upload(bytes(PUBLIC_UPLOAD_BYTES + 2**17)).status_code == 413
    unmeasured = (bytes(2**20) for _ in range(MAX_REQUEST_BYTES // 2**20 + 1))
    assert tab.http.post("/gradio_api/queue/join", content=unmeasured).status_code == 413
    assert tab.http.post("/gradio_api/queue/join", content=json.dumps([[]]) + "[" * 9_999).status_code == 400
    assert sum(file.stat().st_size for file in server.temporary.rglob("*")) < 2**21

"""The grace period and the budgets, without a server."""

import time

import pytest

from tests.support.deployment import eventually
from tests.support.stub_server import HANG, chunk, healthy, stub_server
from workbench import WorkbenchError, load_trace
from workbench.policy.access import Access
from workbench.policy.public import PublicPolicy
from workbench.schema.limits import PUBLIC_HISTORY_S
from workbench.web import open_results
from workbench.web.caller import PageServer
from workbench.web.calls import running
from workbench.web.form.whole import form_of
from workbench.web.history import owners
from workbench.web.hosting.visitors import Visitor
from workbench.web.wording import for_the_page


@pytest.fixture
def stub():
    with stub_server(lambda body: [chunk("So far"), HANG] if body["model"] == "slow" else healthy(body)) as stub:
        yield stub


def caller_of(tmp_path, monkeypatch, access):
    monkeypatch.setenv("WORKBENCH_DATA", str(tmp_path / "data"))
    return PageServer(access, tmp_path / "scratch").caller(None, Visitor("", "browser"), "tab")


@pytest.fixture
def caller(tmp_path, monkeypatch):
    return caller_of(tmp_path, monkeypatch, Access())


def finished(caller, answer):
    eventually(lambda: not caller.result(answer["id"]).is_busy, 60)
    return answer["id"]


def start(caller, stub, **settings):
    return running.run(caller, form_of({"endpoint": stub.url, "model": "served", "prompt": "Hi"} | settings), {})


def test_a_run_that_no_tab_asks_for_stops_after_the_grace_period_and_keeps_what_it_made(caller, stub):
    result = caller.result(start(caller, stub, model="slow")["id"])
    eventually(lambda: result.trace and len(result.trace.lanes[0].tokens), 60)
    result.seen_at -= caller.server.results.grace_s - 30
    assert not stub.left.wait(0.3)
    result.seen_at -= 30
    (lane,) = load_trace(caller.history.file(finished(caller, {"id": result.id}))).lanes
    assert (lane.finish, lane.text, "no tab had asked" in result.log.since(0)) == ("cancelled", "So far", True)


def test_a_full_history_asks_before_it_drops_anything_and_spares_what_has_a_name(caller, stub):
    named, oldest, *_ = [finished(caller, start(caller, stub)) for _ in range(8)]
    caller.history.rename(named, "Keep")
    caller.history.budget = sum(each.bytes for each in caller.history.entries()) - 1
    question = start(caller, stub)["question"]
    assert ("2 oldest results" in question["text"], len(caller.history.entries()), len(stub.requests)) == (True, 8, 8)
    finished(caller, running.agree(caller, question["ticket"]))
    kept = [each.id for each in caller.history.entries()]
    assert (len(kept), named in kept, oldest in kept) == (7, True, False)
    caller.history.budget = 1
    with pytest.raises(WorkbenchError, match="delete some"):
        start(caller, stub)


def test_a_result_that_was_dropped_from_memory_or_lost_its_entry_still_opens(caller, stub, monkeypatch):
    monkeypatch.setattr(open_results, "OPEN_RESULTS_BYTES", 0)
    first, _ = (finished(caller, start(caller, stub, prompt=prompt)) for prompt in ("First", "Second"))
    caller.history.file(first).with_suffix(".entry").unlink()
    assert caller.server.results.in_memory(caller.history, first) is None
    assert sorted(each.title for each in caller.history.entries()) == ["First", "Second"]
    assert caller.finished(first).case["prompt"] == "First"


def test_a_history_that_cannot_be_written_says_so_and_the_run_is_still_there(caller, stub, tmp_path):
    (tmp_path / "data").touch()
    result = caller.result(finished(caller, start(caller, stub)))
    assert ("save it yourself" in result.log.since(0), result.trace.lanes[0].finish) == (True, "stop")


def test_a_strangers_history_expires(tmp_path, monkeypatch, stub):
    caller = caller_of(tmp_path, monkeypatch, Access(public=PublicPolicy(endpoints=(stub.url,))))
    identity, later = finished(caller, start(caller, stub)), time.time() + PUBLIC_HISTORY_S + 1
    caller.server.tidy()
    assert len(caller.history.entries()) == 1
    monkeypatch.setattr(owners.time, "time", lambda: later)
    caller.server.tidy()
    assert [each for each in tmp_path.rglob("*") if each.is_file()] == []
    with pytest.raises(WorkbenchError, match="no longer holds"):
        caller.result(identity)


def test_no_findings_advice_names_a_command_or_a_flag_in_the_page():
    from workbench.analysis.catalogue import KINDS

    assert [code for code, kind in KINDS.items() if "`workbench" in for_the_page(kind.next_step + kind.causes)] == []

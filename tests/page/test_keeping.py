"""Runs outlast the connection, the tab and the server."""

import stat
from threading import Event

import pytest
from playwright.sync_api import expect

from tests.support.deployment import SERVE, deployed, eventually
from tests.support.relay import Relay
from tests.support.stub_server import chunk, collapsed, ending, healthy, stub_server
from workbench import load_trace


@pytest.fixture
def halfway():
    """A server that sends half of its reply, and the rest once it is let."""
    let = Event()
    with stub_server(lambda _: [chunk("First half"), let, chunk(", second half"), *ending()]) as server:
        server.let = let
        yield server
        let.set()


def reply(bench):
    return bench.lane("server").locator(".wb-reply")


def test_a_cut_connection_loses_nothing_idle_or_in_mid_run(visit, address, halfway):
    with Relay(address) as relay:
        bench, lost = visit(relay.address), "The connection is lost"
        bench.serve_from(halfway.url)
        bench.fill({"Prompt": "Through a tunnel"})
        relay.cut()
        expect(bench.page.get_by_text(lost)).to_be_visible()
        relay.mend()
        expect(bench.page.get_by_text(lost)).to_be_hidden()
        bench.start()
        relay.cut()
        expect(bench.page.get_by_text(lost)).to_be_visible()
        halfway.let.set()
        relay.mend()
        bench.finish()
        expect(reply(bench)).to_have_text("First half, second half")
        expect(bench.box("Prompt")).to_have_value("Through a tunnel")
        assert (bench.saved_trace().lanes[0].finish, len(halfway.requests)) == ("stop", 1)


def test_a_reload_during_diagnose_finds_it_again_with_the_form_as_it_was(bench):
    let = Event()
    with stub_server(lambda body: [let, *collapsed(body)] if server.requests[1:] else collapsed(body)) as server:
        bench.serve_from(server.url)
        bench.run()
        bench.button("Diagnose").click()
        bench.wait_for('[data-diagnosis="running"]')
        bench.fill({"Prompt": "The next question"})
        bench.reload()
        bench.wait_for('[data-diagnosis="running"]')
        let.set()
        bench.wait_for('.wb[data-busy="false"] [data-diagnosis="undetermined"]')
    expect(bench.box("Prompt")).to_have_value("The next question")
    assert bench.saved_trace().diagnoses[0].state == "done"


def test_a_second_tab_has_its_own_form_and_can_watch_the_firsts_run(bench, visit, address, halfway):
    bench.serve_from(halfway.url)
    bench.fill({"Prompt": "Asked in the first tab"})
    bench.start()
    other = visit(address, beside=bench)
    expect(other.box("Prompt")).not_to_have_value("Asked in the first tab")
    other.entries.get_by_text("Asked in the first tab").click()
    expect(reply(other)).to_have_text("First half")
    bench.page.close()
    halfway.let.set()
    expect(reply(other)).to_have_text("First half, second half")
    expect(other.box("Server of server")).to_have_value(halfway.url)


def test_a_killed_server_leaves_the_run_in_a_history_that_can_be_renamed_compared_and_deleted(visit, tmp_path, halfway):
    data = {"WORKBENCH_DATA": tmp_path / "data"}
    with deployed(tmp_path, *SERVE, **data) as first:
        bench = visit(first.address)
        bench.serve_from(halfway.url)
        bench.start()
        eventually(lambda: any(load_trace(each).lanes[0].text for each in tmp_path.glob("data/history/*/*.json")), 30)
        first.process.kill()
    (file,) = tmp_path.glob("data/history/*/*.json")
    assert [stat.S_IMODE(each.stat().st_mode) for each in (file, file.parent)] == [0o600, 0o700]
    halfway.let.set()
    with deployed(tmp_path, *SERVE, **data, GRADIO_SERVER_PORT=first.address.rpartition(":")[2]):
        expect(bench.lane("server")).to_have_attribute("data-finish", "cancelled")
        expect(reply(bench)).to_have_text("First half")
        bench.run()
        expect(bench.entries).to_have_count(2)

        def on_the_older(action):
            bench.entries.last.get_by_role("button", name="More").click()
            bench.button(action).click()

        on_the_older("Rename")
        bench.box("New name").fill("Cut short")
        bench.box("New name").press("Enter")
        expect(bench.entries.last).to_contain_text("Cut short")
        on_the_older("Set beside the one shown")
        expect(bench.page.locator(".wb-reply")).to_have_text(["First half, second half", "First half"])
        expect(bench.lane("Cut short: server")).to_be_visible()
        on_the_older("Delete")
        assert file.exists()
        bench.button("Delete for good").click()
        expect(bench.entries).to_have_count(1)
        assert not file.exists()


def test_each_user_has_their_own_history_logs_out_alone_and_is_told_of_it(visit, tmp_path):
    def logged_in(user):
        bench = visit(server.address)
        bench.page.locator("input").first.fill(user)
        bench.page.locator("[type=password]").fill("open sesame")
        bench.page.keyboard.press("Enter")
        bench.page.wait_for_selector("[data-ready]")
        return bench

    logins = {"WORKBENCH_LOGIN": "one:open sesame\ntwo:open sesame"}
    with stub_server(healthy) as stub, deployed(tmp_path, *SERVE, **logins) as server:
        one, same_user, two = map(logged_in, ("one", "one", "two"))
        one.serve_from(stub.url)
        one.run()
        expect(same_user.entries).to_have_count(1)
        visit(server.address, beside=one).page.get_by_role("link", name="Log out").click()
        expect(one.page.get_by_text("Your login has ended")).to_be_visible()
        same_user.entries.first.get_by_role("button").first.click()
        expect(reply(same_user)).to_contain_text("old town")
        two.reload()
        expect(two.page.get_by_text("Every result is saved here")).to_be_visible()

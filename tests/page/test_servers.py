"""Server lanes in the page: keys, the question before a variable is sent, and the sweep."""

from playwright.sync_api import expect

import workbench
from tests.support.browser import KEY
from tests.support.command import write_case
from tests.support.stub_server import chunk, collapsed, ending, entry, healthy, prompt_words, stub_server


def test_a_typed_key_reaches_the_server_only_and_diagnose_draws_the_sweep(bench):
    with stub_server(lambda body: (collapsed if len(prompt_words(body)) < 15 else healthy)(body)) as server:
        bench.serve_from(server.url, KEY)
        server.keys.clear()
        bench.run()
        bench.reload()
        bench.finding("collapsed-distribution").get_by_role("button", name="Diagnose").click()
        bench.wait_for('.wb[data-busy="false"] [data-diagnosis="prompt-length"]')
        assert set(server.keys) == {f"Bearer {KEY}"}
    assert {"✕14", "✓15"} <= {*bench.page.locator("[data-sweep] > span").all_text_contents()}
    kept = bench.page.evaluate("JSON.stringify([localStorage, sessionStorage])")
    assert KEY not in kept + bench.download("Trace", "Save").read_text() + bench.download("Case", "Save").read_text()


def test_an_opened_case_gets_no_typed_key_and_must_ask_for_a_variable(bench, tmp_path):
    top = [entry("Go", -0.1), entry("<b>", -2.5)]
    answer = [chunk("Hm", part="reasoning"), chunk("Go", [entry("Go", -0.1, top)]), *ending()]
    with stub_server(healthy) as earlier, stub_server(lambda _: answer) as server:
        bench.serve_from(earlier.url, "for-another-host")
        bench.upload(
            "Open", write_case(tmp_path, endpoint=server.url, model="served", prompt="Hi", api_key_env="MY_KEY")
        )
        expect(bench.box("Server of lane 1")).to_have_value(server.url)
        bench.button("Run").click()
        expect(bench.page.get_by_role("alert")).to_contain_text(f"MY_KEY to {server.url}")
        assert server.keys == []
        bench.run("Go on")
        assert set(server.keys) == {f"Bearer {KEY}"}
    expect(bench.page.locator(".wb-reasoning")).to_have_text("Hm")
    bench.page.locator('[data-token="1"]').click()
    expect(bench.page.locator(".wb-alternatives code")).to_have_text(["Go", "<b>"])


def test_a_typed_key_does_not_follow_an_edited_endpoint(bench):
    with stub_server(healthy) as first, stub_server(healthy) as second:
        bench.serve_from(first.url, KEY)
        bench.fill({"Server of server": second.url})
        expect(bench.box("API key of server")).to_have_value("")
        bench.run()
        assert set(second.keys) == {None}


def test_an_opened_trace_or_case_names_its_host_before_anything_is_sent(bench, tmp_path):
    with stub_server(collapsed) as server:
        settings = {"model": "served", "prompt": "Hi", "lanes": [{"endpoint": server.url}]}
        workbench.save_trace(workbench.run(workbench.Case(**settings)), tmp_path / "trace.json")
        bench.upload("Open", write_case(tmp_path, **settings))
        expect(bench.page.locator(".wb-status")).to_contain_text(f"would contact {server.url}")
        bench.upload("Open", tmp_path / "trace.json")
        bench.button("Diagnose").click()
        expect(bench.page.get_by_role("alert")).to_contain_text(server.url)
        assert len(server.keys) == 2
        bench.button("Go on").click()
        bench.wait_for('.wb[data-busy="false"] [data-diagnosis="undetermined"]')


def test_a_key_that_outlasts_a_reload_says_so_and_can_be_forgotten(bench):
    with stub_server(healthy) as server:
        bench.serve_from(server.url, KEY)
        bench.reload()
        bench.button("Forget it").click()
        server.keys.clear()
        bench.run()
        assert set(server.keys) == {None}
